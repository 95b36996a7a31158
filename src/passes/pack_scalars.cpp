// A loop that carries many scalars often advances them alike, as a list comprehension does. They become one
// vector, and so does each layer of equal ops that leads to their next values.
#include <algorithm>
#include <map>

#include "base/hash.h"
#include "passes/passes.h"
#include "passes/query.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

using namespace ir;

/// Fewer scalars than this are no slower apart, since the processor overlaps them.
constexpr size_t kMinLanes = 12;
constexpr size_t kMaxLanes = 256;
/// In scalar additions: moving an element into a vector or out of it.
constexpr int64_t kMoveCost = 2;

class Packer {
 public:
  explicit Packer(const Op& loop)
      : loop_(loop), body_(loop.regions[1]), facts_(body_.value_count()), lanes_(body_.value_count()) {
    for (size_t i = 0; i < body_.results().size(); ++i)
      facts_[body_.parameters()[i]] = {.depth = 1, .shape = 1};
    for (const Op& op : body_.ops()) {
      Facts facts{.shape = static_cast<uint64_t>(op.opcode)};
      for (Value operand : op.operands) {
        facts.depth = std::max(facts.depth, facts_[operand].depth);
        facts.shape += hash_combine(facts_[operand].shape, static_cast<int>(op.opcode));
      }
      if (facts.depth == 0) continue;
      ++facts.depth;
      for (Value result : op.results) facts_[result] = facts;
    }
  }

  /// Packs the largest set of carried scalars whose next values are made alike. Returns whether that pays.
  bool choose() {
    std::map<std::tuple<ElementType, int, uint64_t>, std::vector<size_t>> sets;
    for (size_t i = 0; i < body_.results().size(); ++i) {
      const Type& type = body_.type(body_.parameters()[i]);
      const Facts& next = facts_[body_.results()[i]];
      if (type.rank() > 0 || !is_float(type.element) || next.depth < 2) continue;
      std::vector<size_t>& set = sets[{type.element, next.depth, next.shape}];
      if (set.size() < kMaxLanes) set.push_back(i);
      if (set.size() > carried_.size()) carried_ = set;
    }
    if (carried_.size() < kMinLanes) return false;
    add_pack(chosen(body_.parameters()));
    for (std::vector<Values> pending{chosen(body_.results())}; !pending.empty();) {
      const Values values = std::move(pending.back());
      pending.pop_back();
      if (!can_pack(values)) {
        gain_ -= gathering_cost(values);
        continue;
      }
      add_pack(values);
      const Opcode opcode = body_.producer(values[0])->opcode;
      gain_ += (std::ssize(values) - 1) * (is_elementary(opcode) ? 1 : 4);
      for (size_t k = 0; k < body_.producer(values[0])->operands.size(); ++k)
        pending.push_back(operands_of(values, k));
    }
    const auto extract = [&](Value value) { gain_ -= lanes_[value].pack >= 0 ? kMoveCost : 0; };
    for (const Op& op : body_.ops()) {
      if (op.results.empty() || lanes_[op.result()].pack < 0) std::ranges::for_each(op.operands, extract);
    }
    return gain_ >= 2 * std::ssize(carried_);
  }

  /// The vector is carried first. The scalars stay beside it, and are dead.
  Values rebuild(Builder& b) {
    Op packed{Opcode::While, join({stack(b, chosen(loop_.operands))}, loop_.operands), {}, {}, {},
              loop_.location};
    Types types = b.region().types(packed.operands);
    packed.regions.push_back(b.make_region(types, [&](Builder& inside, const Values& all) {
      return inside.inline_region(loop_.regions[0], unpack(inside, all));
    }));
    packed.regions.push_back(
        b.make_region(types, [&](Builder& inside, const Values& all) { return build_body(inside, all); }));
    types.resize(1 + body_.results().size());
    return unpack(b, b.append(std::move(packed), std::move(types)));
  }

 private:
  struct Facts {
    /// The longest way from a carried value, and 0 for an invariant. Values of one depth are independent.
    int depth = 0;
    /// Equal for values that are made by equal trees of ops.
    uint64_t shape = 0;
  };

  struct Lane {
    int pack = -1;
    int64_t position = 0;
  };

  Values chosen(const Values& all) const {
    Values some;
    for (size_t position : carried_) some.push_back(all[position]);
    return some;
  }

  void add_pack(const Values& values) {
    for (int64_t i = 0; i < std::ssize(values); ++i) lanes_[values[i]] = {static_cast<int>(packs_.size()), i};
    packs_.push_back(values);
  }

  bool can_pack(Values values) const {
    const Op* first = body_.producer(values[0]);
    if (!first || !is_elementwise(first->opcode) || facts_[values[0]].depth == 0) return false;
    const bool alike = std::ranges::all_of(values, [&](Value value) {
      const Op* op = body_.producer(value);
      return op && op->opcode == first->opcode && op->attributes == first->attributes &&
             lanes_[value].pack < 0 && facts_[value].depth == facts_[values[0]].depth &&
             body_.type(value) == body_.type(values[0]) &&
             body_.types(op->operands) == body_.types(first->operands);
    });
    std::ranges::sort(values);
    return alike && std::ranges::adjacent_find(values) == values.end();
  }

