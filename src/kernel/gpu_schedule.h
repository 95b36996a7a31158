// Chooses how threads share a kernel, from a few templates by estimated run time.
#pragma once

#include "kernel/spread.h"

namespace ferrule::kernel {

/// `is_hot` says that the kernel runs inside a loop of the program, where a small one may have only one
/// block.
GpuSchedule schedule_for_gpu(const Kernel& kernel, bool is_hot);

}  // namespace ferrule::kernel
