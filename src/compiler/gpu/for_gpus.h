// A StableHLO program for GPUs, as a host sees it: a signature, a report, and an executable for each GPU.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "compiler/compile.h"
#include "compiler/gpu/compile.h"

namespace ferrule::compiler::gpu {

/// Several threads may use it at once.
class CompiledForGpus {
 public:
  /// Compiles for `gpu` now. Throws Unimplemented where the program or `grid` asks for several devices.
  CompiledForGpus(std::string_view stablehlo, const ir::Grid& grid, runtime::gpu::Gpu& gpu, Options options,
                  partition::PartitionOptions placement);

  /// It has the source but no native code, so loading it again means compiling again.
  const Compiled& compiled() const { return compiled_; }
  const partition::Report& report() const { return report_; }
  /// Compiles for a GPU that it has not met before.
  const exec::GpuExecutable& executable_for(runtime::gpu::Gpu& gpu) const;

 private:
  const Options options_;
  const partition::PartitionOptions placement_;
  Compiled compiled_;
  partition::Report report_;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<const exec::GpuExecutable>> executables_;
};

}  // namespace ferrule::compiler::gpu
