#include "compiler/gpu/compile.h"

#include "base/calls/simple.h"
#include "codegen/ptx.h"
#include "codegen/symbols.h"
#include "codegen/targets.h"
#include "compiler/compile.h"
#include "compiler/gpu/placement.h"
#include "ir/text.h"
#include "passes/passes.h"
#include "passes/pipeline.h"
#include "runtime/thread_pool.h"

namespace ferrule::compiler::gpu {
namespace {

/// Modules of about this many instructions are compiled in parallel.
constexpr double kModuleSize = 3000;

double size_of(const plan::Plan& plan, const plan::Steps& steps) {
  double size = 20;
  for (const plan::Step& step : steps) {
    if (step.kind == plan::Step::Launch) size += plan.kernels[step.index].estimate.size;
    for (const plan::Steps& body : step.bodies) size += size_of(plan, body);
  }
  return size;
}

void write_ptx(exec::GpuCode& code, Dump& dump) {
  std::vector<std::vector<int>> modules;
  double size = kModuleSize;
  for (int i = 0; i < code.plan.kernels.size(); ++i) {
    if (size >= kModuleSize) {
      modules.emplace_back();
      size = 0;
    }
    modules.back().push_back(i);
    size += size_of(code.plan.plan, code.plan.kernels[i].steps);
  }
  std::vector<std::shared_ptr<const std::string>> texts(modules.size());
  runtime::parallel_for(std::ssize(modules), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      texts[i] = std::make_shared<std::string>(codegen::emit_ptx(code.plan, modules[i]));
  });
  for (size_t i = 0; i < modules.size(); ++i) {
    dump.stage("ptx", [&] { return *texts[i]; });
    for (const int index : modules[i]) code.ptx.emplace_back(texts[i], codegen::kernel_symbol(index));
  }
}

/// Only those that the plan still calls.
void compile_parts(exec::GpuCode& code, std::vector<ir::Region> parts, const Options& options) {
  code.parts.resize(parts.size());
  for (const CallSpec& spec : code.plan.plan.calls) {
    if (spec.target != OnCpuSpec::kTarget) continue;
    const int64_t index = OnCpuSpec::read(spec).part;
    // Unrolling a loop repeats its calls.
    if (code.parts.at(index)) continue;
    ir::Module part{.name = cat(code.name, "_on_cpu", index),
                    .functions = {{"main", std::move(parts[index])}}};
    code.parts[index] = load(compile(std::move(part), options), options);
  }
}

}  // namespace

OnGpu compile_for(std::shared_ptr<runtime::gpu::Gpu> gpu, const ir::Module& module, const Options& given,
                  const partition::PartitionOptions& placement) {
  const Options options = options_for(module, given);
  const Target target = codegen::gpu_target(gpu->capability(), options);
  Dump dump(options, module.name);
  dump.stage("input", [&] { return ir::print(module); });
  ir::Region main = passes::remove_dead_code(passes::inline_calls(module));
  if (options.enabled(Optimisation::UnrollAxes))
    main = passes::run_pass("unroll-small-lu", std::move(main), target, options, dump);
  Placed placed = place(main, module.name, placement);
  dump.stage("placement", [&] { return to_string(placed.report); });

  main = passes::lower(std::move(placed.main), target, options, dump);
  if (passes::has_sizes(main))
    main = passes::run_pass("shorten-loops", std::move(main), target, options, dump);
  plan::Plan plan = plan::make_plan(std::move(main), module.donations, target, options);
  dump.stage("plan", [&] { return to_string(plan); });
  exec::GpuCode code{module.name, plan::plan_for_gpu(std::move(plan), options)};
  dump.stage("gpu-plan", [&] { return to_string(code.plan); });
  compile_parts(code, std::move(placed.fallbacks), options);
  write_ptx(code, dump);
  return {std::make_unique<exec::GpuExecutable>(std::move(code), std::move(gpu)), std::move(placed.report)};
}

}  // namespace ferrule::compiler::gpu
