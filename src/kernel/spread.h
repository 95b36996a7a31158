// Turns a kernel and a GPU schedule into a routine, in which neighbouring threads take neighbouring points.
#pragma once

#include "kernel/kernel.h"
#include "kernel/routine.h"

namespace ferrule::kernel {

struct GpuSchedule {
  /// Each point of these outer loops, a row, goes to one group of threads. The last changes fastest.
  Nest rows;
  /// The other outer loops. A group shares them out, and so the folds that are the same all along the row.
  /// A group of one runs them in order.
  Nest columns;
  /// A power of two up to a warp, or else a whole block. For a scan, a warp at most.
  int group = 1;
  /// Where not empty, the last two of `rows` are cut into tiles, and these loads, which are contiguous along
  /// the first of the two, are turned in shared memory.
  std::vector<NodeId> turned_loads;
};

Routine spread(const Kernel& kernel, const GpuSchedule& schedule);

}  // namespace ferrule::kernel
