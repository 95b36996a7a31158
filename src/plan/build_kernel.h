// Writes out what a fusion group computes, as a kernel with a given layout of loops.
#pragma once

#include <map>

#include "plan/lower.h"

namespace ferrule::plan {

struct LoopLayout {
  /// For each dimension of the domain, how many of its points the body computes at once.
  Dims tile;
  /// Reductions of up to this many elements have no loop.
  int64_t unrolled_reduction = kUnrolledExtent;
  /// A loop of one of these extents becomes two, the inner of the mapped extent.
  std::map<int64_t, int64_t> splits;
  /// For a scatter on a GPU, as in plan/atomic_scatter.h.
  bool is_atomic = false;
  /// If given, the domain counts as [row, block, column in the block], and the blocks are the outermost loop.
  Dims blocks;
};

/// Leaves the kernel unscheduled.
LoweredGroup build_kernel(const LoweringContext& context, const Group& group, const Domain& domain,
                          const LoopLayout& layout);

}  // namespace ferrule::plan
