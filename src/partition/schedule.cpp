#include "partition/schedule.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <ranges>
#include <unordered_map>
#include <utility>

#include "base/error.h"

namespace ferrule::partition {
namespace {

/// Moving an op to the host can split a run, and so make another value cross that cannot. After this many
/// rounds, every op that could cause one more is moved at once, which keeps the time linear.
constexpr int kPatientRounds = 8;

using Positions = std::vector<int>;

void sort_unique(std::vector<int>& items) {
  std::ranges::sort(items);
  items.erase(std::ranges::unique(items).begin(), items.end());
}

/// Remade nodes take no part until the runs are final: their users need their operands instead. The block's
/// results are needed by an imaginary last node on the host, at position `end_`.
class Scheduler {
 public:
  Scheduler(Block& block, const std::vector<int64_t>& sizes)
      : block_(block),
        nodes_(block.nodes),
        sizes_(sizes),
        end_(static_cast<int>(nodes_.size())),
        maker_(block.values.size(), -1),
        users_(block.values.size()),
        needs_(end_ + 1),
        remade_(end_ + 1),
        before_(end_),
        after_(end_) {
    find_needs();
    find_dependencies();
  }

  std::vector<Run> decide(const Limits& limits, const Standing& standing) {
    order_until_all_can_cross();
    const bool is_whole = standing.is_outermost && std::ranges::none_of(nodes_, [](const PlacedOp& node) {
                            return node.is_counted && !node.refusal.empty();
                          });
    if (!is_whole) shed_bookkeeping();
    find_boundaries();
    for (Run& run : runs_) {
      if (!run.is_compiled) continue;
      const std::string reason = why_not_worthwhile(run, limits, standing, is_whole);
      if (reason.empty()) continue;
      run.is_compiled = false;
      for (int position : run.nodes) nodes_[position].refusal = reason;
    }
    merge_host_runs();
    find_boundaries();
    verify();
    insert_remade();
    return std::move(runs_);
  }

 private:
  bool is_on_host(int position) const { return position == end_ || !nodes_[position].refusal.empty(); }

  void find_needs() {
    Positions seen_by(maker_.size(), -1);
    for (int position = 0; position <= end_; ++position) {
      if (position < end_) {
        for (Value result : nodes_[position].results) maker_[result] = position;
        if (nodes_[position].is_remade) continue;
      }
      Values pending = position == end_ ? block_.results : nodes_[position].operands;
      for (size_t next = 0; next < pending.size(); ++next) {
        const Value value = pending[next];
        if (std::exchange(seen_by[value], position) == position) continue;
        if (const int maker = maker_[value]; maker >= 0 && nodes_[maker].is_remade) {
          remade_[position].push_back(maker);
          pending.insert(pending.end(), nodes_[maker].operands.begin(), nodes_[maker].operands.end());
        } else {
          needs_[position].push_back(value);
          users_[value].push_back(position);
        }
      }
      sort_unique(remade_[position]);
    }
  }

  void find_dependencies() {
    /// The last write, and the reads since.
    struct History {
      int write = -1;
      Positions reads;
    };
    std::unordered_map<int, History> memory;
    // A fence is to the ops that can fail as a write is to reads.
    History fences;
    for (int position = 0; position < end_; ++position) {
      if (nodes_[position].is_remade) continue;
      Positions& before = before_[position];
      const auto read = [&](History& history) {
        before.push_back(history.write);
        history.reads.push_back(position);
      };
      const auto write = [&](History& history) {
        before.push_back(std::exchange(history.write, position));
        before.insert(before.end(), history.reads.begin(), history.reads.end());
        history.reads.clear();
      };
      const Effects& effects = nodes_[position].effects;
      for (Value value : needs_[position]) before.push_back(maker_[value]);
      for (int remade : remade_[position]) {
        for (int memory_class : nodes_[remade].effects.reads) read(memory[memory_class]);
      }
      for (int memory_class : effects.reads) read(memory[memory_class]);
      for (int memory_class : effects.writes) write(memory[memory_class]);
      if (effects.can_fail) read(fences);
      if (effects.is_fence) write(fences);
      std::erase_if(before, [&](int other) { return other < 0 || other == position; });
      sort_unique(before);
      for (int earlier : before) after_[earlier].push_back(position);
    }
  }

  void move_to_host(int position, std::string reason) {
    if (is_on_host(position)) return;
    nodes_[position].refusal = std::move(reason);
    unsettled_.push_back(position);
  }

  void keep_maker_on_host(Value value) {
    if (maker_[value] < 0) return;
    move_to_host(maker_[value], cat("its result, a ", block_.values[value].type, ", cannot leave a segment"));
  }

