// Masks give a program with run-time sizes its meaning. This only spares it the work that they would hide: it
// carries "no more than this part is needed" backwards from the boxes and the masks. Where that fails, an op
// runs to its capacity, which is slow but right.
#include <algorithm>
#include <unordered_map>

#include "base/calls/box.h"
#include "base/stack.h"
#include "passes/passes.h"
#include "passes/query.h"
#include "passes/rewrite.h"
#include "passes/sizes/calls.h"

namespace ferrule::passes {
namespace {

using namespace ir;
using namespace sizes;

/// The attributes that each op gains.
using Notes = std::unordered_map<const Op*, Attributes>;

/// What a loop carries must settle within so many rounds, and each round visits the loops inside it.
constexpr int kMostRounds = 3;
constexpr int kDeepestLoop = 4;

bool is_box(const Op& op) {
  return op.opcode == Opcode::CustomCall && op.attributes[attr::target] == kBoxTarget;
}

Need either(const Need& a, const Need& b) { return a && b ? *a | *b : a ? a : b; }

Bounds picked(const Bounds& bounds, const Dims& axes) {
  Bounds result;
  for (const int64_t axis : axes) result.push_back(bounds[axis]);
  return result;
}

class Analysis {
 public:
  Analysis(const Region& region, const std::vector<Facts>& parameters, Notes& notes, int64_t size_count,
           int depth)
      : region_(region),
        facts_(find_facts(region, parameters)),
        notes_(notes),
        size_count_(size_count),
        depth_(depth) {}

  /// From the needs of the results to those of the parameters.
  Needs run(const Needs& results) {
    check_stack();
    needs_.assign(region_.value_count(), std::nullopt);
    for (size_t i = 0; i < results.size(); ++i) demand(region_.results()[i], results[i]);
    for (auto op = region_.ops().rbegin(); op != region_.ops().rend(); ++op) {
      notes_.erase(&*op);
      visit(*op);
    }
    return needs_of(region_.parameters());
  }

 private:
  const Dims& dims(Value value) const { return region_.type(value).dims; }
  Bounds whole(Value value) const { return Bounds(dims(value).size()); }
  void demand(Value value, const Need& need) { needs_[value] = either(needs_[value], need); }

  Needs needs_of(const Values& values) const {
    Needs needs;
    for (const Value value : values) needs.push_back(needs_[value]);
    return needs;
  }

  void demand_whole(const Op& op, size_t first = 0) {
    for (size_t i = first; i < op.operands.size(); ++i) demand(op.operands[i], whole(op.operands[i]));
  }

  void note(const Op& op, Key<Dims> key, const Bounds& bounds) {
    if (!are_whole(bounds)) notes_[&op].set(key, write_bounds(bounds));
  }

  /// The need, but no more than is defined where a box makes the value.
  Bounds within_box(Value value, Bounds need) const {
    const Op* box = region_.producer(value);
    if (!box || !is_box(*box) || !facts_[box->operands[1]].is_sizes) return need;
    const Bounds defined = read_box(box->attributes[attr::config], std::ssize(need), size_count_);
    for (size_t axis = 0; axis < need.size(); ++axis) {
      if (!defined[axis].is_whole()) need[axis] = defined[axis];
    }
    return need;
  }

  void visit(const Op& op) {
    if (op.opcode == Opcode::While) return visit_while(op);
    if (op.opcode == Opcode::Case) return visit_case(op);
    if (op.opcode == Opcode::CustomCall) return visit_call(op);
    if (class_of(op.opcode) == OpClass::Control || op.results.empty()) return demand_whole(op);
    Need need;
    for (const Value result : op.results) need = either(need, needs_[result]);
    if (!need) return;
    switch (op.opcode) {
      case Opcode::DynamicUpdateSlice: return visit_update(op, *need);
      case Opcode::Scatter: return visit_scatter(op, *need);
      case Opcode::Scan:
        if (op.attributes[attr::reverse]) (*need)[op.attributes[attr::dimension]] = {};
        for (size_t i = 0; i < op.results.size(); ++i) demand(op.operands[i], need);
        demand_whole(op, op.results.size());
        break;
      case Opcode::Reduce: visit_reduce(op, *need); break;
      case Opcode::Gather: visit_gather(op, *need); break;
      default:
        for (size_t i = 0; i < op.operands.size(); ++i) demand(op.operands[i], operand_need(op, i, *need));
    }
    if (op.opcode != Opcode::Constant) note(op, attr::needed, *need);
  }

  Bounds operand_need(const Op& op, size_t operand, Bounds need) const {
    const Dims& from = dims(op.operands[operand]);
    const Dims& to = dims(op.result());
    if (from.empty()) return {};
    if (op.opcode == Opcode::Select && operand == 1) {
      for (const Tail& tail : facts_[op.operands[0]].tails) {
        if (is_zero(tail.value)) need[tail.axis] = tail.bound;
      }
    }
    if (is_elementwise(op.opcode)) return need;
    if (op.opcode == Opcode::Reshape) return reshaped(need, to, from);
    Bounds read(from.size());
    for (int64_t axis = 0; axis < std::ssize(from); ++axis) {
      if (from[axis] > 1) read[axis] = axis_need(op, operand, axis, need);
    }
    return read;
  }

