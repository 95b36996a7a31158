#include "compiler/compile.h"

#include <algorithm>

#include "ir/text.h"
#include "passes/hoist_stable.h"
#include "passes/pipeline.h"
#include "runtime/thread.h"
#include "runtime/thread_pool.h"
#include "stablehlo/read.h"

namespace ferrule::compiler {
namespace {

void run_on_pool(int count, const std::function<void(int)>& job) {
  runtime::parallel_for(count, 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) job(static_cast<int>(i));
  });
}

std::vector<bool> find_stable_parameters(const ir::Module& module) {
  if (module.stable_parameters.empty()) return {};
  std::vector<bool> is_stable(module.main().parameters().size());
  for (const int parameter : module.stable_parameters) is_stable.at(parameter) = true;
  for (const ir::Donation& donation : module.donations) is_stable[donation.parameter] = false;
  return is_stable;
}

Compiled compile_module(ir::Module module, const Options& options) {
  Dump dump(options, module.name);
  dump.stage("input", [&] { return ir::print(module); });

  const ir::Region& entry = module.main();
  Compiled compiled{.name = module.name,
                    .parameters = entry.types(entry.parameters()),
                    .results = entry.types(entry.results()),
                    .donated = std::vector<bool>(entry.parameters().size()),
                    .result_memory_kinds = module.result_memory_kinds,
                    .cost = estimate_cost(module)};
  compiled.result_memory_kinds.resize(compiled.results.size());
  const std::vector<ir::Donation> donations = module.donations;

  Preparation& preparation = compiled.preparation;
  if (options.enabled(Optimisation::PrepareWeights)) preparation.is_stable = find_stable_parameters(module);

  ir::Region main = passes::lower_for_cpu(std::move(module), options, dump);
  compiled.has_effects = std::ranges::any_of(main.ops(), ir::has_effects);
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

  // An argument that is promised to a result is consumed whatever the plan makes of it, so that no
  // optimisation decides whether a later use is an error.
  for (const ir::Donation& donation : donations) {
    if (donation.result >= 0) compiled.donated[donation.parameter] = true;
  }
  for (int parameter : compiled.program.result_aliases) {
    if (parameter >= 0) compiled.donated[parameter] = true;
  }
  return compiled;
}

}  // namespace

Compiled compile(std::string_view stablehlo, const Options& options) {
  Compiled compiled;
  runtime::run_on_large_stack([&] { compiled = compile_module(stablehlo::read(stablehlo), options); });
  compiled.source = stablehlo;
  return compiled;
}

Compiled compile(ir::Module module, const Options& options) {
  Compiled compiled;
  runtime::run_on_large_stack([&] { compiled = compile_module(std::move(module), options); });
  return compiled;
}

}  // namespace ferrule::compiler
