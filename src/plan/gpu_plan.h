// A plan as a GPU runs it. The host drives the outer steps; a loop whose steps all fit one block of threads
// is a single kernel, and so is a run of tiny steps.
#pragma once

#include <string>
#include <vector>

#include "plan/plan.h"

namespace ferrule::plan {

/// What one launch runs.
struct DeviceKernel {
  /// Where one of the kernel's buffers is.
  struct Slot {
    int64_t bytes = 0;
    /// In device memory, at an offset from one of the launch's addresses; or -1 for a temporary that is not.
    int parameter = -1;
    int64_t offset = 0;
    /// Where not negative, the kernel works on a copy at this offset in shared memory.
    int64_t shared_offset = -1;
    bool is_written = false;
  };

  /// Their buffers count `slots`, a barrier follows each, and loops trade no addresses. Where there is more
  /// than one block, this is one launch, and each block takes the next ceil(trips / blocks) trips of its task
  /// loop.
  Steps steps;
  std::vector<Slot> slots;
  int parameter_count = 0;
  int64_t blocks = 1;
  int threads = kernel::kWarpThreads;
  /// The routines' scratch memory comes first.
  int64_t shared_bytes = 0;
};

struct GpuPlan {
  /// A launch here names one of `kernels`, and its buffers are that one's parameters.
  Plan plan;
  std::vector<DeviceKernel> kernels;
};

/// Takes a plan that was made for a GPU.
GpuPlan plan_for_gpu(Plan plan, const Options& options);

std::string to_string(const GpuPlan& plan);

}  // namespace ferrule::plan
