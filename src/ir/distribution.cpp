#include "ir/distribution.h"

#include <algorithm>

#include "ir/rules/rules.h"

namespace ferrule::ir {
namespace {

using Constraints = std::vector<std::optional<Constraint>>;

Constraints read_constraints(const Attributes& distribution, Key<Attributes> name, const Region& region,
                             const Values& values, int64_t devices) {
  Constraints constraints(values.size());
  if (!distribution.has(name)) return constraints;
  const Attributes& by_position = distribution[name];
  for (size_t i = 0; i < values.size(); ++i) {
    const std::string position = cat(i);
    if (const Key<Attributes> key(position); by_position.has(key))
      constraints[i] = to_constraint(by_position[key], region.type(values[i]).rank(), devices);
  }
  return constraints;
}

Attributes write_constraints(const Constraints& constraints) {
  Attributes by_position;
  for (size_t i = 0; i < constraints.size(); ++i) {
    if (const auto& constraint = constraints[i])
      by_position.set(Key<Attributes>(cat(i)), to_attributes(*constraint));
  }
  return by_position;
}

}  // namespace

void check_grid(const Grid& grid) {
  require(grid.replicas >= 1 && grid.partitions >= 1 && grid.replicas <= kMaxDevices / grid.partitions,
          "expected from 1 to ", kMaxDevices, " devices, found ", grid.replicas, " replicas of ",
          grid.partitions, " partitions");
}

Grid grid_of(const Attributes& distribution) {
  const auto count = [&](Key<int64_t> name) { return distribution.has(name) ? distribution[name] : 1; };
  const Grid grid{count(attr::replicas), count(attr::partitions)};
  check_grid(grid);
  return grid;
}

Distribution::Distribution(const Module& module) : grid(grid_of(module.distribution)) {
  const Attributes& attributes = module.distribution;
  const Region& main = module.main();
  parameters = read_constraints(attributes, attr::parameters, main, main.parameters(), grid.size());
  results = read_constraints(attributes, attr::results, main, main.results(), grid.size());
  if (!attributes.has(attr::mesh_axes)) return;
  const Attributes& axes = attributes[attr::mesh_axes];
  for (const NamedAttribute& axis : axes.entries())
    mesh_axes.push_back(to_split(axes[Key<Dims>(axis.name)], grid.size()));
}

Attributes Distribution::to_attributes() const {
  if (grid.size() == 1) return {};
  Attributes axes;
  for (size_t i = 0; i < mesh_axes.size(); ++i) axes.set(Key<Dims>(cat(i)), mesh_axes[i].parts());
  return {{attr::replicas, grid.replicas},
          {attr::partitions, grid.partitions},
          {attr::parameters, write_constraints(parameters)},
          {attr::results, write_constraints(results)},
          {attr::mesh_axes, std::move(axes)}};
}

Dims flatten_groups(const Groups& groups) {
  Dims ranks;
  for (const Dims& group : groups) {
    ranks.insert(ranks.end(), group.begin(), group.end());
    ranks.push_back(-1);
  }
  return ranks;
}

Groups groups_of(const Attributes& attributes) {
  Groups groups(1);
  for (const int64_t rank : attributes[attr::groups]) {
    if (rank >= 0) groups.back().push_back(rank);
    if (rank < 0 && !groups.back().empty()) groups.emplace_back();
  }
  if (groups.back().empty()) groups.pop_back();
  return groups;
}

Constraint boundary_of(const Attributes& manual, Key<Attributes> side, size_t position, int64_t rank,
                       int64_t devices) {
  return to_constraint(manual[side][Key<Attributes>(cat(position))], rank, devices);
}

Value look_up_rank(Builder& b, const Grid& grid, const Dims& table) {
  const Type index{ElementType::I32, {}};
  if (std::ranges::count(table, table[0]) == std::ssize(table)) return b.full_integer(index, table[0]);
  const Type id{ElementType::U32, {}};
  Value rank = b.add(grid.partitions > 1 ? Opcode::PartitionId : Opcode::ReplicaId, {}, id);
  if (grid.replicas > 1 && grid.partitions > 1) {
    const Value replica = b.add(Opcode::ReplicaId, {}, id);
    rank = b.apply(Opcode::Add,
                   {b.apply(Opcode::Multiply, {replica, b.full_integer(id, grid.partitions)}), rank});
  }
  Tensor entries(index.with_dims({std::ssize(table)}));
  std::ranges::transform(table, entries.elements<int32_t>().begin(),
                         [](int64_t entry) { return static_cast<int32_t>(entry); });
  return b.reshape(b.dynamic_slice(b.constant(std::move(entries)), {b.convert(rank, index.element)}, {1}),
                   {});
}

}  // namespace ferrule::ir
