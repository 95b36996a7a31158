// Decides what of a program the GPU runs, with the partitioner that serves PyTorch. The processor runs the
// rest.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "partition/report.h"

namespace ferrule::compiler::gpu {

struct PlacementOptions {
  /// Names of ops, as in ir/opcode.h, or targets of custom calls.
  std::vector<std::string> fallback_ops;
  /// The fewest ops that run on the GPU together. Arrays are there already, so by default any number does.
  std::optional<int64_t> min_block_size;
  bool require_full_compilation = false;
};

/// The target of the custom calls that stand for `Placed::fallbacks`, by their setting `index`.
inline constexpr std::string_view kFallbackTarget = "ferrule.on_cpu";

struct Placed {
  ir::Region main;
  std::vector<ir::Region> fallbacks;
  partition::Report report;
};

/// Takes a region without calls. Throws InvalidArgument on an unknown name in the options, and
/// FailedPrecondition where they require full compilation in vain.
Placed place(const ir::Region& main, const std::string& name, const PlacementOptions& options);

}  // namespace ferrule::compiler::gpu
