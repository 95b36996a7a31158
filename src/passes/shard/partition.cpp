// Partitions a module: chooses the shardings of its signature, and fits its uneven arguments and results.
#include <algorithm>

#include "passes/passes.h"
#include "passes/rewrite.h"
#include "passes/shard/batch_axes.h"
#include "passes/shard/local_region.h"
#include "passes/shard/propagate.h"
#include "passes/shard/shard.h"

namespace ferrule::passes {
namespace shard {
namespace {

using namespace ir;

std::vector<Constraint> close_signature(const std::vector<std::optional<Constraint>>& given,
                                        const std::vector<bool>& open, const Types& types) {
  std::vector<Constraint> constraints;
  for (size_t i = 0; i < given.size(); ++i) {
    Constraint& constraint = constraints.emplace_back(given[i].value_or(Constraint::none(types[i].rank())));
    if (open.size() == 1 ? !open[0] : i >= open.size() || !open[i]) constraint.open.clear();
  }
  return constraints;
}

/// What was given, extended as propagation suggests, but only by whole axes where the program has meshes.
Sharding choose_sharding(const Constraint& given, const Sharding& suggested,
                         const std::vector<Split>& mesh_axes) {
  Sharding sharding = given.sharding;
  for (const int64_t axis : given.open) {
    Split& split = sharding.dims[axis];
    const Split wanted = suggested.dims[axis].independent_prefix(sharding.tiles(axis));
    if (mesh_axes.empty() && wanted.starts_with(split)) split = wanted;
    const auto comes_next = [&](const Split& next) { return wanted.starts_with(split * next); };
    for (auto next = mesh_axes.begin();
         (next = std::ranges::find_if(mesh_axes, comes_next)) != mesh_axes.end();)
      split = split * *next;
  }
  return sharding;
}

/// Within the program, an axis that does not divide evenly is whole.
Sharding without_uneven_splits(Sharding sharding, const Type& type) {
  for (int64_t axis = 0; axis < type.rank(); ++axis) {
    if (type.dims[axis] % sharding.dims[axis].count() != 0) sharding.dims[axis] = {};
  }
  return sharding;
}

Share accept_argument(Builder& b, Resharder& resharder, const Share& padded, const Type& whole) {
  const Sharding even = without_uneven_splits(padded.sharding, whole);
  return {b.slice(resharder.reshard(padded, even), Dims(whole.rank()), even.local(whole).dims), even};
}

Value deliver_result(Builder& b, Resharder& resharder, Share share, const Sharding& target,
                     const Type& whole) {
  if (share.sharding == target) return share.value;
  Dims padding = target.local(whole).dims;
  for (int64_t axis = 0; axis < whole.rank(); ++axis)
    padding[axis] = padding[axis] * target.dims[axis].count() - whole.dims[axis];
  share.value = b.pad(share.value, b.full(whole.with_dims({}), 0), Dims(whole.rank()), padding);
  return resharder.reshard(std::move(share), target);
}

void answer_inspections(const Region& region, const RegionShardings& layout, ShardedProgram& program) {
  for (int position = 0; position < std::ssize(region.ops()); ++position) {
    const Op& op = region.ops()[position];
    if (is_inspection(op)) {
      require(region.type(op.operands[0]) == region.type(op.result()), describe(op),
              ": the result must have the operand's type");
      program.inspected.emplace_back(op.attributes[attr::opaque], layout.values[op.operands[0]]);
    }
    const auto inner = layout.regions.find(position);
    for (size_t i = 0; inner != layout.regions.end() && i < inner->second.size(); ++i)
      answer_inspections(op.regions[i], inner->second[i], program);
  }
}

Region partition_main(const Region& main, const Distribution& distribution, const OpenShardings& open,
                      ShardedProgram& signature) {
  const Types parameter_types = main.types(main.parameters());
  const Types result_types = main.types(main.results());
  const auto parameters = close_signature(distribution.parameters, open.parameters, parameter_types);
  const auto results = close_signature(distribution.results, open.results, result_types);
  const RegionShardings layout = propagate(main, parameters, results, distribution.grid);
  answer_inspections(main, layout, signature);

  Region local;
  Builder b(local);
  const Split replicas = replica_split(distribution.grid);
  Resharder resharder(b, distribution.grid, replicas);
  const auto choose = [&](const Constraint& given, const Sharding& suggested) {
    if (!given.sharding.tiles().is_independent_of(replicas))
      fail(Code::InvalidArgument, "a sharding spreads an array over replicas");
    return choose_sharding(given, suggested, distribution.mesh_axes);
  };
  std::vector<Share> arguments;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Sharding& sharding =
        signature.parameters.emplace_back(choose(parameters[i], layout.values[main.parameters()[i]]));
    arguments.push_back({local.add_parameter(sharding.local(parameter_types[i])), sharding});
  }
  for (size_t i = 0; i < arguments.size(); ++i)
    arguments[i] = accept_argument(b, resharder, arguments[i], parameter_types[i]);
  std::vector<Sharding> targets;
  for (size_t i = 0; i < results.size(); ++i) {
    signature.results.push_back(choose(results[i], layout.results[i]));
    targets.push_back(without_uneven_splits(signature.results[i], result_types[i]));
  }
  Values values = build_local_region(b, resharder, main, layout, arguments, targets);
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = deliver_result(b, resharder, {values[i], targets[i]}, signature.results[i], result_types[i]);
  local.set_results(std::move(values));
  return local;
}

}  // namespace
}  // namespace shard

ShardedProgram partition(const ir::Module& module, const OpenShardings& open) {
  const ir::Distribution distribution(module);
  ShardedProgram result;
  ir::Region main =
      shard::partition_main(shard::expose_batch_axes(inline_calls(module)), distribution, open, result);
  main = combine_all_reduces(remove_dead_code(std::move(main)));

  ir::Module& local = result.module;
  local.name = module.name;
  local.is_eager = module.is_eager;
  local.result_memory_kinds = module.result_memory_kinds;
  local.distribution = {{attr::replicas, distribution.grid.replicas},
                        {attr::partitions, distribution.grid.partitions}};
  local.donations = module.donations;
  for (auto& [parameter, taker] : local.donations) {
    if (taker >= 0 &&
        main.type(main.parameters()[parameter]).bytes() != main.type(main.results()[taker]).bytes())
      taker = -1;
  }
  local.functions.push_back({module.functions[0].name, std::move(main)});
  return result;
}

}  // namespace ferrule::passes
