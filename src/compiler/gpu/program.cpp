#include "compiler/gpu/program.h"

#include "compiler/arguments.h"
#include "compiler/gpu/executable.h"
#include "runtime/thread.h"
#include "stablehlo/read.h"

namespace ferrule::compiler::gpu {

using runtime::gpu::Gpu;

Program::Program(std::string_view stablehlo, const ir::Grid& grid, Gpu& gpu, Options options,
                 partition::PartitionOptions placement)
    : options_(std::move(options)), placement_(std::move(placement)) {
  runtime::run_on_large_stack([&] {
    ir::Module module = stablehlo::read(stablehlo, grid);
    if (const int64_t size = ir::grid_of(module.distribution).size(); size > 1) {
      fail(Code::Unimplemented, module.name, " is a program for ", size,
           " devices, but on GPUs Ferrule runs each program on one");
    }
    compiled_ = describe(module);
    const std::vector<ir::Donation> donations = module.donations;
    const Executable& first = *executables_.emplace_back(
        std::make_unique<Executable>(std::move(module), gpu.shared_from_this(), options_, placement_));
    report_ = &first.report();
    compiled_.source = stablehlo;
    compiled_.program.target = codegen::target_name(options_);
    compiled_.program.arena_bytes = first.plan().plan.arena_bytes;
    compiled_.program.result_aliases = first.plan().plan.result_aliases;
    compiled_.program.result_aliases.resize(compiled_.results.size(), -1);
    mark_donated(compiled_, donations);
  });
}

Program::~Program() = default;

const Executable& Program::executable_for(Gpu& gpu) const {
  const std::lock_guard lock(mutex_);
  for (const auto& executable : executables_) {
    if (&executable->gpu() == &gpu) return *executable;
  }
  runtime::run_on_large_stack([&] {
    executables_.push_back(std::make_unique<Executable>(stablehlo::read(compiled_.source),
                                                        gpu.shared_from_this(), options_, placement_));
  });
  return *executables_.back();
}

Launch Program::launch(Gpu& gpu, std::span<runtime::Buffer* const> arguments,
                       const LaunchOptions& options) const {
  const std::vector<bool> donated = check_arguments(compiled_, arguments, options.non_donatable);
  const Executable& executable = executable_for(gpu);
  const std::shared_ptr<runtime::Storage> arena = executable.make_arena();

  // Once this work is on the stream, later work may overwrite what it reads.
  const auto enqueued = std::make_shared<runtime::Event>();
  Launch launched{.done = std::make_shared<runtime::Event>()};
  const runtime::Outcome failure = runtime::outcome_of([&] {
    // A reader may be the very launch whose callback makes this one, so none is waited for.
    Acquired acquired = acquire(
        compiled_, arguments, donated, enqueued, [&](int64_t bytes) { return gpu.allocate(bytes); },
        IfRead::Copy);
    std::vector<void*> addresses;
    list_addresses(compiled_, acquired.arguments, acquired.results, std::bind_front(&Gpu::copy, &gpu),
                   addresses);
    executable.run(addresses, *arena, options.host);
    gpu.signal(launched.done, nullptr);
    launched.results = std::move(acquired.results);
  });
  enqueued->set();
  if (failure) throw Error(*failure);
  return launched;
}

}  // namespace ferrule::compiler::gpu
