// Chooses vectors, unrolling and the split among threads, from a few candidates by estimated run time.
#pragma once

#include "base/options.h"
#include "kernel/widen.h"

namespace ferrule::kernel {

struct Scheduled {
  CpuSchedule schedule;
  Routine routine;
  Estimate estimate;
};

/// Less work than this is not worth handing to another thread.
inline constexpr double kTaskWork = 20'000;

/// Whether a routine is enough of a gain on another to take its place.
bool is_better(const Estimate& candidate, const Estimate& incumbent, bool is_hot);

/// `is_hot` says that the kernel runs inside a loop of the program. Nothing here depends on the number
/// of threads, and so no result does.
Scheduled schedule_for_cpu(const Kernel& kernel, bool is_hot, const Options& options);

/// For a kernel without folds: vectors along its last loop, and a task for each trip of all those around
/// that. The `fetched` loads are prefetched some rows ahead.
Scheduled schedule_by_rows(const Kernel& kernel, std::vector<NodeId> fetched);

}  // namespace ferrule::kernel
