// A StableHLO program for GPUs, as a host sees it: a signature, a report, and launches on buffers.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "compiler/launch.h"
#include "partition/options.h"
#include "runtime/gpu/gpu.h"

namespace ferrule::compiler::gpu {

class Executable;

/// Several threads may launch it at once.
class Program {
 public:
  /// Compiles for `gpu` now, and for another when it is first launched there. Throws Unimplemented where the
  /// program or `grid` asks for several devices.
  Program(std::string_view stablehlo, const ir::Grid& grid, runtime::gpu::Gpu& gpu, Options options,
          partition::PartitionOptions placement);
  ~Program();

  /// It has the source but no native code, so loading it again means compiling again.
  const Compiled& compiled() const { return compiled_; }
  const partition::Report& report() const { return *report_; }

  /// Puts the work on the stream from this thread. The stream already holds the work that defines the
  /// arguments, so this waits only where the host must choose a path or run a part; failures up to then are
  /// thrown. Bad arguments and a lack of memory are found before any argument is donated.
  Launch launch(runtime::gpu::Gpu& gpu, std::span<runtime::Buffer* const> arguments,
                const LaunchOptions& options) const;

 private:
  const Executable& executable_for(runtime::gpu::Gpu& gpu) const;

  const Options options_;
  const partition::PartitionOptions placement_;
  Compiled compiled_;
  const partition::Report* report_ = nullptr;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<const Executable>> executables_;
};

}  // namespace ferrule::compiler::gpu
