// Turns a kernel and a CPU schedule into a routine.
#pragma once

#include "kernel/kept_rows.h"
#include "kernel/kernel.h"
#include "kernel/routine.h"

namespace ferrule::kernel {

struct CpuSchedule {
  /// Which loop of a nest runs in vectors. A nest inside a vectorised loop ignores its own choice.
  struct Vector {
    int loop = -1;
    /// At most the loop's extent. Where it does not divide the extent, the last vector overlaps the one
    /// before it, so no access needs a mask to stay in bounds and there is no second copy of the body.
    int lanes = 1;
    /// For a fold of one loop that is not vectorised itself: a power of two that divides its extent.
    int accumulators = 1;
  };

  /// One for each nest of the kernel.
  std::vector<Vector> vectors;
  /// Makes a fold directly inside a vectorised loop run once for each lane, and follow its own choice.
  bool folds_lane_by_lane = false;
  /// Those that would differ between the lanes of another loop are ignored.
  std::vector<KeptRow> kept_rows;
  /// The outer loop that is split among threads, or -1.
  int task_loop = -1;
  /// How many loops around that are split with it, as if they were one.
  int further_task_loops = 0;
  /// Loops of up to this many instructions in all are unrolled.
  double unroll_size = 0;
  /// Loads that are fetched so many trips ahead along the task loop.
  std::vector<NodeId> fetched;
  int64_t fetch_distance = 0;
  /// Set where an output shares memory with an input, so that no element may be computed twice.
  bool overwrites_input = false;
};

Routine widen(const Kernel& kernel, const CpuSchedule& schedule);

}  // namespace ferrule::kernel
