// From a module to kernels on a GPU.
#include <algorithm>

#include "codegen/ptx.h"
#include "codegen/symbols.h"
#include "compiler/gpu/stretch.h"
#include "ir/text.h"
#include "passes/passes.h"
#include "passes/pipeline.h"
#include "plan/simulate.h"
#include "runtime/thread_pool.h"

namespace ferrule::compiler::gpu {
namespace {

/// Modules of about this many instructions are compiled in parallel.
constexpr double kModuleSize = 3000;
constexpr size_t kLeastRecordedSteps = 3;

double size_of(const plan::Plan& plan, const plan::Steps& steps) {
  double size = 20;
  for (const plan::Step& step : steps) {
    if (step.kind == plan::Step::Launch) size += plan.kernels[step.index].estimate.size;
    for (const plan::Steps& body : step.bodies) size += size_of(plan, body);
  }
  return size;
}

}  // namespace

Executable::Executable(ir::Module module, std::shared_ptr<runtime::gpu::Gpu> gpu, const Options& options,
                       const partition::PartitionOptions& placement)
    : gpu_(std::move(gpu)), name_(module.name) {
  Dump dump(options, name_);
  dump.stage("input", [&] { return ir::print(module); });
  ir::Region main = passes::remove_dead_code(passes::inline_calls(module));
  if (options.enabled(Optimisation::UnrollAxes)) main = passes::unroll_small_lu(std::move(main));
  Placed placed = place(main, name_, placement);
  report_ = std::move(placed.report);
  dump.stage("placement", [&] { return to_string(report_); });

  main = passes::lower_for_gpu(std::move(placed.main), options, dump);
  plan::Plan plan = plan::make_plan(std::move(main), module.donations, codegen::kGpuTarget, options);
  dump.stage("plan", [&] { return to_string(plan); });
  plan_ = plan::plan_for_gpu(std::move(plan), options);
  dump.stage("gpu-plan", [&] { return to_string(plan_); });

  // Unrolling a loop repeats its calls.
  std::vector<std::shared_ptr<const compiler::Executable>> compiled(placed.fallbacks.size());
  for (const CallSpec& spec : plan_.plan.calls) {
    const bool falls_back = spec.target == kFallbackTarget;
    library_calls_.push_back(falls_back ? nullptr : gpu_->make_library_call(spec));
    fallbacks_.emplace_back();
    if (!falls_back) continue;
    const int64_t index = spec.config.integer("index");
    if (!compiled[index]) {
      ir::Module part{.name = cat(name_, "_on_cpu", index),
                      .functions = {{"main", std::move(placed.fallbacks[index])}}};
      compiled[index] = std::make_shared<compiler::Executable>(compile(std::move(part), options), options);
    }
    fallbacks_.back() = compiled[index];
    calls_host_ |= compiled[index]->calls_host();
  }
  load_kernels(dump);
  load_constants();
  stretches_ = divide(plan_.plan.steps);
}

Executable::~Executable() = default;

void Executable::load_kernels(Dump& dump) {
  std::vector<std::vector<int>> modules;
  double size = kModuleSize;
  for (int i = 0; i < plan_.kernels.size(); ++i) {
    if (size >= kModuleSize) {
      modules.emplace_back();
      size = 0;
    }
    modules.back().push_back(i);
    size += size_of(plan_.plan, plan_.kernels[i].steps);
  }
  std::vector<std::shared_ptr<const std::string>> texts(modules.size());
  runtime::parallel_for(std::ssize(modules), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      texts[i] = std::make_shared<std::string>(codegen::emit_ptx(plan_, modules[i], gpu_->capability()));
  });
  for (size_t i = 0; i < modules.size(); ++i) {
    dump.stage("ptx", [&] { return *texts[i]; });
    for (const int index : modules[i]) {
      const plan::DeviceKernel& kernel = plan_.kernels[index];
      const auto simulate = [this, index](std::span<void* const> parameters, bool backwards) {
        plan::simulate(plan_, index, parameters, backwards);
      };
      kernels_.push_back(gpu_->make_kernel({texts[i], codegen::kernel_symbol(index), kernel.parameter_count,
                                            kernel.blocks, kernel.threads, simulate}));
    }
  }
}

void Executable::load_constants() {
  for (const Tensor& constant : std::exchange(plan_.plan.constants, {})) {
    const int64_t bytes = constant.type().bytes();
    gpu_->upload(constants_.emplace_back(gpu_->allocate(bytes))->data(), constant.data(), bytes);
  }
}

Executable::Stretches Executable::divide(const plan::Steps& steps) const {
  const auto needs_host = [&](const plan::Step& step) {
    return !step.bodies.empty() || (step.kind == plan::Step::Call && fallbacks_[step.index]);
  };
  Stretches stretches;
  for (auto begin = steps.begin(); begin != steps.end();) {
    const auto end = needs_host(*begin) ? begin + 1 : std::find_if(begin, steps.end(), needs_host);
    Stretch& stretch = stretches.emplace_back(Stretch{{begin, end}});
    for (const plan::Steps& body : begin->bodies) stretch.bodies.push_back(divide(body));
    if (stretch.steps.size() >= kLeastRecordedSteps)
      stretch.recordings = std::make_unique<Stretch::Recordings>();
    begin = end;
  }
  return stretches;
}

}  // namespace ferrule::compiler::gpu
