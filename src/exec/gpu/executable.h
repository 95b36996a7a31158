// A program compiled for a GPU, with the parts of it that run on the processor.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "exec/executable.h"
#include "exec/launch.h"
#include "plan/gpu_plan.h"
#include "runtime/gpu/gpu.h"

namespace ferrule::exec {

struct GpuCode {
  std::string name;
  plan::GpuPlan plan;
  /// For each of the plan's kernels: the module that holds it, and its name there.
  std::vector<std::pair<std::shared_ptr<const std::string>, std::string>> ptx;
  /// What calls of OnCpuSpec name.
  std::vector<std::shared_ptr<const Executable>> parts;
};

class SizedCall;

/// Several threads may run it at once.
class GpuExecutable {
 public:
  GpuExecutable(GpuCode code, std::shared_ptr<runtime::gpu::Gpu> gpu);
  ~GpuExecutable();

  runtime::gpu::Gpu& gpu() const { return *gpu_; }
  const plan::GpuPlan& plan() const { return plan_; }
  bool calls_host() const { return calls_host_; }

  /// The temporary memory of one run. Throws ResourceExhausted.
  std::shared_ptr<runtime::Storage> make_arena() const { return gpu_->allocate(plan_.plan.arena_bytes); }
  /// `buffers` holds the device addresses of the arguments and then of the results, each on 16 bytes; a
  /// result that takes over an argument has that argument's address. It returns once the last work is on the
  /// stream, and waits for the GPU only where the host must choose a path, run a part or tell a library the
  /// run-time sizes.
  void run(std::span<void* const> buffers, const runtime::Storage& arena,
           runtime::HostChannels* host = nullptr) const;

  /// Puts the work on the stream from this thread. The stream already holds the work that defines the
  /// arguments, so this waits only where the host must choose a path or run a part; failures up to then are
  /// thrown. Bad arguments and a lack of memory are found before any argument is donated.
  Launch launch(const Program& program, std::span<runtime::Buffer* const> arguments,
                const LaunchOptions& options) const;

 private:
  class Execution;
  struct Stretch;
  using Stretches = std::vector<Stretch>;

  Stretches divide(const plan::Steps& steps) const;

  std::shared_ptr<runtime::gpu::Gpu> gpu_;
  std::string name_;
  plan::GpuPlan plan_;
  std::vector<std::unique_ptr<runtime::LibraryCall>> kernels_;
  /// For each of the plan's calls, one of these two is not null.
  std::vector<std::unique_ptr<SizedCall>> library_calls_;
  std::vector<std::shared_ptr<const Executable>> fallbacks_;
  std::vector<std::shared_ptr<runtime::Storage>> constants_;
  bool calls_host_ = false;
  bool calls_with_sizes_ = false;
  Stretches stretches_;
};

}  // namespace ferrule::exec
