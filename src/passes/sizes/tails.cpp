#include "passes/sizes/tails.h"

#include <algorithm>

#include "base/calls/box.h"
#include "eval/evaluate.h"
#include "passes/query.h"

namespace ferrule::passes::sizes {
namespace {

using namespace ir;

/// Whether a reduction may take its inits as further inputs. StableHLO says so of any, but the arithmetic
/// ones are given other inits too.
bool has_neutral_inits(const Op& reduce, const std::vector<Facts>& facts) {
  const std::optional<Opcode> combiner = binary_combiner(reduce.regions[0]);
  if (combiner != Opcode::Add && combiner != Opcode::Multiply && combiner != Opcode::Xor) return true;
  const std::optional<Tensor>& init = facts[reduce.operands[1]].constant;
  if (!init || combiner != Opcode::Multiply) return init && is_zero(*init);
  return !is_zero(*init) && eval::evaluate(reduce.regions[0], {*init, *init})[0] == *init;
}

class Finder {
 public:
  Finder(const Region& region, std::vector<Facts>& facts) : region_(region), facts_(facts) {}

  void visit(const Op& op) {
    if (op.results.empty()) return;
    Facts& result = facts_[op.result()];
    if (op.opcode == Opcode::Constant && region_.type(op.result()).size() == 1) {
      const Tensor& value = op.attributes[attr::value];
      result.constant = value.viewed_as(value.type().with_dims({}));
    } else if (is_elementwise(op.opcode)) {
      result = of_elementwise(op);
    } else if (op.opcode == Opcode::Reduce) {
      visit_reduce(op);
    } else if (op.opcode == Opcode::CustomCall) {
      // What lies outside the box may be anything, and so also this.
      if (op.attributes[attr::target] == kBoxTarget && !op.operands.empty()) {
        result.size = facts_[op.operands[0]].size;
        result.constant = facts_[op.operands[0]].constant;
      }
    } else if (class_of(op.opcode) == OpClass::Movement) {
      result = of_movement(op);
    }
  }

 private:
  const Dims& dims(Value value) const { return region_.type(value).dims; }

  /// A loop always takes its first trip, so a bound must not be less.
  static void add(Facts& facts, Tail tail) {
    const auto is_positive = [](const Bound::Term& term) { return term.scale + term.offset > 0; };
    if (!tail.bound.is_whole() && std::ranges::all_of(tail.bound.terms(), is_positive) &&
        !facts.tail(tail.axis))
      facts.tails.push_back(std::move(tail));
  }

  Facts of_elementwise(const Op& op) const {
    Facts result;
    const Facts& last = facts_[op.operands.back()];
    if (op.opcode == Opcode::Multiply && last.constant && !facts_[op.operands[0]].size.is_whole())
      result.size = facts_[op.operands[0]].size.mapped(last.constant->integer(0));
    const Op* iota = region_.producer(op.operands[0], Opcode::Iota);
    if (op.opcode == Opcode::Compare && iota && op.attributes[attr::direction] == "LT")
      add(result, {iota->attributes[attr::dimension], last.size, Tensor(Type{ElementType::Bool, {}})});
    if (op.opcode != Opcode::And && op.opcode != Opcode::Convert && op.opcode != Opcode::Multiply &&
        op.opcode != Opcode::Select)
      return result;
    for (const Value operand : op.operands) {
      for (const Tail& tail : facts_[operand].tails) {
        if (std::optional<Tail> made = tail_of_elementwise(op, operand, tail)) add(result, std::move(*made));
      }
    }
    return result;
  }

  /// What becomes of the tail of one operand.
  std::optional<Tail> tail_of_elementwise(const Op& op, Value source, Tail tail) const {
    if (op.opcode == Opcode::And && is_zero(tail.value)) return tail;
    const bool selects = op.opcode == Opcode::Select;
    const bool is_false = selects && source == op.operands[0] && is_zero(tail.value);
    eval::Tensors values;
    for (size_t i = is_false ? 2 : selects; i < op.operands.size(); ++i) {
      const Facts& operand = facts_[op.operands[i]];
      const Tail* own = operand.tail(tail.axis);
      if (!own && !operand.constant) return std::nullopt;
      if (own) tail.bound = tail.bound | own->bound;
      values.push_back(own ? own->value : *operand.constant);
    }
    if (selects && values.front() != values.back()) return std::nullopt;
    tail.value =
        selects ? values[0] : eval::evaluate(op, values, {region_.type(op.result()).with_dims({})})[0];
    return tail;
  }