  Bound axis_need(const Op& op, size_t operand, int64_t axis, const Bounds& need) const {
    const auto setting = [&](Key<Dims> key) { return op.attributes[key][axis]; };
    const Dims& from = dims(op.operands[operand]);
    const Dims& to = dims(op.result());
    switch (op.opcode) {
      case Opcode::Broadcast: return need[setting(attr::dimensions)];
      case Opcode::Concatenate: {
        int64_t start = 0;
        for (size_t i = 0; i < operand && axis == op.attributes[attr::dimension]; ++i)
          start += dims(op.operands[i])[axis];
        return need[axis].mapped(1, -start);
      }
      case Opcode::DynamicSlice: return need[axis].mapped(1, from[axis] - to[axis]);
      case Opcode::Pad: return need[axis].mapped(1, -setting(attr::low), setting(attr::interior) + 1);
      case Opcode::Reverse: return contains(op.attributes[attr::dimensions], axis) ? Bound() : need[axis];
      case Opcode::Slice:
        return need[axis].mapped(setting(attr::strides), setting(attr::starts) + 1 - setting(attr::strides));
      case Opcode::Transpose: return need[index_of(op.attributes[attr::permutation], axis)];
      case Opcode::Window: {
        const int64_t reach = (to[from.size() + axis] - 1) * setting(attr::dilations);
        if (to[axis] > 1)
          return need[axis].mapped(setting(attr::strides), reach + 1 - setting(attr::strides));
        return need[from.size() + axis].mapped(setting(attr::dilations), 1 - setting(attr::dilations));
      }
      default: return {};
    }
  }

  void visit_reduce(const Op& op, const Bounds& need) {
    const int64_t rank = std::ssize(dims(op.operands[0]));
    const Dims& reduced = op.attributes[attr::dimensions];
    Bounds read = neutral_tails(op, facts_, rank);
    note(op, attr::terms, picked(read, reduced));
    for (size_t i = 0; const int64_t kept : other_axes(rank, reduced)) read[kept] = need[i++];
    for (size_t i = 0; i < op.results.size(); ++i) demand(op.operands[i], read);
    demand_whole(op, op.results.size());
  }

  void visit_update(const Op& op, const Bounds& need) {
    Bounds written = need;
    for (size_t axis = 0; axis < need.size(); ++axis) {
      if (dims(op.operands[1])[axis] < dims(op.result())[axis]) written[axis] = {};
    }
    written = within_box(op.operands[1], written);
    note(op, attr::needed, need);
    note(op, attr::terms, written);
    demand(op.operands[0], need);
    demand(op.operands[1], written);
    demand_whole(op, 2);
  }

  /// The axes of a gather's or scatter's indices, but for that of their vectors.
  Dims index_axes(const Op& op, Value indices) const {
    return other_axes(std::ssize(dims(indices)), {op.attributes[attr::index_vector_dim]});
  }

  void visit_gather(const Op& op, const Bounds& need) {
    const Attributes& attributes = op.attributes;
    const Dims& from = dims(op.operands[0]);
    const Dims& window = attributes[attr::offset_dims];
    Bounds indices = whole(op.operands[1]);
    const Dims outer = other_axes(std::ssize(need), window);
    for (size_t i = 0; const int64_t axis : index_axes(op, op.operands[1])) indices[axis] = need[outer[i++]];
    Bounds read(from.size());
    const Dims& batch = attributes[attr::operand_batching_dims];
    for (size_t i = 0; i < batch.size(); ++i)
      read[batch[i]] = indices[attributes[attr::start_indices_batching_dims][i]];
    const Dims windowed = other_axes(std::ssize(from), join(attributes[attr::collapsed_slice_dims], batch));
    for (size_t i = 0; i < window.size(); ++i) {
      if (dims(op.result())[window[i]] == from[windowed[i]]) read[windowed[i]] = need[window[i]];
    }
    demand(op.operands[0], read);
    demand(op.operands[1], indices);
  }

  void visit_scatter(const Op& op, const Bounds& need) {
    const Attributes& attributes = op.attributes;
    const size_t count = op.results.size();
    const Value index_array = op.operands[count];
    Bounds indices = whole(index_array);
    const Dims axes = index_axes(op, index_array);
    for (const Tail& tail : facts_[index_array].tails) {
      if (contains(axes, tail.axis) && is_signed(tail.value.type().element) && tail.value.integer(0) < 0)
        indices[tail.axis] = tail.bound;
    }
    const Dims& batch = attributes[attr::input_batching_dims];
    for (size_t i = 0; i < batch.size(); ++i)
      indices[attributes[attr::scatter_indices_batching_dims][i]] = need[batch[i]];

    Bounds updates = whole(op.operands.back());
    const Dims& window = attributes[attr::update_window_dims];
    for (size_t i = 0; const int64_t axis : other_axes(std::ssize(updates), window))
      updates[axis] = indices[axes[i++]];
    const Dims windowed = other_axes(std::ssize(need), join(attributes[attr::inserted_window_dims], batch));
    for (size_t i = 0; i < window.size(); ++i) {
      if (dims(op.operands.back())[window[i]] == dims(op.result())[windowed[i]])
        updates[window[i]] = need[windowed[i]];
    }
    note(op, attr::terms, updates);
    demand(index_array, indices);
    for (size_t i = 0; i < count; ++i) {
      demand(op.operands[i], need);
      demand(op.operands[count + 1 + i], updates);
    }
  }

