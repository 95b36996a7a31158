#include "kernel/cpu_schedule.h"

#include <algorithm>

namespace ferrule::kernel {
namespace {

constexpr int kMaxLanes = 64;
/// Enough trips for an even split among the threads of a small machine.
constexpr int64_t kAmpleTasks = 16;
/// The same for a large machine. A loop inside one with ample trips is split instead only if it has so many
/// points that a small machine's pieces are still long runs.
constexpr int64_t kPlentifulTasks = 256;
constexpr int64_t kPointsWorthSplitting = 1 << 16;
/// Threads that share a scatter's windows of fewer elements fetch each other's cache lines.
constexpr int64_t kLeastSharedWindow = 512;
constexpr int kMaxCandidates = 4;
constexpr int kManyShuffles = 24;
/// Enough to repay the time that LLVM takes for twice the code.
constexpr double kLongChainWork = 3e7;
/// Two blocks of a product, whose arithmetic then hides the wait.
constexpr int64_t kFetchedRows = 12;

/// What varies along an axis. For a fold's axis, the largest of the loops that its stages make.
struct Body {
  int cost = 0;
  int widest_bytes = 1;
  int accumulators = 0;
};

Body body_along(const Kernel& kernel, int nest, int axis) {
  Body body;
  std::map<std::pair<int, int>, int> accumulators;
  for (NodeId id = 0; id < kernel.dag.size(); ++id) {
    const Node& node = kernel.dag[id];
    const int fold_nest = node.op == Op::Fold ? kernel.folds()[kernel.fold_of(id)].nest : -1;
    if ((nest == 0 || fold_nest != nest) && (kernel.dependence(id).axes & axis_bit(axis)) == 0) continue;
    body.cost += std::min(info(node.op).cost, 2);
    body.widest_bytes = std::max(body.widest_bytes, byte_width(node.type));
    if (fold_nest >= 0)
      body.accumulators =
          std::max(body.accumulators, ++accumulators[{fold_nest, kernel.dependence(id).stage}]);
  }
  if (nest > 0) return body;
  for (const Store& store : kernel.stores) {
    body.widest_bytes = std::max(body.widest_bytes, byte_width(kernel.dag.type(store.value)));
  }
  // Many stores at each point are as many independent chains already.
  if (kernel.stores.size() >= 8) body.accumulators = kernel.stores.size();
  return body;
}

/// Whether a large kernel would spend most of its time waiting for one result after another, and has the
/// registers to do more beside.
bool is_long_chain(const Kernel& kernel, int axis, const Body& body) {
  if (kernel.dag.target().vector_bytes < 64 || body.cost < 64 || body.cost > 600 ||
      point_count(kernel.nests[0]) * body.cost < kLongChainWork)
    return false;
  std::vector<int> depths(kernel.dag.size());
  for (NodeId id = 0; id < kernel.dag.size(); ++id) {
    const Node& node = kernel.dag[id];
    if ((kernel.dependence(id).axes & axis_bit(axis)) == 0) continue;
    for (int i = 0; i < info(node.op).operand_count; ++i)
      depths[id] = std::max(depths[id], depths[node.operands[i]]);
    depths[id] += std::min(info(node.op).cost, 2);
  }
  return 3 * std::ranges::max(depths) > body.cost;
}

/// Several registers side by side hide the latency of accumulators and of long chains.
CpuSchedule::Vector choose_lanes(const Kernel& kernel, int nest, int position) {
  const Loop& loop = kernel.nests[nest][position];
  const Body body = body_along(kernel, nest, loop.axis);
  const int native = std::min(kernel.dag.target().vector_bytes / body.widest_bytes, kMaxLanes);
  // Each doubling of the lanes along a scan costs a round of shuffles.
  const bool scans = nest == 0 && position + 1 == kernel.nests[0].size() &&
                     std::ranges::count(kernel.folds(), Fold::kScan, &Fold::nest) > 0;
  if (scans) return {position, static_cast<int>(std::min<int64_t>(loop.extent, native))};
  int registers = body.cost <= (nest > 0 ? 64 : 24) ? 4 : 2;
  if (body.accumulators > 0) registers = std::clamp(8 / body.accumulators, 1, registers);
  registers = std::min(registers, kMaxLanes / native);
  // Any run may stop just after the start of a vector.
  if (loop.is_limited())
    return {position, static_cast<int>(std::min<int64_t>(loop.extent, native * std::min(registers, 2)))};
  if (loop.extent <= native * registers) return {position, static_cast<int>(loop.extent)};
  if (body.accumulators == 0) registers = std::min(registers, point_count(kernel.nests[0]) >= 4096 ? 2 : 1);
  if (nest == 0 && body.accumulators == 0 && is_long_chain(kernel, loop.axis, body))
    registers = std::min(4, kMaxLanes / native);
  const auto overlaps_much = [&](int lanes) {
    return ceil_div(loop.extent, lanes) * lanes > 1.1 * loop.extent;
  };
  while (registers > 1 && overlaps_much(native * registers)) registers /= 2;
  return {position, native * registers};
}

/// The outermost loop with ample trips, else the longest. Every task runs all that is outside its loop,
/// so no fold may be there.
int choose_task_loop(const Kernel& kernel, const CpuSchedule& schedule) {
  const Nest& nest = kernel.nests[0];
  AxisSet folded = 0;
  for (size_t i = 1; i < kernel.nests.size(); ++i) folded |= axes_of(kernel.nests[i]);
  int best = -1;
  int64_t best_trips = 1;
  AxisSet inside = axes_of(nest);
  int64_t points = point_count(nest);
  for (int i = 0; i < nest.size(); inside &= ~axis_bit(nest[i++].axis)) {
    if (best_trips >= (points >= kPointsWorthSplitting ? kPlentifulTasks : kAmpleTasks)) break;
    points /= nest[i].extent;
    for (size_t fold = 0; best >= 0 && fold < kernel.folds().size(); ++fold) {
      if ((kernel.dependence(kernel.results_of(fold)[0]).axes & (inside | folded)) == 0) return best;
    }
    const int64_t trips =
        ceil_div(nest[i].extent, schedule.vectors[0].loop == i ? schedule.vectors[0].lanes : 1);
    if (!nest[i].may_split && points < kLeastSharedWindow) break;
    if (!nest[i].may_split || trips <= best_trips) continue;
    best = i;
    best_trips = trips;
  }
  return best;
}

/// Any one limited loop may turn out short, so the threads share all the outer loops around a long row.
void choose_limited_tasks(const Kernel& kernel, CpuSchedule& schedule) {
  const Nest& nest = kernel.nests[0];
  AxisSet inside = axes_of(nest);
  int64_t points = point_count(nest);
  int64_t folded_points = 1;
  for (size_t i = 1; i < kernel.nests.size(); ++i) {
    inside |= axes_of(kernel.nests[i]);
    folded_points = std::max(folded_points, point_count(kernel.nests[i]));
  }
  int last = -1;
  for (int i = 0; i < nest.size() && nest[i].may_split; inside &= ~axis_bit(nest[i++].axis)) {
    points /= nest[i].extent;
    const auto is_outside = [&](int64_t fold) {
      return (kernel.dependence(kernel.results_of(fold)[0]).axes & inside) == 0;
    };
    if (i > 0 && (points * folded_points < kLongRow ||
                  std::ranges::any_of(sequence(0, std::ssize(kernel.folds())), is_outside)))
      break;
    last = i;
  }
  schedule.task_loop = last >= 0 ? last : choose_task_loop(kernel, schedule);
  schedule.further_task_loops = std::max(last, 0);
}

Scheduled build(const Kernel& kernel, CpuSchedule schedule) {
  Routine routine = widen(kernel, schedule);
  const Estimate cost = estimate(routine, kernel.dag.target());
  return {std::move(schedule), std::move(routine), cost};
}

/// Starts with vectors along the last loop of each nest, and changes one thing at a time.
class Search {
 public:
  Search(const Kernel& kernel, bool is_hot, CpuSchedule scalar)
      : kernel_(kernel), is_hot_(is_hot), first_(std::move(scalar)) {
    for (size_t nest = 0; nest < kernel.nests.size(); ++nest) {
      for (int i = kernel.nests[nest].size(); i-- > 0 && first_.vectors[nest].loop < 0;) {
        if (kernel.nests[nest][i].may_vectorise) first_.vectors[nest] = choose_lanes(kernel, nest, i);
      }
    }
    best_ = build(kernel, first_);
  }