  void keep_users_on_host(Value value) {
    for (int user : users_[value])
      move_to_host(user, cat("its operand, a ", block_.values[value].type, ", cannot enter a segment"));
  }

  /// Moves to the host whatever is tied, by a value that cannot cross, to an op that is there.
  void settle() {
    while (!unsettled_.empty()) {
      const int position = unsettled_.back();
      unsettled_.pop_back();
      for (Value value : needs_[position]) {
        if (!block_.values[value].can_leave) keep_maker_on_host(value);
      }
      if (position == end_) continue;
      for (Value value : nodes_[position].results) {
        if (!block_.values[value].can_enter) keep_users_on_host(value);
      }
    }
  }

  void order_until_all_can_cross() {
    const auto count = static_cast<Value>(maker_.size());
    for (int position = 0; position <= end_; ++position) {
      if (is_on_host(position)) unsettled_.push_back(position);
    }
    for (Value value = 0; value < count; ++value) {
      if (maker_[value] < 0 && !block_.values[value].can_enter) keep_users_on_host(value);
    }
    for (int round = 0; round == 0 || !unsettled_.empty(); ++round) {
      settle();
      order();
      for (Value value = 0; value < count; ++value) {
        const Crossing& crossing = block_.values[value];
        if (maker_[value] < 0 || (crossing.can_leave && crossing.can_enter)) continue;
        if (round >= kPatientRounds || leaves_its_run(value)) keep_maker_on_host(value);
      }
    }
  }

  /// List scheduling: each run takes every op of its side that is or becomes ready, earliest first. Runs of
  /// a topological order cannot form a cycle, and starting on the host gives the fewest compiled ones.
  void order() {
    using Queue = std::priority_queue<int, Positions, std::greater<>>;
    Queue ready[2];
    Positions waiting(end_);
    for (int position = 0; position < end_; ++position) {
      waiting[position] = static_cast<int>(before_[position].size());
      if (!nodes_[position].is_remade && waiting[position] == 0) ready[!is_on_host(position)].push(position);
    }
    runs_.clear();
    run_of_.assign(end_ + 1, -1);
    for (bool is_compiled = false; !ready[0].empty() || !ready[1].empty(); is_compiled = !is_compiled) {
      Queue& queue = ready[is_compiled];
      if (queue.empty()) continue;
      const int run = static_cast<int>(runs_.size());
      runs_.push_back({is_compiled});
      const auto ends_this_run = [&](Value value) {
        return is_compiled && block_.values[value].ends_segment && maker_[value] >= 0 &&
               run_of_[maker_[value]] == run;
      };
      Positions postponed;
      while (!queue.empty()) {
        const int position = queue.top();
        queue.pop();
        const bool stands_alone = is_compiled && nodes_[position].is_doubtful;
        if ((stands_alone && !runs_.back().nodes.empty()) ||
            std::ranges::any_of(needs_[position], ends_this_run)) {
          postponed.push_back(position);
          continue;
        }
        runs_.back().nodes.push_back(position);
        run_of_[position] = run;
        for (int later : after_[position]) {
          if (--waiting[later] == 0) ready[!is_on_host(later)].push(later);
        }
        if (stands_alone) break;
      }
      for (int position : postponed) queue.push(position);
    }
  }

  bool leaves_its_run(Value value) const {
    return std::ranges::any_of(users_[value],
                               [&](int user) { return run_of_[user] != run_of_[maker_[value]]; });
  }

  /// Runs on the host, just before a compiled run, the bookkeeping in it that neither waits for the rest of
  /// it nor serves the rest. A loop's counter thus never becomes an argument that a segment specialises on.
  void shed_bookkeeping() {
    std::vector<Run> runs;
    std::vector<bool> stays(end_ + 1, false);
    for (Run& run : runs_) {
      if (run.is_compiled) {
        const auto stays_here = [&](int other) {
          return run_of_[other] == run_of_[run.nodes[0]] && stays[other];
        };
        for (int position : run.nodes | std::views::reverse) {
          const PlacedOp& node = nodes_[position];
          stays[position] =
              !node.is_bookkeeping || node.results.empty() ||
              std::ranges::any_of(node.results, [&](Value value) {
                return !block_.values[value].can_enter || std::ranges::any_of(users_[value], stays_here);
              });
        }
        Run shed;
        for (int position : run.nodes) {
          if (std::ranges::any_of(before_[position], stays_here)) stays[position] = true;
          if (stays[position]) continue;
          nodes_[position].refusal = kOnlyForTheHost;
          shed.nodes.push_back(position);
        }
        std::erase_if(run.nodes, [&](int position) { return !stays[position]; });
        if (!shed.nodes.empty()) runs.push_back(std::move(shed));
      }
      if (!run.nodes.empty()) runs.push_back(std::move(run));
    }
    runs_ = std::move(runs);
  }

