#include "kernel/gpu_schedule.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

namespace ferrule::kernel {
namespace {

/// The threads that a large GPU advances at full speed.
constexpr double kMachineThreads = 32768;
/// Times count additions. An access costs this much for each 32-byte sector that eight threads touch.
constexpr double kAccessTime = 4;
constexpr double kExchangeTime = 12;
constexpr double kBarrierTime = 40;
/// A kernel of up to this much work in all is likely to share one block with the rest of its loop.
constexpr double kSmallWork = 1 << 20;
constexpr int64_t kLeastTiledExtent = 16;
constexpr size_t kMostTurnedLoads = 4;

/// The distance between the elements of neighbouring points along an axis. It is large where that is uneven.
int64_t stride_along(const Kernel& kernel, const Index& offset, int axis) {
  for (const Term& term : offset.terms) {
    const Atom& atom = kernel.indexer.atom(term.atom);
    if (atom.kind == Atom::Opaque && (atom.axes & axis_bit(axis)) != 0) return kWarpThreads;
  }
  return std::abs(offset.scale_of(kernel.indexer.axis_atom(axis)));
}

/// How long one thread takes.
double thread_time(const Kernel& kernel, const GpuSchedule& schedule) {
  const int group = schedule.group;
  double time = 0;
  const auto add = [&](AxisSet axes, double cost, const Access* access) {
    // The outermost loop inside the row is the one that a group shares out.
    const Nest* shared = group == 1 ? &schedule.rows : nullptr;
    double trips = 1;
    for (size_t i = 0; i < kernel.nests.size(); ++i) {
      const Nest& nest = i == 0 ? schedule.columns : kernel.nests[i];
      if ((axes & axes_of(nest)) == 0) continue;
      trips *= shared ? point_count(nest) : ceil_div(point_count(nest), group);
      if (!shared) shared = &nest;
    }
    if (access) {
      const int64_t stride =
          shared && !shared->empty() ? stride_along(kernel, access->offset, shared->back().axis) : 0;
      // A small group leaves most of each sector unused, unless its rows adjoin.
      const bool is_narrow = group > 1 && group < 8 && shared && point_count(*shared) > group;
      cost += kAccessTime * std::clamp<int64_t>(is_narrow ? stride * 8 / group : stride, 1, 8);
    }
    time += trips * cost;
  };
  for (NodeId id = 0; id < kernel.dag.size(); ++id) {
    const Node& node = kernel.dag[id];
    add(kernel.dependence(id).axes, info(node.op).cost,
        node.op == Op::Load ? &kernel.access_of(id) : nullptr);
    if (node.op != Op::Fold) continue;
    const Fold& fold = kernel.folds()[kernel.fold_of(id)];
    const AxisSet axes = kernel.dependence(id).axes;
    if (fold.nest != Fold::kScan) add(axes | axes_of(kernel.nests[fold.nest]), 2, nullptr);
    if (group == 1) continue;
    const double sharing = kExchangeTime * (std::log2(std::min(group, kWarpThreads)) + 1) +
                           (group > kWarpThreads ? 2 * kBarrierTime : 0);
    add(fold.nest == Fold::kScan ? axes : 0, sharing, nullptr);
  }
  for (const Store& store : kernel.stores) add(axes_of(kernel.nests[0]), 0, &store.access);
  return time;
}

/// For a kernel without folds, whose stores are contiguous along the last loop while some loads are along
/// another.
void choose_tiles(const Kernel& kernel, GpuSchedule& schedule) {
  Nest& rows = schedule.rows;
  if (rows.size() < 2 || rows.back().extent < kLeastTiledExtent) return;
  for (auto across = rows.begin(); across + 1 != rows.end(); ++across) {
    for (NodeId id = 0; id < kernel.dag.size() && schedule.turned_loads.size() < kMostTurnedLoads; ++id) {
      if (kernel.dag[id].op != Op::Load || kernel.buffers[kernel.access_of(id).buffer].is_output) continue;
      const Index& offset = kernel.access_of(id).offset;
      if (across->extent >= kLeastTiledExtent && stride_along(kernel, offset, across->axis) == 1 &&
          stride_along(kernel, offset, rows.back().axis) >= kLeastTiledExtent) {
        schedule.turned_loads.push_back(id);
      }
    }
    if (schedule.turned_loads.empty()) continue;
    std::rotate(across, across + 1, rows.end() - 1);
    return;
  }
}

}  // namespace

GpuSchedule schedule_for_gpu(const Kernel& kernel, bool is_hot) {
  GpuSchedule best;
  for (const Loop& loop : kernel.nests[0]) (loop.may_split ? best.rows : best.columns).push_back(loop);
  if (kernel.folds().empty()) {
    if (best.columns.empty()) choose_tiles(kernel, best);
    return best;
  }
  const bool scans = std::ranges::count(kernel.folds(), Fold::kScan, &Fold::nest) > 0;
  if (!scans && !best.columns.empty()) return best;

  const GpuSchedule plain = best;
  const double work = thread_time(kernel, plain) * point_count(plain.rows);
  const double machine = is_hot && work <= kSmallWork ? kBlockThreads : kMachineThreads;
  const auto time_of = [&](const GpuSchedule& schedule) {
    return thread_time(kernel, schedule) * std::ceil(point_count(schedule.rows) * schedule.group / machine);
  };
  double best_time = time_of(plain);
  for (GpuSchedule candidate = plain;; candidate.rows.pop_back()) {
    for (const int group : {2, 4, 8, 16, kWarpThreads, kBlockThreads}) {
      candidate.group = group;
      if (scans && group > kWarpThreads) break;
      if (const double time = time_of(candidate); time < best_time) {
        best_time = time;
        best = candidate;
      }
    }
    if (scans || candidate.rows.empty()) return best;
    candidate.columns.insert(candidate.columns.begin(), candidate.rows.back());
  }
}

}  // namespace ferrule::kernel