  Scheduled run() {
    const bool is_plain = kernel_.folds().empty() && !best_.routine.has_gathers() &&
                          (kernel_.nests[0].size() <= 1 || first_.vectors[0].lanes >= 8);
    if (!is_plain && (is_hot_ || best_.estimate.work > 2000)) {
      for (size_t nest = 0; nest < kernel_.nests.size(); ++nest) try_other_loops(nest);
      try_folds_lane_by_lane();
    }
    try_fewer_shuffles();
    for (size_t nest = 1; nest < kernel_.nests.size() && (is_hot_ || best_.estimate.work > kTaskWork); ++nest)
      try_accumulators(nest);
    return std::move(best_);
  }

 private:
  void consider(CpuSchedule other) {
    Scheduled built = build(kernel_, std::move(other));
    if (is_better(built.estimate, best_.estimate, is_hot_)) best_ = std::move(built);
  }

  void try_other_loops(int nest) {
    const auto consider_vector = [&](CpuSchedule::Vector vector) {
      if (vector.loop == first_.vectors[nest].loop) return;
      CpuSchedule other = best_.schedule;
      other.vectors[nest] = vector;
      consider(std::move(other));
    };
    consider_vector({});
    const int count = kernel_.nests[nest].size();
    for (int i = count; i-- > std::max(count - kMaxCandidates, 0);) {
      if (kernel_.nests[nest][i].may_vectorise) consider_vector(choose_lanes(kernel_, nest, i));
    }
  }

