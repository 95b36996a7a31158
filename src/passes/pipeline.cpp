#include "passes/pipeline.h"

#include "ir/text.h"
#include "passes/batch/chain_products.h"
#include "passes/library/lower_to_library.h"
#include "passes/passes.h"
#include "passes/query.h"

namespace ferrule::passes {

using namespace ir;

namespace {

Region lower(Region region, Device device, const Options& options, Dump& dump) {
  const auto run = [&](std::string_view name, const auto& pass) {
    region = pass(std::move(region));
    dump.stage(name, [&] { return print(region); });
  };
  const auto has = [&](Opcode opcode) {
    return any_op(region, [&](const Op& op) { return op.opcode == opcode; });
  };
  const auto clean_up = [&] {
    if (!options.enabled(Optimisation::Simplify)) return run("remove-dead-code", remove_dead_code);
    run("simplify", [&](Region input) { return remove_dead_code(simplify(std::move(input), options)); });
  };
  const auto use_libraries = [&](Region input) {
    return lower_to_library(std::move(input), options, device);
  };

  if (has_empty_arrays(region)) run("remove-empty-arrays", remove_empty_arrays);
  if (has(Opcode::Rng)) run("expand-rng", expand_rng);
  if (options.enabled(Optimisation::UnrollAxes) && has(Opcode::CustomCall))
    run("unroll-small-lu", unroll_small_lu);
  run("normalise-combiners", normalise_combiners);
  clean_up();

  if (has(Opcode::While)) {
    if (options.enabled(Optimisation::Vectorise) && options.enabled(Optimisation::Simplify) &&
        any_op(region, carries_many_scalars)) {
      run("pack-scalars", [](Region input) { return remove_dead_code(pack_scalars(std::move(input))); });
      clean_up();
    }
    if (options.enabled(Optimisation::UnrollLoops)) run("unroll-loops", unroll_loops);
    if (options.enabled(Optimisation::HoistInvariants)) {
      run("hoist-invariants", hoist_invariants);
      run("postpone-outputs",
          [](Region input) { return remove_dead_code(postpone_outputs(std::move(input))); });
      run("precompute-trips",
          [](Region input) { return remove_dead_code(precompute_trips(std::move(input))); });
    }
    clean_up();
  }
  if (device == Device::Cpu && may_have_batches(region)) {
    run("arrange-batches", [&](Region input) { return arrange_batches(std::move(input), options); });
    clean_up();
  }
  if (device == Device::Cpu && options.enabled(Optimisation::SplitBatches) && may_have_chains(region)) {
    run("chain-products", chain_products);
    clean_up();
  }
  if (options.enabled(Optimisation::Simplify) && any_op(region, has_costly_condition)) {
    run("share-conditions",
        [&](Region input) { return remove_dead_code(share_conditions(std::move(input), options)); });
  }

  const bool convolves = has(Opcode::Convolution);
  run("lower-to-library", use_libraries);
  if (convolves && options.enabled(Optimisation::Simplify)) run("sink-transposes", sink_transposes);
  if (has(Opcode::Convolution)) {
    run("expand-convolutions", expand_convolutions);
    run("lower-to-library", use_libraries);
  }
  run("decompose", decompose);
  if (any_op(region, has_general_combiner)) run("serialise-combiners", serialise_combiners);
  if (has_empty_arrays(region)) run("remove-empty-arrays", remove_empty_arrays);
  if (options.enabled(Optimisation::SplitReductions)) run("split-reductions", split_reductions);
  if (device == Device::Cpu && options.enabled(Optimisation::SplitReductions) && has(Opcode::Scatter))
    run("split-scatters", split_scatters);
  if (device == Device::Gpu && has(Opcode::Scan)) run("split-scans", split_scans);
  clean_up();

  if (options.enabled(Optimisation::UnrollAxes) && has_tiny_axes(region)) {
    run("unroll-tiny-axes",
        [&](Region input) { return remove_dead_code(unroll_tiny_axes(std::move(input), options)); });
  }
  if (has(Opcode::Barrier)) {
    run("remove-barriers", remove_barriers);
    run("remove-dead-code", remove_dead_code);
  }
  if (has(Opcode::While)) run("describe-loops", describe_loops);
  return region;
}

}  // namespace

Region lower_for_cpu(Module module, const Options& options, Dump& dump) {
  Region region = inline_calls(module);
  module = {};
  dump.stage("inline-calls", [&] { return print(region); });
  return lower(std::move(region), Device::Cpu, options, dump);
}

Region lower_for_gpu(Region region, const Options& options, Dump& dump) {
  return lower(std::move(region), Device::Gpu, options, dump);
}

}  // namespace ferrule::passes
