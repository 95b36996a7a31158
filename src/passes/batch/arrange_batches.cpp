// A loop whose members are independent runs strip by strip, together with the ops around it that only feed it
// or digest its results. What passes between those, such as all that a gradient saves, then stays in the
// cache.
#include <algorithm>
#include <set>

#include "passes/batch/choose_batch.h"
#include "passes/batch/strips_builder.h"
#include "passes/passes.h"
#include "passes/query.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

using namespace ir;
using namespace batch;

Region arrange(Region region, const Options& options);

/// Whether an op is worth having in a strip for its own sake: it makes less than it reads, or reads it apart.
bool digests(Opcode opcode) {
  return opcode == Opcode::While || opcode == Opcode::Reduce || opcode == Opcode::Dot ||
         opcode == Opcode::Slice || opcode == Opcode::Transpose;
}

class Arranger {
 public:
  Arranger(const Region& source, const Options& options)
      : source_(source),
        ops_(source.ops()),
        options_(options),
        classes_(source),
        next_(source),
        uses_(count_uses(source)),
        feeds_loop_(source.value_count()),
        states_(ops_.size(), Outside) {
    for (const Op& op : ops_) {
      if (op.opcode != Opcode::While) continue;
      for (Value operand : op.operands) feeds_loop_[operand] = true;
    }
  }

  Region run() && {
    for (int position = 0; position < ops_.size(); ++position) visit(position);
    close_strips();
    return std::move(next_).finish();
  }

 private:
  /// Of an op, towards the strips being gathered.
  enum State : uint8_t { Outside, Inside, Waiting, Closed };

  State state_of(Value value) const {
    return source_.position(value) < 0 ? Outside : states_[source_.position(value)];
  }

  void visit(int position) {
    const Op& op = ops_[position];
    const auto reads = [&](State state) {
      return std::ranges::any_of(op.operands, [&](Value value) { return state_of(value) == state; });
    };
    if (reads(Inside) && !reads(Waiting) && suits_strips(classes_, source_, position, batch_) &&
        copies_exactly(op, batch_))
      return defer(position, Inside);
    const std::optional<Batch> batch = choose_batch(classes_, source_, position, options_);
    // Where loops may be split, one that cannot be is left for the sake of those inside it.
    if (batch && batch->is_split() == options_.enabled(Optimisation::SplitBatches) &&
        (!batch->is_split() || copies_exactly(op, *batch))) {
      close_strips();
      batch_ = *batch;
      return batch->is_split() ? defer(position, Inside) : move_batch(op);
    }
    if (reads(Inside) || reads(Waiting) || (!deferred_.empty() && has_effects(op)))
      return defer(position, Waiting);
    keep(op);
  }

  void defer(int position, State state) {
    states_[position] = state;
    deferred_.push_back(position);
  }

  bool has_batch(Value value, const Batch& batch) const {
    return classes_.axis_in(batch.axis_class, source_, value) >= 0;
  }

  /// Whether the copy of a loop that gives its results without the batch rounds as the strips do.
  bool copies_exactly(const Op& loop, const Batch& batch) const {
    if (loop.opcode != Opcode::While) return true;
    Dims shared;
    for (int64_t i = 0; i < std::ssize(loop.results); ++i) {
      if (uses_[loop.results[i]] > 0 && !has_batch(loop.results[i], batch)) shared.push_back(i);
    }
    if (shared.empty()) return true;
    Region copy;
    Op lone = loop;
    lone.operands = add_parameters(copy, source_.types(loop.operands));
    const Values results = copy.append(std::move(lone), source_.types(loop.results)).results;
    Values wanted;
    for (const int64_t i : shared) wanted.push_back(results[i]);
    copy.set_results(std::move(wanted));
    copy = remove_dead_code(std::move(copy));
    return std::ranges::none_of(copy.ops(), [&](const Op& op) { return depends_on_order(copy, op); });
  }