  void visit_reduce(const Op& op) {
    const int64_t rank = std::ssize(dims(op.operands[0]));
    const Bounds bounds = neutral_tails(op, facts_, rank);
    for (int64_t axis = 0; const int64_t kept : other_axes(rank, op.attributes[attr::dimensions])) {
      for (size_t i = 0; i < op.results.size() && !bounds[kept].is_whole(); ++i)
        add(facts_[op.results[i]], {axis, bounds[kept], facts_[op.operands[i]].tail(kept)->value});
      ++axis;
    }
  }

  Facts of_movement(const Op& op) const {
    const Facts& source = facts_[op.operands[0]];
    Facts result;
    if (op.opcode == Opcode::Slice && source.is_sizes && region_.type(op.result()).size() == 1)
      result.size = Bound({.size = op.attributes[attr::starts][0]});
    if (op.opcode == Opcode::Broadcast || op.opcode == Opcode::Reshape)
      result = {.size = source.size, .constant = source.constant};
    for (const Tail& tail : source.tails) {
      if (auto moved = move(op, tail)) add(result, {moved->first, std::move(moved->second), tail.value});
    }
    return result;
  }

  std::optional<std::pair<int64_t, Bound>> move(const Op& op, const Tail& tail) const {
    const auto& [axis, bound, value] = tail;
    const auto setting = [&](Key<Dims> key) { return op.attributes[key][tail.axis]; };
    switch (op.opcode) {
      case Opcode::Broadcast:
        if (dims(op.operands[0])[axis] == 1) return std::nullopt;
        return std::pair(setting(attr::dimensions), bound);
      case Opcode::Pad: {
        if (facts_[op.operands[1]].constant != value) return std::nullopt;
        const int64_t holes = setting(attr::interior);
        return std::pair(axis, bound.mapped(holes + 1, setting(attr::low) - holes));
      }
      case Opcode::Reshape: return reshaped(bound, axis, dims(op.operands[0]), dims(op.result()));
      case Opcode::Reverse:
        if (contains(op.attributes[attr::dimensions], axis)) return std::nullopt;
        return std::pair(axis, bound);
      case Opcode::Slice:
        return std::pair(axis, bound.mapped(1, -setting(attr::starts), setting(attr::strides)));
      case Opcode::Transpose: return std::pair(index_of(op.attributes[attr::permutation], axis), bound);
      default: return std::nullopt;
    }
  }

  const Region& region_;
  std::vector<Facts>& facts_;
};

}  // namespace

const Tail* Facts::tail(int64_t axis) const {
  const auto found = std::ranges::find(tails, axis, &Tail::axis);
  return found == tails.end() ? nullptr : &*found;
}

bool is_zero(const Tensor& scalar) { return scalar == Tensor(scalar.type()); }

Bounds neutral_tails(const Op& reduce, const std::vector<Facts>& facts, int64_t rank) {
  Bounds bounds(rank);
  if (!has_neutral_inits(reduce, facts)) return bounds;
  const size_t count = reduce.results.size();
  for (int64_t axis = 0; axis < rank; ++axis) {
    for (size_t i = 0; i < count; ++i) {
      const Tail* tail = facts[reduce.operands[i]].tail(axis);
      const Bound own =
          tail && tail->value == facts[reduce.operands[count + i]].constant ? tail->bound : Bound();
      bounds[axis] = i == 0 ? own : bounds[axis] | own;
    }
  }
  return bounds;
}

std::vector<Facts> find_facts(const Region& region, const std::vector<Facts>& parameters) {
  std::vector<Facts> facts(region.value_count());
  for (size_t i = 0; i < parameters.size(); ++i) facts[region.parameters()[i]] = parameters[i];
  Finder finder(region, facts);
  for (const Op& op : region.ops()) finder.visit(op);
  return facts;
}

}  // namespace ferrule::passes::sizes
