// Decides what of a program the GPU runs, with the partitioner that serves PyTorch. The processor runs the
// rest.
#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"
#include "partition/options.h"

namespace ferrule::compiler::gpu {

struct Placed {
  ir::Region main;
  /// The parts that `main` names in calls of OnCpuSpec.
  std::vector<ir::Region> fallbacks;
  partition::Report report;
};

/// Takes a region without calls. Arrays are on the GPU already, so by default a run of any length stays
/// there. A dry run reports as usual, and then leaves the whole program to the processor. Throws
/// InvalidArgument on an unknown name in the options, and FailedPrecondition where they require full
/// compilation in vain.
Placed place(const ir::Region& main, const std::string& name, const partition::PartitionOptions& options);

}  // namespace ferrule::compiler::gpu