  /// Operand `k` of each value's op. Those of sums and products are matched with the first lane's.
  Values operands_of(const Values& values, size_t k) const {
    const Op& first = *body_.producer(values[0]);
    const bool commutes = first.opcode == Opcode::Add || first.opcode == Opcode::Multiply;
    Values operands;
    for (Value value : values) {
      const Values& own = body_.producer(value)->operands;
      const bool swaps = commutes && facts_[own[0]].shape != facts_[first.operands[0]].shape;
      operands.push_back(own[swaps ? 1 - k : k]);
    }
    return operands;
  }

  /// Whether a value is the lane after another, so that one slice has both.
  bool follows(Value value, Value before) const {
    const Lane& lane = lanes_[value];
    return lane.pack >= 0 && lane.pack == lanes_[before].pack && lane.position == lanes_[before].position + 1;
  }

  bool is_uniform(const Values& values) const {
    return std::ranges::count(values, values[0]) == std::ssize(values);
  }

  int64_t gathering_cost(const Values& values) const {
    if (is_uniform(values) ||
        std::ranges::all_of(values, [&](Value value) { return facts_[value].depth == 0; }))
      return 0;
    int64_t cost = 0;
    for (size_t i = 1; i < values.size(); ++i) cost += follows(values[i], values[i - 1]) ? 0 : kMoveCost;
    return cost;
  }

  static Value stack(Builder& b, Values scalars) {
    for (Value& scalar : scalars) scalar = b.reshape(scalar, {1});
    return b.concatenate(std::move(scalars), 0);
  }

  static Value lane_of(Builder& b, Value vector, int64_t position) {
    return b.reshape(b.slice_axis(vector, 0, position, 1), {});
  }

  /// The old operands or results, from the new.
  Values unpack(Builder& b, const Values& all) const {
    Values old = subrange(all, 1, all.size() - 1);
    for (int64_t i = 0; i < std::ssize(carried_); ++i) old[carried_[i]] = lane_of(b, all[0], i);
    return old;
  }

  /// The simplifier joins neighbouring lanes into slices again.
  Values build_body(Builder& b, const Values& all) const {
    Values renamed(body_.value_count(), -1);
    const Values arguments = unpack(b, all);
    for (size_t i = 0; i < arguments.size(); ++i) renamed[body_.parameters()[i]] = arguments[i];
    const auto rename = [&](Values values) {
      for (Value& value : values) value = renamed[value];
      return values;
    };
    const auto vector_of = [&](const Values& values) {
      return is_uniform(values) ? b.broadcast(renamed[values[0]], {std::ssize(values)})
                                : stack(b, rename(values));
    };
    std::vector<const Op*> order;
    for (const Op& op : body_.ops()) order.push_back(&op);
    std::ranges::stable_sort(order, {}, [&](const Op* op) { return facts_[op->result()].depth; });
    for (const Op* op : order) {
      if (renamed[op->result()] >= 0) continue;
      Op copy = *op;
      if (lanes_[op->result()].pack < 0) {
        copy.operands = rename(op->operands);
        const Values results = b.append(std::move(copy), body_.types(op->results));
        for (size_t i = 0; i < results.size(); ++i) renamed[op->results[i]] = results[i];
        continue;
      }
      const Values& pack = packs_[lanes_[op->result()].pack];
      for (size_t k = 0; k < copy.operands.size(); ++k) copy.operands[k] = vector_of(operands_of(pack, k));
      const Value vector = b.append(std::move(copy), {body_.type(pack[0]).with_dims({std::ssize(pack)})})[0];
      for (int64_t i = 0; i < std::ssize(pack); ++i) renamed[pack[i]] = lane_of(b, vector, i);
    }
    return join({vector_of(chosen(body_.results()))}, rename(body_.results()));
  }

  const Op& loop_;
  const Region& body_;
  std::vector<Facts> facts_;
  std::vector<Lane> lanes_;
  std::vector<Values> packs_;
  /// Positions among the carried values.
  std::vector<size_t> carried_;
  int64_t gain_ = 0;
};

}  // namespace

bool carries_many_scalars(const Op& op) {
  if (op.opcode != Opcode::While) return false;
  const Region& body = op.regions[1];
  const auto is_scalar = [&](Value value) {
    return body.type(value).rank() == 0 && is_float(body.type(value).element);
  };
  return std::ranges::count_if(body.results(), is_scalar) >= kMinLanes && !has_effects(op);
}

Region pack_scalars(Region region) {
  return rewrite(std::move(region), [](Builder& b, Op& op, const Types&) -> Replacement {
    if (!carries_many_scalars(op)) return std::nullopt;
    Packer packer(op);
    return packer.choose() ? Replacement(packer.rebuild(b)) : std::nullopt;
  });
}

}  // namespace ferrule::passes