  void visit_call(const Op& op) {
    const Needs needs = needs_of(op.results);
    if (is_box(op))
      return demand(op.operands[0], needs[0] ? Need(within_box(op.result(), *needs[0])) : Need());
    const std::optional<ShortenedCall> call = shorten_call(region_, op, needs, facts_);
    if (!call) return demand_whole(op);
    notes_[&op] = {{attr::config, call->config}, {attr::needed, call->config[kCallBounds]}};
    for (size_t i = 0; i < op.operands.size(); ++i) demand(op.operands[i], call->operands[i]);
  }

  /// Nothing is known of the first `carried` parameters.
  Analysis inside(const Region& region, const Values& arguments, size_t carried) const {
    std::vector<Facts> parameters(carried);
    for (size_t i = carried; i < arguments.size(); ++i) parameters.push_back(facts_[arguments[i]]);
    return {region, parameters, notes_, size_count_, depth_ + (carried > 0)};
  }

  void visit_case(const Op& op) {
    const Values captures = subrange(op.operands, 1, op.operands.size() - 1);
    demand(op.operands[0], Bounds());
    for (const Region& branch : op.regions) {
      const Needs needs = inside(branch, captures, 0).run(needs_of(op.results));
      for (size_t i = 0; i < captures.size(); ++i) demand(captures[i], needs[i]);
    }
  }

  void visit_while(const Op& op) {
    const size_t count = op.results.size();
    Needs needs = inside(op.regions[0], op.operands, count).run({Bounds()});
    for (size_t i = 0; i < count; ++i) needs[i] = either(needs[i], needs_[op.results[i]]);
    Analysis body = inside(op.regions[1], op.operands, count);
    for (int round = depth_ < kDeepestLoop ? 0 : kMostRounds;; ++round) {
      for (size_t i = 0; i < count && round == kMostRounds; ++i) needs[i] = whole(op.results[i]);
      const Needs carried(needs.begin(), needs.begin() + count);
      const Needs read = body.run(carried);
      for (size_t i = 0; i < needs.size(); ++i) needs[i] = either(needs[i], read[i]);
      if (std::equal(carried.begin(), carried.end(), needs.begin())) break;
    }
    for (size_t i = 0; i < needs.size(); ++i) demand(op.operands[i], needs[i]);
  }

  const Region& region_;
  const std::vector<Facts> facts_;
  Notes& notes_;
  const int64_t size_count_;
  /// How many loops are around the region.
  const int depth_;
  /// By value.
  Needs needs_;
};

/// The region without its boxes, and with the notes.
Region annotated(const Region& source, const Notes& notes) {
  Successor next(source);
  for (const Op& op : source.ops()) {
    if (is_box(op)) {
      next[op.result()] = next[op.operands[0]];
      continue;
    }
    Op copy{op.opcode, op.operands, op.results, op.attributes, {}, op.location};
    for (const Region& inner : op.regions) copy.regions.push_back(annotated(inner, notes));
    if (const auto found = notes.find(&op); found != notes.end()) {
      for (const NamedAttribute& entry : found->second.entries()) copy.attributes.set(entry);
    }
    next.append(std::move(copy));
  }
  return std::move(next).finish();
}

void check_boxes(const Region& region) {
  for (const Op& op : region.ops()) {
    for (const Region& inner : op.regions) check_boxes(inner);
    if (is_box(op) &&
        (op.operands.size() != 2 || region.types(op.results) != Types{region.type(op.operands[0])}))
      fail(Code::InvalidArgument, describe(op),
           ": expected an array and the sizes, and a result like the array");
  }
}

}  // namespace

bool has_sizes(const Region& region) { return any_op(region, is_box); }

// NOLINTNEXTLINE(performance-unnecessary-value-param): every pass takes its region, and so releases it
Region shorten_loops(Region region) {
  check_boxes(region);
  Notes notes;
  const Types parameters = region.types(region.parameters());
  if (!parameters.empty() && parameters[0].element == ElementType::I32 && parameters[0].rank() == 1) {
    Needs results;
    for (const Value result : region.results()) results.emplace_back(Bounds(region.type(result).rank()));
    // A lone size is read without a slice.
    const Facts sizes{.is_sizes = true, .size = parameters[0].size() == 1 ? Bound(Bound::Term()) : Bound()};
    Analysis(region, {sizes}, notes, parameters[0].size(), 0).run(results);
  }
  return annotated(region, notes);
}

}  // namespace ferrule::passes