  void keep(Op op) {
    if (class_of(op.opcode) == OpClass::Control) {
      for (Region& inner : op.regions) inner = arrange(std::move(inner), options_);
    }
    next_.append(std::move(op));
  }

  void move_batch(const Op& loop) {
    Rebatcher rebatcher(classes_, batch_, source_, next_.builder(), -1);
    for (Value operand : loop.operands) rebatcher.import(operand, next_[operand]);
    rebatcher.rebuild(loop);
    for (Value result : loop.results) next_[result] = rebatcher.get(result, false);
  }

  /// The positions of the ops that a strip computes, and how often they use each value.
  struct Members {
    std::set<int> positions;
    std::unordered_map<Value, int> uses;
  };

  Members choose_members() {
    Members members;
    std::set<int> candidates(deferred_.begin(), deferred_.end());
    while (!candidates.empty()) {
      const int position = candidates.extract(std::prev(candidates.end())).value();
      const Op& op = ops_[position];
      const auto is_used_inside = [&](Value value) { return members.uses.contains(value); };
      const auto is_only_used_inside = [&](Value value) {
        return uses_[value] == (is_used_inside(value) ? members.uses.at(value) : 0);
      };
      State& state = states_[position];
      if (state == Inside && !digests(op.opcode) && std::ranges::none_of(op.results, is_used_inside))
        state = Waiting;
      const bool is_free = class_of(op.opcode) == OpClass::Source || op.opcode == Opcode::Broadcast;
      const bool feeds = state == Outside && op.opcode != Opcode::Constant && op.opcode != Opcode::While &&
                         (is_free || std::ranges::all_of(op.results, is_only_used_inside)) &&
                         suits_strips(classes_, source_, position, batch_);
      if (state != Inside && !feeds) continue;
      members.positions.insert(position);
      for (Value operand : op.operands) {
        ++members.uses[operand];
        if (source_.position(operand) >= 0) candidates.insert(source_.position(operand));
      }
    }
    return members;
  }

  void close_strips() {
    if (deferred_.empty()) return;
    Members members = choose_members();
    StripsBuilder strips(classes_, batch_, source_, next_, ops_[deferred_[0]].location);
    for (int position : members.positions) {
      const Op& op = ops_[position];
      strips.add(op);
      if (states_[position] != Inside) continue;
      for (Value result : op.results) {
        // A later loop is likely to want the batch last as well.
        if (uses_[result] > members.uses[result] && has_batch(result, batch_))
          strips.add_output(result, feeds_loop_[result]);
      }
      // Results without the batch, such as a clock or a key, come from a copy in which all else is dead.
      next_.append(op);
    }
    std::move(strips).finish();
    for (int position : std::exchange(deferred_, {})) {
      if (std::exchange(states_[position], Closed) == Waiting) keep(ops_[position]);
    }
  }

  const Region& source_;
  const std::vector<Op>& ops_;
  const Options& options_;
  const AxisClasses classes_;
  Successor next_;
  std::vector<int> uses_;
  std::vector<bool> feeds_loop_;
  std::vector<State> states_;
  Batch batch_;
  /// The positions of the ops that are inside or waiting.
  std::vector<int> deferred_;
};

Region arrange(Region region, const Options& options) {
  if (std::ranges::any_of(region.ops(), [&](const Op& op) { return may_have_batch(region, op); }))
    return Arranger(region, options).run();
  return rewrite_bodies(std::move(region),
                        [&](Opcode, Region body) { return arrange(std::move(body), options); });
}

}  // namespace

bool may_have_batches(const Region& region) {
  return std::ranges::any_of(region.ops(), [&](const Op& op) {
    return may_have_batch(region, op) || std::ranges::any_of(op.regions, may_have_batches);
  });
}

Region arrange_batches(Region region, const Options& options) {
  if (options.enabled(Optimisation::SplitBatches))
    region = remove_dead_code(arrange(std::move(region), options));
  Options only_moving = options;
  only_moving.disable(Optimisation::SplitBatches);
  return arrange(std::move(region), only_moving);
}

}  // namespace ferrule::passes
