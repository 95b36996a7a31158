// Writes GPU kernels as PTX. This header needs no LLVM.
#pragma once

#include <span>
#include <string>

#include "plan/gpu_plan.h"

namespace ferrule::codegen {

inline constexpr kernel::Target kGpuTarget{.has_fma = true, .converts_half = true, .is_gpu = true};

/// One module with these of the plan's kernels, each under its `kernel_symbol` and with a pointer for each
/// parameter. `capability` is the GPU's, as in 90 for 9.0. Throws Unimplemented where that is below 7.0.
std::string emit_ptx(const plan::GpuPlan& plan, std::span<const int> kernels, int capability);

}  // namespace ferrule::codegen
