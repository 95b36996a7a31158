// From a module to kernels on one GPU.
#pragma once

#include "exec/gpu/executable.h"
#include "partition/options.h"

namespace ferrule::compiler::gpu {

struct OnGpu {
  std::unique_ptr<const exec::GpuExecutable> executable;
  partition::Report report;
};

/// Takes a verified module for one device. It belongs inside `run_compiler`.
OnGpu compile_for(std::shared_ptr<runtime::gpu::Gpu> gpu, const ir::Module& module, const Options& options,
                  const partition::PartitionOptions& placement = {});

}  // namespace ferrule::compiler::gpu
