// A loop's condition often computes what its body needs too, such as a residual. The loop then carries it.
//
// That also matters for the choices that `vmap` makes between old and new state. Two copies of one float
// comparison may round differently, and a member that only the condition lets go on would never finish.
#include <algorithm>

#include "passes/passes.h"
#include "passes/query.h"
#include "passes/simplify/simplifier.h"

namespace ferrule::passes {
namespace {

using namespace ir;

bool is_costly(const Region& region, const Op& op) {
  if (op.opcode == Opcode::Compare) {
    const Type& type = region.type(op.operands[0]);
    return is_float(type.element) && type.size() > 1;
  }
  return !is_elementary(op.opcode) && op.opcode != Opcode::Barrier &&
         class_of(op.opcode) != OpClass::Source && class_of(op.opcode) != OpClass::Movement;
}

/// A condition and a body as one region, in which equal ops are merged.
class MergedLoop {
 public:
  MergedLoop(const Op& loop, const Options& options) {
    SimplifyContext context(options);
    Simplifier s(region_, context);
    const Region& condition = loop.regions[0];
    for (const Type& type : condition.types(condition.parameters()))
      s.add_parameter(type, ValueRange::of(type.element));
    const Values state = region_.parameters();
    goes_on_ = s.run(condition, state)[0];
    condition_ops_ = std::ssize(region_.ops());
    next_ = s.run(loop.regions[1], state);
    find_shared();
  }

  bool shares() const { return !shared_.empty(); }
  Types shared_types() const { return region_.types(shared_); }

  /// These take the loop's operands, and two of them the shared values as well.
  Values compute_shared(Builder& b, const Values& state) const {
    return copy(b, condition_ops_, state, {}, shared_);
  }
  Values condition(Builder& b, const Values& state, const Values& shared) const {
    return copy(b, condition_ops_, state, shared, {goes_on_});
  }
  Values body(Builder& b, const Values& state, const Values& shared) const {
    return copy(b, std::ssize(region_.ops()), state, shared, next_);
  }

 private:
  /// The last values of the condition that the body needs, where they cost much to compute.
  void find_shared() {
    const std::vector<Op>& ops = region_.ops();
    std::vector<bool> is_dear(region_.value_count());
    for (int64_t i = 0; i < condition_ops_; ++i) {
      const bool dear =
          is_costly(region_, ops[i]) ||
          std::ranges::any_of(ops[i].operands, [&](Value value) -> bool { return is_dear[value]; });
      for (Value result : ops[i].results) is_dear[result] = dear;
    }
    // Where the condition takes a piece of an array, fusion computes no more than that.
    std::vector<bool> is_read_whole(region_.value_count());
    is_read_whole[goes_on_] = true;
    for (int64_t i = condition_ops_; i-- > 0;) {
      const Op& op = ops[i];
      const bool takes_piece =
          op.opcode == Opcode::Slice || op.opcode == Opcode::DynamicSlice || op.opcode == Opcode::Gather;
      if (std::ranges::none_of(op.results, [&](Value value) -> bool { return is_read_whole[value]; }))
        continue;
      for (size_t k = takes_piece; k < op.operands.size(); ++k) is_read_whole[op.operands[k]] = true;
    }
    std::vector<bool> is_needed(region_.value_count());
    for (Value value : next_) is_needed[value] = true;
    for (int64_t i = std::ssize(ops); i-- > 0;) {
      const Op& op = ops[i];
      const bool is_carried = !op.results.empty() && is_dear[op.result()] && is_read_whole[op.result()] &&
                              op.opcode != Opcode::Broadcast;
      bool is_computed = i >= condition_ops_ && has_effects(op);
      for (Value result : op.results) {
        if (is_needed[result] && is_carried) shared_.push_back(result);
        is_computed |= is_needed[result] && !is_carried;
      }
      for (Value operand : op.operands) is_needed[operand] = is_needed[operand] || is_computed;
    }
  }

  /// Copies the first ops, with `shared` for the shared values where it is given.
  Values copy(Builder& b, int64_t count, const Values& state, const Values& shared, Values results) const {
    Values renamed(region_.value_count(), -1);
    for (size_t i = 0; i < shared.size(); ++i) renamed[shared_[i]] = shared[i];
    return copy_ops(region_, b, state, std::move(renamed), std::move(results), count);
  }

  Region region_;
  int64_t condition_ops_ = 0;
  Value goes_on_ = -1;
  Values next_;
  Values shared_;
};

Replacement share_condition(Builder& b, const Op& loop, const Types& types, const Options& options) {
  const MergedLoop merged(loop, options);
  if (!merged.shares()) return std::nullopt;
  const size_t count = merged.shared_types().size();
  Op rebuilt{Opcode::While, join(merged.compute_shared(b, loop.operands), loop.operands), {}, {}, {},
             loop.location};
  Types parameter_types = b.region().types(rebuilt.operands);
  const auto state_of = [&](const Values& all) { return subrange(all, count, loop.operands.size()); };
  rebuilt.regions.push_back(b.make_region(parameter_types, [&](Builder& inside, const Values& all) {
    return merged.condition(inside, state_of(all), subrange(all, 0, count));
  }));
  rebuilt.regions.push_back(b.make_region(parameter_types, [&](Builder& inside, const Values& all) {
    Values state = state_of(all);
    const Values next = merged.body(inside, state, subrange(all, 0, count));
    std::ranges::copy(next, state.begin());
    return join(merged.compute_shared(inside, state), next);
  }));
  parameter_types.resize(count + types.size());
  return subrange(b.append(std::move(rebuilt), std::move(parameter_types)), count, types.size());
}

}  // namespace

bool has_costly_condition(const Op& op) {
  if (op.opcode != Opcode::While) return false;
  const Region& condition = op.regions[0];
  const auto is_costly_to_share = [&](const Op& inner) {
    const bool asks_for_any =
        inner.opcode == Opcode::Reduce && condition.type(inner.result()).element == ElementType::Bool;
    return !asks_for_any && is_costly(condition, inner);
  };
  return std::ranges::any_of(condition.ops(), is_costly_to_share) &&
         std::ranges::none_of(condition.ops(), has_effects);
}

Region share_conditions(Region region, const Options& options) {
  return rewrite(std::move(region), [&](Builder& b, Op& op, const Types& types) {
    return has_costly_condition(op) ? share_condition(b, op, types, options) : std::nullopt;
  });
}

}  // namespace ferrule::passes
