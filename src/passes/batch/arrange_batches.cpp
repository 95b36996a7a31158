// A loop whose members are independent runs strip by strip, together with the ops around it that only feed it
// or digest its results. What passes between those, such as all that a gradient saves, then stays in the
// cache.
#include <algorithm>
#include <set>

#include "passes/batch/choose_batch.h"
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
    if (reads(Inside) && !reads(Waiting) && suits_strips(classes_, source_, position, batch_))
      return defer(position, Inside);
    const std::optional<Batch> batch = choose_batch(classes_, source_, position, options_);
    // Where loops may be split, one that cannot be is left for the sake of those inside it.
    if (batch && batch->is_split() == options_.enabled(Optimisation::SplitBatches)) {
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

  int64_t batch_axis(Value value) const { return classes_.axis_in(batch_.axis_class, source_, value); }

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
    Op strips{Opcode::Strips, {}, {}, {}, {Region()}, ops_[deferred_[0]].location};
    Region& region = strips.regions[0];
    Builder inside(region);
    Rebatcher rebatcher(classes_, batch_, source_, inside, region.add_parameter({ElementType::I32, {}}));
    std::set<Value> captures;
    Values outputs;
    for (int position : members.positions) {
      const Op& op = ops_[position];
      for (Value operand : op.operands) {
        if (members.positions.contains(source_.position(operand)) || !captures.insert(operand).second)
          continue;
        strips.operands.push_back(next_[operand]);
        rebatcher.import(operand, region.add_parameter(source_.type(operand)));
      }
      rebatcher.rebuild(op);
      for (Value result : op.results) {
        if (states_[position] == Inside && uses_[result] > members.uses[result] && batch_axis(result) >= 0)
          outputs.push_back(result);
      }
      // Results without the batch, such as a clock or a key, come from a copy in which all else is dead.
      if (states_[position] == Inside) next_.append(op);
    }
    if (!outputs.empty()) append_strips(std::move(strips), rebatcher, outputs);
    for (int position : std::exchange(deferred_, {})) {
      if (std::exchange(states_[position], Closed) == Waiting) keep(ops_[position]);
    }
  }

  void append_strips(Op strips, Rebatcher& rebatcher, const Values& outputs) {
    Values pieces;
    Types types;
    Dims axes;
    std::vector<Dims> orders;
    for (Value output : outputs) {
      // A later loop is likely to want the batch last as well.
      const bool moved = feeds_loop_[output] && rebatcher.prefers_moved(output);
      const Dims& order = orders.emplace_back(rebatcher.order_of(output, moved));
      pieces.push_back(rebatcher.get(output, moved));
      types.push_back(source_.type(output).with_dims(pick(source_.type(output).dims, order)));
      axes.push_back(index_of(order, batch_axis(output)));
    }
    strips.regions[0].set_results(std::move(pieces));
    strips.attributes.set("axes", std::move(axes));
    const Values results = next_.builder().append(std::move(strips), std::move(types));
    for (size_t i = 0; i < outputs.size(); ++i)
      next_[outputs[i]] = next_.builder().transpose(results[i], inverse(orders[i]));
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
  Region result;
  Builder b(result);
  const Values parameters = add_parameters(result, region.types(region.parameters()));
  result.set_results(replay(std::move(region), b, parameters, [&](Op op, Types types) {
    if (class_of(op.opcode) == OpClass::Control) {
      for (Region& inner : op.regions) inner = arrange(std::move(inner), options);
    }
    return b.append(std::move(op), std::move(types));
  }));
  return result;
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
