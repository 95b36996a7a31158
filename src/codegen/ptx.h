// Writes GPU kernels as PTX. This header needs no LLVM.
#pragma once

#include <span>
#include <string>

#include "plan/gpu_plan.h"

namespace ferrule::codegen {

/// One module with these of the plan's kernels, each under its `kernel_symbol` and with a pointer for each
/// parameter.
std::string emit_ptx(const plan::GpuPlan& plan, std::span<const int> kernels);

}  // namespace ferrule::codegen
