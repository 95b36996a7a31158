// Runs GPU kernels on the processor, thread by thread. It is the reference for what they mean.
#pragma once

#include <span>

#include "plan/gpu_plan.h"

namespace ferrule::plan {

/// Each thread runs alone until it must wait for others, and blocks and threads take their turns in either
/// order, so a missing barrier or a race changes the result of one order at least. Throws Internal on an
/// access outside a buffer.
void simulate(const GpuPlan& plan, int kernel, std::span<void* const> parameters, bool backwards);

}  // namespace ferrule::plan
