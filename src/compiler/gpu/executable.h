// A program compiled for a GPU, with the parts of it that run on the processor.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "compiler/executable.h"
#include "compiler/gpu/placement.h"
#include "plan/gpu_plan.h"
#include "runtime/gpu/gpu.h"

namespace ferrule::compiler::gpu {

/// Several threads may run it at once.
class Executable {
 public:
  /// Takes a verified module for one device. It needs a large stack.
  Executable(ir::Module module, std::shared_ptr<runtime::gpu::Gpu> gpu, const Options& options,
             const partition::PartitionOptions& placement = {});
  ~Executable();

  runtime::gpu::Gpu& gpu() const { return *gpu_; }
  const plan::GpuPlan& plan() const { return plan_; }
  const partition::Report& report() const { return report_; }
  bool calls_host() const { return calls_host_; }

  /// The temporary memory of one run. Throws ResourceExhausted.
  std::shared_ptr<runtime::Storage> make_arena() const { return gpu_->allocate(plan_.plan.arena_bytes); }
  /// `buffers` holds the device addresses of the arguments and then of the results, each on 16 bytes; a
  /// result that takes over an argument has that argument's address. It returns once the last work is on the
  /// stream, and waits for the GPU only where the host must choose a path or run a part.
  void run(std::span<void* const> buffers, const runtime::Storage& arena,
           runtime::HostChannels* host = nullptr) const;

 private:
  class Execution;
  struct Stretch;
  using Stretches = std::vector<Stretch>;

  void load_kernels(Dump& dump);
  void load_constants();
  Stretches divide(const plan::Steps& steps) const;

  std::shared_ptr<runtime::gpu::Gpu> gpu_;
  std::string name_;
  plan::GpuPlan plan_;
  partition::Report report_;
  std::vector<std::unique_ptr<runtime::LibraryCall>> kernels_;
  /// For each of the plan's calls, one of these two is not null.
  std::vector<std::unique_ptr<runtime::LibraryCall>> library_calls_;
  std::vector<std::shared_ptr<const compiler::Executable>> fallbacks_;
  std::vector<std::shared_ptr<runtime::Storage>> constants_;
  bool calls_host_ = false;
  Stretches stretches_;
};

}  // namespace ferrule::compiler::gpu
