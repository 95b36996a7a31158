// Turns a fusion group into a scheduled kernel.
#pragma once

#include <memory>

#include "base/options.h"
#include "kernel/cpu_schedule.h"
#include "plan/group.h"

namespace ferrule::plan {

/// Stands among a kernel's arrays for the program's sizes, which any region may read.
inline constexpr ir::Value kSizesArray = -1;

struct LoweredGroup {
  std::unique_ptr<kernel::Kernel> kernel;
  kernel::Scheduled scheduled;
  /// The array behind each of the kernel's buffers: the group's outputs, then what it loads.
  ir::Values arrays;
};

struct LoweringContext {
  const ir::Region& region;
  const Fusion& fusion;
  const ir::Values& storage;
  const Target& target;
  const Options& options;
  /// Whether the region runs inside a loop.
  bool is_hot = false;
};

LoweredGroup lower(const LoweringContext& context, const Group& group);

}  // namespace ferrule::plan
