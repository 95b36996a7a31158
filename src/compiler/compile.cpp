#include "compiler/compile.h"

#include <algorithm>
#include <atomic>

#include "ir/text.h"
#include "passes/hoist_stable.h"
#include "passes/pipeline.h"
#include "passes/query.h"
#include "runtime/thread.h"
#include "runtime/thread_pool.h"
#include "stablehlo/read.h"
#include "stablehlo/write.h"

namespace ferrule::compiler {
namespace {

/// Jobs begin in order, each on the first thread that is free.
void run_on_pool(int count, const std::function<void(int)>& job) {
  std::atomic<int> next = 0;
  runtime::parallel_for(std::min(count, runtime::thread_count()), 1, [&](int64_t, int64_t) {
    for (int index = next++; index < count; index = next++) job(index);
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
         op.attributes.text("target") != "ferrule.collective";
}

Compiled compile_for_one(ir::Module module, const Options& options, Dump& dump) {
  Compiled compiled = describe(module);
  const std::vector<ir::Donation> donations = module.donations;

  Preparation& preparation = compiled.preparation;
  if (options.enabled(Optimisation::PrepareWeights)) preparation.is_stable = find_stable_parameters(module);

  ir::Region main = passes::lower_for_cpu(std::move(module), options, dump);
  compiled.has_effects = passes::any_op(main, is_effect_but_no_collective);
  std::vector<bool> is_stable = preparation.is_stable;
  if (!is_stable.empty()) {
    if (const std::optional<ir::Region> hoisted = passes::hoist_stable_work(main, is_stable)) {
      dump.stage("hoist-stable-work", [&] { return cat(ir::print(*hoisted), ir::print(main)); });
      preparation.results = hoisted->types(hoisted->results());
      preparation.program = codegen::generate(*hoisted, {}, {}, options, dump, run_on_pool);
      is_stable.resize(main.parameters().size(), true);
    }
  }
  compiled.program = codegen::generate(main, donations, is_stable, options, dump, run_on_pool);
  mark_donated(compiled, donations);
  return compiled;
}

Compiled compile_module(ir::Module module, const Options& options, const passes::OpenShardings& open) {
  Dump dump(options, module.name);
  dump.stage("input", [&] { return ir::print(module); });
  const ir::Grid grid = ir::grid_of(module.distribution);
  if (grid.size() == 1) return compile_for_one(std::move(module), options, dump);

  auto [local, parameters, results] = passes::partition(module, open);
  module = {};
  dump.stage("partition", [&] { return ir::print(local); });
  ir::Region& main = local.functions[0].body;
  main = passes::lower_collectives(std::move(main), grid);
  Compiled compiled = compile_for_one(std::move(local), options, dump);
  compiled.devices = {grid, open};
  if (grid.partitions == 1) return compiled;
  for (const ir::Sharding& sharding : parameters)
    compiled.parameter_tilings.push_back(tiling_of(sharding, grid.partitions));
  for (const ir::Sharding& sharding : results)
    compiled.result_tilings.push_back(tiling_of(sharding, grid.partitions));
  return compiled;
}

}  // namespace

Compiled describe(const ir::Module& module) {
  const ir::Region& entry = module.main();
  Compiled compiled{.name = module.name,
                    .parameters = entry.types(entry.parameters()),
                    .results = entry.types(entry.results()),
                    .donated = std::vector<bool>(entry.parameters().size()),
                    .result_memory_kinds = module.result_memory_kinds,
                    .cost = estimate_cost(module)};
  compiled.result_memory_kinds.resize(compiled.results.size());
  return compiled;
}

void mark_donated(Compiled& compiled, const std::vector<ir::Donation>& donations) {
  // An argument that is promised to a result is consumed whatever the plan makes of it, so that no
  // optimisation decides whether a later use is an error.
  for (const ir::Donation& donation : donations) {
    if (donation.result >= 0) compiled.donated[donation.parameter] = true;
  }
  for (int parameter : compiled.program.result_aliases) {
    if (parameter >= 0) compiled.donated[parameter] = true;
  }
}

Compiled compile(std::string_view stablehlo, const Options& options, const DeviceOptions& devices) {
  Compiled compiled;
  runtime::run_on_large_stack(
      [&] { compiled = compile_module(stablehlo::read(stablehlo, devices.grid), options, devices.open); });
  compiled.source = stablehlo;
  return compiled;
}

Compiled compile(ir::Module module, const Options& options, const passes::OpenShardings& open) {
  Compiled compiled;
  runtime::run_on_large_stack([&] { compiled = compile_module(std::move(module), options, open); });
  return compiled;
}

std::string write_partitioned(const Compiled& compiled) {
  stablehlo::SignatureShardings shardings;
  for (const Tiling& tiling : compiled.parameter_tilings) shardings.parameters.push_back(to_string(tiling));
  for (const Tiling& tiling : compiled.result_tilings) shardings.results.push_back(to_string(tiling));
  std::string text;
  runtime::run_on_large_stack([&] {
    const ir::Module module = stablehlo::read(compiled.source, compiled.devices.grid);
    text = stablehlo::write(passes::partition(module, compiled.devices.open).module, shardings);
  });
  return text;
}

}  // namespace ferrule::compiler