  /// Folds that want vectors of their own need not leave the work around them without any.
  void try_folds_lane_by_lane() {
    if (kernel_.nests.size() == 1 || first_.vectors[0].loop < 0) return;
    if (best_.schedule.vectors[0].loop >= 0 && !best_.routine.has_gathers()) return;
    CpuSchedule other = first_;
    other.folds_lane_by_lane = true;
    consider(std::move(other));
  }

  /// LLVM's time grows faster than the number of shuffles, and a transposition has parallel work enough.
  void try_fewer_shuffles() {
    while (best_.schedule.vectors[0].lanes % 16 == 0 &&
           std::ranges::count(best_.routine.code, Instruction::Shuffle, &Instruction::kind) >=
               kManyShuffles) {
      CpuSchedule other = best_.schedule;
      other.vectors[0].lanes /= 2;
      Scheduled built = build(kernel_, std::move(other));
      if (built.estimate.work > 1.1 * best_.estimate.work) return;
      best_ = std::move(built);
    }
  }

  /// A serial fold waits for its accumulator, unless it has several.
  void try_accumulators(int nest) {
    const Nest& loops = kernel_.nests[nest];
    if (loops.size() > 1 || loops[0].is_limited() || loops[0].extent < 16 || loops[0].extent % 2 != 0) return;
    CpuSchedule other = best_.schedule;
    other.vectors[nest].accumulators = loops[0].extent % 4 == 0 ? 4 : 2;
    consider(std::move(other));
  }

  const Kernel& kernel_;
  const bool is_hot_;
  CpuSchedule first_;
  Scheduled best_;
};

}  // namespace

bool is_better(const Estimate& candidate, const Estimate& incumbent, bool is_hot) {
  // Code costs compile time, and in a loop a share of the instruction cache.
  const double size_cost = is_hot ? 0.25 : 30;
  const auto cost = [&](const Estimate& estimate, double discount) {
    // However long a kernel runs, a few per cent of that are not worth a body of thousands of instructions.
    return discount * estimate.work * (1 + (is_hot ? 0 : estimate.size / 1500)) + size_cost * estimate.size;
  };
  return cost(candidate, 1) < cost(incumbent, 0.92);
}

Scheduled schedule_for_cpu(const Kernel& kernel, bool is_hot, const Options& options) {
  CpuSchedule first{.vectors = std::vector<CpuSchedule::Vector>(kernel.nests.size()),
                    .kept_rows = find_kept_rows(kernel),
                    .unroll_size = is_hot ? 64.0 : 0.0};
  Scheduled best = options.enabled(Optimisation::Vectorise) ? Search(kernel, is_hot, std::move(first)).run()
                                                            : build(kernel, std::move(first));
  if (best.estimate.work < 2 * kTaskWork || !options.enabled(Optimisation::Threads)) return best;
  if (std::ranges::any_of(kernel.nests[0], &Loop::is_limited)) {
    choose_limited_tasks(kernel, best.schedule);
  } else {
    best.schedule.task_loop = choose_task_loop(kernel, best.schedule);
  }
  best.schedule.unroll_size = 32;
  return build(kernel, std::move(best.schedule));
}

Scheduled schedule_by_rows(const Kernel& kernel, std::vector<NodeId> fetched) {
  const int last = static_cast<int>(kernel.nests[0].size()) - 1;
  return build(kernel, {.vectors = {choose_lanes(kernel, 0, last)},
                        .task_loop = last - 1,
                        .further_task_loops = last - 1,
                        .unroll_size = 64,
                        .fetched = std::move(fetched),
                        .fetch_distance = kFetchedRows,
                        .overwrites_input = true});
}

}  // namespace ferrule::kernel
