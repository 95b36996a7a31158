#include "compiler/gpu/for_gpus.h"

#include "codegen/targets.h"
#include "stablehlo/read.h"

namespace ferrule::compiler::gpu {

using runtime::gpu::Gpu;

CompiledForGpus::CompiledForGpus(std::string_view stablehlo, const ir::Grid& grid, Gpu& gpu, Options options,
                                 partition::PartitionOptions placement)
    : options_(std::move(options)), placement_(std::move(placement)) {
  run_compiler([&] {
    const ir::Module module = stablehlo::read(stablehlo, grid);
    if (const int64_t size = ir::grid_of(module.distribution).size(); size > 1) {
      fail(Code::Unimplemented, module.name, " is a program for ", size,
           " devices, but on GPUs Ferrule runs each program on one");
    }
    compiled_ = describe(module);
    OnGpu made = compile_for(gpu.shared_from_this(), module, options_, placement_);
    report_ = std::move(made.report);
    const exec::GpuExecutable& first = *executables_.emplace_back(std::move(made.executable));
    compiled_.source = stablehlo;
    compiled_.code.target = codegen::instruction_set(codegen::host_target(options_));
    compiled_.code.arena_bytes = first.plan().plan.arena_bytes;
    compiled_.code.result_aliases = first.plan().plan.result_aliases;
    compiled_.code.result_aliases.resize(compiled_.results.size(), -1);
    mark_donated(compiled_, module.donations);
  });
}

const exec::GpuExecutable& CompiledForGpus::executable_for(Gpu& gpu) const {
  const std::lock_guard lock(mutex_);
  for (const auto& executable : executables_) {
    if (&executable->gpu() == &gpu) return *executable;
  }
  run_compiler([&] {
    executables_.push_back(
        compile_for(gpu.shared_from_this(), stablehlo::read(compiled_.source), options_, placement_)
            .executable);
  });
  return *executables_.back();
}

}  // namespace ferrule::compiler::gpu