  void find_boundaries() {
    for (size_t run = 0; run < runs_.size(); ++run) {
      for (int position : runs_[run].nodes) run_of_[position] = static_cast<int>(run);
    }
    for (Run& run : runs_) {
      run.inputs.clear();
      run.outputs.clear();
      for (int position : run.nodes) {
        for (Value value : needs_[position]) {
          if (maker_[value] < 0 || run_of_[maker_[value]] != run_of_[position]) run.inputs.push_back(value);
        }
        for (Value value : nodes_[position].results) {
          if (leaves_its_run(value)) run.outputs.push_back(value);
        }
      }
      sort_unique(run.inputs);
      sort_unique(run.outputs);
    }
  }

  std::string why_not_worthwhile(const Run& run, const Limits& limits, const Standing& standing,
                                 bool is_whole) const {
    int64_t size = 0;
    double gain = 0;
    bool computes = false;
    for (int position : run.nodes) {
      size += sizes_[position];
      gain += nodes_[position].gain;
      computes |= !nodes_[position].is_bookkeeping;
      for (Value value : nodes_[position].results)
        gain += leaves_its_run(value) ? 0 : block_.values[value].gain;
    }
    if (size == 0 || (!computes && !is_whole)) return "its segment would compute no tensor";
    if (limits.min_block_size) {
      if (size >= *limits.min_block_size) return "";
      return cat("its segment would have ", size, size == 1 ? " op" : " ops", ", but min_block_size is ",
                 *limits.min_block_size);
    }
    double cost = limits.launch_cost + limits.setup_cost / standing.trips;
    for (Value value : run.inputs) cost += block_.values[value].cost;
    for (Value value : run.outputs) cost += block_.values[value].cost;
    return is_whole || gain >= cost ? "" : kNotWorthACall;
  }

  /// Ends with a host run, which makes the remade values among the block's results.
  void merge_host_runs() {
    runs_.emplace_back();
    std::vector<Run> merged;
    for (Run& run : runs_) {
      if (run.is_compiled || merged.empty() || merged.back().is_compiled) {
        merged.push_back(std::move(run));
      } else {
        merged.back().nodes.insert(merged.back().nodes.end(), run.nodes.begin(), run.nodes.end());
      }
    }
    // The program's own order is topological too, and on the host there is no reason for another.
    for (Run& run : merged) std::ranges::sort(run.nodes);
    runs_ = std::move(merged);
  }

  void verify() const {
    std::vector<bool> has_run(end_, false);
    for (const Run& run : runs_) {
      for (int position : run.nodes) {
        ensure(!has_run[position] && is_on_host(position) != run.is_compiled,
               "each op runs once, on its side");
        for (int earlier : before_[position])
          ensure(has_run[earlier], "an op runs after those it depends on");
        has_run[position] = true;
      }
      if (!run.is_compiled) continue;
      for (Value value : run.inputs) ensure(block_.values[value].can_enter, "a segment's input can enter");
      for (Value value : run.outputs) ensure(block_.values[value].can_leave, "a segment's output can leave");
    }
    for (int position = 0; position < end_; ++position)
      ensure(has_run[position] != nodes_[position].is_remade, "no op is dropped");
  }

  void insert_remade() {
    runs_.back().nodes.push_back(end_);
    std::vector<const Run*> made_in(end_, nullptr);
    for (Run& run : runs_) {
      Positions all;
      for (int position : run.nodes) {
        for (int remade : remade_[position]) {
          if (std::exchange(made_in[remade], &run) != &run) all.push_back(remade);
        }
        if (position != end_) all.push_back(position);
      }
      run.nodes = std::move(all);
    }
    if (runs_.back().nodes.empty()) runs_.pop_back();
  }

  const Block& block_;
  std::vector<PlacedOp>& nodes_;
  const std::vector<int64_t>& sizes_;
  const int end_;

  /// By value. A parameter's maker is -1.
  Positions maker_;
  std::vector<Positions> users_;
  /// By node: the values that it needs from others, and the remade nodes that it needs beside it.
  std::vector<Values> needs_;
  std::vector<Positions> remade_;
  /// By node: those that must run before it, and after it.
  std::vector<Positions> before_;
  std::vector<Positions> after_;

  /// Nodes on the host whose neighbours are yet to be looked at.
  Positions unsettled_;
  std::vector<Run> runs_;
  Positions run_of_;
};

}  // namespace

std::vector<Run> schedule(Block& block, const std::vector<int64_t>& sizes, const Limits& limits,
                          const Standing& standing) {
  return Scheduler(block, sizes).decide(limits, standing);
}

}  // namespace ferrule::partition
