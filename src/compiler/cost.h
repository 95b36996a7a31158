// A rough count of a program's work, for the host's cost analysis. No decision depends on it.
#pragma once

#include "ir/graph.h"

namespace ferrule::compiler {

struct Cost {
  double flops = 0;
  double transcendentals = 0;
  /// The operands and results of every op, as if none were fused.
  double bytes_accessed = 0;
};

/// Counts as XLA does: a loop's body once, the dearest branch, and no arithmetic for a custom call.
Cost estimate_cost(const ir::Module& module);

}  // namespace ferrule::compiler
