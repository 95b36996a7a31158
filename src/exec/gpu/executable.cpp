// Loads a program onto a GPU, and launches it on buffers.
#include <algorithm>

#include "base/calls/simple.h"
#include "exec/arguments.h"
#include "exec/gpu/sized_call.h"
#include "exec/gpu/stretch.h"
#include "plan/simulate.h"
#include "runtime/float_mode.h"

namespace ferrule::exec {
namespace {

constexpr size_t kLeastRecordedSteps = 3;

}  // namespace

GpuExecutable::GpuExecutable(GpuCode code, std::shared_ptr<runtime::gpu::Gpu> gpu)
    : gpu_(std::move(gpu)), name_(std::move(code.name)), plan_(std::move(code.plan)) {
  for (const CallSpec& spec : plan_.plan.calls) {
    const bool falls_back = spec.target == OnCpuSpec::kTarget;
    library_calls_.push_back(falls_back ? nullptr : std::make_unique<SizedCall>(*gpu_, spec));
    calls_with_sizes_ |= !falls_back && library_calls_.back()->has_sizes();
    fallbacks_.push_back(falls_back ? code.parts.at(OnCpuSpec::read(spec).part) : nullptr);
    calls_host_ |= falls_back && fallbacks_.back()->calls_host();
  }
  for (int index = 0; index < plan_.kernels.size(); ++index) {
    const plan::DeviceKernel& kernel = plan_.kernels[index];
    const auto simulate = [this, index](std::span<void* const> parameters, bool backwards) {
      const runtime::ScopedFloatMode mode(runtime::program_float_mode(plan_.plan.target.keeps_denormals));
      plan::simulate(plan_, index, parameters, backwards);
    };
    const auto& [text, symbol] = code.ptx[index];
    kernels_.push_back(
        gpu_->make_kernel({text, symbol, kernel.parameter_count, kernel.blocks, kernel.threads, simulate}));
  }
  for (const Tensor& constant : std::exchange(plan_.plan.constants, {})) {
    const int64_t bytes = constant.type().bytes();
    gpu_->upload(constants_.emplace_back(gpu_->allocate(bytes))->data(), constant.data(), bytes);
  }
  stretches_ = divide(plan_.plan.steps);
}

GpuExecutable::~GpuExecutable() = default;

GpuExecutable::Stretches GpuExecutable::divide(const plan::Steps& steps) const {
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

Launch GpuExecutable::launch(const Program& program, std::span<runtime::Buffer* const> arguments,
                             const LaunchOptions& options) const {
  runtime::gpu::Gpu& gpu = *gpu_;
  const std::vector<bool> donated = check_arguments(program, arguments, options.non_donatable);
  const std::shared_ptr<runtime::Storage> arena = make_arena();

  // Once this work is on the stream, later work may overwrite what it reads.
  const auto enqueued = std::make_shared<runtime::Event>();
  Launch launched{.done = std::make_shared<runtime::Event>()};
  const runtime::Outcome failure = runtime::outcome_of([&] {
    // A reader may be the very launch whose callback makes this one, so none is waited for.
    Acquired acquired = acquire(
        program, arguments, donated, enqueued, [&](int64_t bytes) { return gpu.allocate(bytes); },
        IfRead::Copy);
    std::vector<void*> addresses;
    list_addresses(program, acquired.arguments, acquired.results,
                   std::bind_front(&runtime::gpu::Gpu::copy, &gpu), addresses);
    run(addresses, *arena, options.host);
    gpu.signal(launched.done, nullptr);
    launched.results = std::move(acquired.results);
  });
  enqueued->set();
  if (failure) throw Error(*failure);
  return launched;
}

}  // namespace ferrule::exec
