#include "compiler/compile.h"

#include <algorithm>
#include <atomic>

#include "base/calls/collective.h"
#include "base/fork.h"
#include "base/spare_memory.h"
#include "base/stack.h"
#include "codegen/generate.h"
#include "codegen/targets.h"
#include "ir/text.h"
#include "passes/hoist_stable.h"
#include "passes/passes.h"
#include "passes/pipeline.h"
#include "passes/query.h"
#include "runtime/float_mode.h"
#include "runtime/thread_pool.h"
#include "stablehlo/read.h"
#include "stablehlo/write.h"

namespace ferrule::compiler {
namespace {

/// Jobs begin in order, each on the first thread that is free.
void run_on_pool(int count, const std::function<void(int)>& job) {
  constexpr size_t kLlvmStackBytes = 4 << 20;
  std::atomic<int> next = 0;
  runtime::parallel_for(std::min(count, runtime::thread_count()), 1, [&](int64_t, int64_t) {
    with_stack(kLlvmStackBytes, [&] {
      for (int index = next++; index < count; index = next++) job(index);
    });
  });
}

std::vector<bool> find_stable_parameters(const ir::Module& module) {
  if (module.stable_parameters.empty()) return {};
  std::vector<bool> is_stable(module.main().parameters().size());
  for (const int parameter : module.stable_parameters) is_stable.at(parameter) = true;
  for (const ir::Donation& donation : module.donations) is_stable[donation.parameter] = false;
  return is_stable;
}

bool is_effect_but_no_collective(const ir::Op& op) {
  return op.opcode == ir::Opcode::CustomCall && ir::has_effects(op) &&
         op.attributes[attr::target] != CollectiveSpec::kTarget;
}

Compiled compile_for_one(ir::Module module, Target target, const Options& options, Dump& dump) {
  Compiled compiled = describe(module);
  const std::vector<ir::Donation> donations = module.donations;

  exec::Preparation& preparation = compiled.preparation;
  if (options.enabled(Optimisation::PrepareWeights)) preparation.is_stable = find_stable_parameters(module);

  ir::Region main = passes::inline_calls(module, options.enabled(Optimisation::Libraries));
  module = {};
  passes::end_stage("inline-calls", main, options, dump);
  target.keeps_denormals = options.numerics.keeps_denormals;
  main = passes::lower(std::move(main), target, options, dump);
  compiled.has_effects = passes::any_op(main, is_effect_but_no_collective);
  std::vector<bool> is_stable = preparation.is_stable;
  if (!is_stable.empty()) {
    if (const std::optional<ir::Region> hoisted = passes::hoist_stable_work(main, is_stable)) {
      passes::end_stage("stable-work", *hoisted, options, dump);
      passes::end_stage("hoist-stable-work", main, options, dump);
      preparation.results = hoisted->types(hoisted->results());
      preparation.code = codegen::generate(*hoisted, {}, {}, target, options, dump, run_on_pool);
      is_stable.resize(main.parameters().size(), true);
    }
  }
  if (passes::has_sizes(main))
    main = passes::run_pass("shorten-loops", std::move(main), target, options, dump);
  compiled.code = codegen::generate(main, donations, is_stable, target, options, dump, run_on_pool);
  mark_donated(compiled, donations);
  return compiled;
}

Compiled compile_module(ir::Module module, const Target& target, const Options& given,
                        const passes::OpenShardings& open) {
  const Options options = options_for(module, given);
  Dump dump(options, module.name);
  dump.stage("input", [&] { return ir::print(module); });
  const ir::Grid grid = ir::grid_of(module.distribution);
  if (grid.size() == 1) return compile_for_one(std::move(module), target, options, dump);

  auto [local, parameters, results, inspected] = passes::partition(module, open);
  module = {};
  passes::end_stage("partition", local, options, dump);
  ir::Region& main = local.functions[0].body;
  main = passes::lower_collectives(std::move(main), grid);
  Compiled compiled = compile_for_one(std::move(local), target, options, dump);
  compiled.devices = {grid, open};
  if (grid.partitions == 1) return compiled;
  for (const ir::Sharding& sharding : parameters)
    compiled.parameter_tilings.push_back(tiling_of(sharding, grid.partitions));
  for (const ir::Sharding& sharding : results)
    compiled.result_tilings.push_back(tiling_of(sharding, grid.partitions));
  for (const auto& [key, sharding] : inspected)
    compiled.inspections.push_back({key, tiling_of(sharding, grid.partitions)});
  return compiled;
}

}  // namespace

Compiled describe(const ir::Module& module) {
  const ir::Region& entry = module.main();
  Compiled compiled{{.name = module.name,
                     .parameters = entry.types(entry.parameters()),
                     .results = entry.types(entry.results()),
                     .donated = std::vector<bool>(entry.parameters().size())},
                    module.result_memory_kinds,
                    estimate_cost(module)};
  compiled.result_memory_kinds.resize(compiled.results.size());
  return compiled;
}

void mark_donated(Compiled& compiled, const std::vector<ir::Donation>& donations) {
  // An argument that is promised to a result is consumed whatever the plan makes of it, so that no
  // optimisation decides whether a later use is an error.
  for (const ir::Donation& donation : donations) {
    if (donation.result >= 0) compiled.donated[donation.parameter] = true;
  }
  for (int parameter : compiled.code.result_aliases) {
    if (parameter >= 0) compiled.donated[parameter] = true;
  }
}

Options options_for(const ir::Module& module, Options options) {
  if (module.is_eager) options.numerics = kEagerNumerics;
  return options;
}

void run_compiler(const std::function<void()>& work) {
  make_room();
  const runtime::ScopedFloatMode mode(runtime::kIeeeFloatMode);
  with_stack(kCompilerStackBytes, [&] {
    // LLVM has locks and static data that a child could not take over.
    const ForkDelay delay;
    work();
  });
}

Compiled compile(std::string_view stablehlo, const Options& options, const DeviceOptions& devices) {
  Compiled compiled;
  run_compiler([&] {
    compiled = compile_module(stablehlo::read(stablehlo, devices.grid), codegen::host_target(options),
                              options, devices.open);
  });
  compiled.source = stablehlo;
  return compiled;
}

Compiled compile(ir::Module module, const Options& options, const passes::OpenShardings& open) {
  Compiled compiled;
  run_compiler(
      [&] { compiled = compile_module(std::move(module), codegen::host_target(options), options, open); });
  return compiled;
}

Compiled compile_for(const Target& target, std::string_view stablehlo, const Options& options) {
  Compiled compiled;
  run_compiler([&] { compiled = compile_module(stablehlo::read(stablehlo), target, options, {}); });
  return compiled;
}

std::shared_ptr<const exec::Executable> load(std::shared_ptr<const Compiled> compiled,
                                             const Options& options) {
  return std::make_shared<exec::Executable>(std::move(compiled), codegen::link, options);
}

std::shared_ptr<const exec::Executable> load(Compiled compiled, const Options& options) {
  return load(std::make_shared<const Compiled>(std::move(compiled)), options);
}

std::string write_partitioned(const Compiled& compiled) {
  stablehlo::SignatureShardings shardings;
  for (const Tiling& tiling : compiled.parameter_tilings) shardings.parameters.push_back(to_string(tiling));
  for (const Tiling& tiling : compiled.result_tilings) shardings.results.push_back(to_string(tiling));
  std::string text;
  run_compiler([&] {
    const ir::Module module = stablehlo::read(compiled.source, compiled.devices.grid);
    text = stablehlo::write(passes::partition(module, compiled.devices.open).module, shardings);
  });
  return text;
}

}  // namespace ferrule::compiler
