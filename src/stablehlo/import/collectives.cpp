// Collectives and device ids. Every kind of group becomes lists of ranks; on one device the ops vanish.
#include <algorithm>

#include "stablehlo/import/devices.h"

namespace ferrule::stablehlo {
namespace {

using ir::Groups;
using ir::Opcode;
using ir::Value;
using ir::Values;
using syntax::Attribute;

/// What the ids in an op's groups are, and so how the groups cover the grid.
enum class Ids : uint8_t { Replicas, Partitions, ReplicasOfAllPartitions, Ranks };

/// Only some ops have `use_global_device_ids`; a channel makes the ids of the others partitions.
Ids ids_of(const SourceOp& op, bool may_be_global) {
  if (op.flag("use_global_device_ids")) return Ids::Ranks;
  if (op.integer_or("channel_id", 0) <= 0) return Ids::Replicas;
  return may_be_global ? Ids::ReplicasOfAllPartitions : Ids::Partitions;
}

/// The rows of a matrix of ids, less the -1s that pad short ones.
Groups read_rows(const SourceOp& op, std::string_view name) {
  const Attribute* matrix = op.find(name);
  if (matrix && matrix->kind == Attribute::Kind::Opaque)
    return op.devices.grid().size() == 1 ? Groups{{0}} : op.devices.read_groups(op, *matrix);
  const Dims ids = op.dims(name);
  const size_t width =
      matrix && matrix->type && matrix->type->dims.size() == 2 ? matrix->type->dims[1] : ids.size();
  Groups rows;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (i % width == 0) rows.emplace_back();
    if (ids[i] >= 0) rows.back().push_back(ids[i]);
  }
  std::erase(rows, Dims{});
  return rows;
}

int64_t count_ids(const ir::Grid& grid, Ids ids) {
  return ids == Ids::Ranks ? grid.size() : ids == Ids::Partitions ? grid.partitions : grid.replicas;
}

Groups to_ranks(const SourceOp& op, const Groups& rows, Ids ids) {
  const auto [replicas, partitions] = op.devices.grid();
  const int64_t count = count_ids(op.devices.grid(), ids);
  Groups groups;
  for (const Dims& row : rows) {
    op.require(std::ranges::max(row) < count && std::ssize(row) <= std::max<int64_t>(count, 2), "the group ",
               row, " does not fit ", replicas, " replicas of ", partitions, " partitions");
    op.devices.spend();
    const int64_t copies = replicas * partitions / count;
    for (int64_t copy = 0; copy < copies; ++copy) {
      if (copy == 0 || ids != Ids::ReplicasOfAllPartitions) groups.emplace_back();
      for (const int64_t id : row) {
        const bool is_replica = ids == Ids::Replicas || ids == Ids::ReplicasOfAllPartitions;
        groups.back().push_back(is_replica ? id * partitions + copy : copy * partitions + id);
      }
    }
  }
  return groups;
}

/// No groups at all stand for one of everybody.
Groups read_groups(const SourceOp& op, bool may_be_global) {
  const Ids ids = ids_of(op, may_be_global);
  Groups rows = read_rows(op, "replica_groups");
  if (rows.empty()) rows = {sequence(0, count_ids(op.devices.grid(), ids))};
  return to_ranks(op, rows, ids);
}

/// One op for each result, which on one device leaves only the conversion to the type of a combiner.
Values emit_each(SourceOp& op, Opcode opcode, const Attributes& attributes, const Values& roots = {}) {
  op.require_operands(op.result_types.size());
  Values results;
  for (size_t i = 0; i < op.operands.size(); ++i) {
    Values operands{op.operands[i]};
    if (!op.regions.empty()) operands[0] = op.builder.convert(operands[0], op.result_types[i].element);
    if (op.devices.grid().size() == 1) {
      results.push_back(operands[0]);
      continue;
    }
    op.devices.spend();
    if (!roots.empty()) operands.push_back(roots[i]);
    results.push_back(op.builder.append({opcode, std::move(operands), {}, attributes, op.regions},
                                        {op.result_types[i]})[0]);
  }
  return results;
}

/// Takes the operand that holds a root for each result, where the op has one.
Values take_roots(SourceOp& op) {
  if (!op.flag("has_dynamic_root")) return {};
  const int64_t count = std::ssize(op.result_types);
  op.require_operands(count + 1);
  const Type expected{ElementType::I32, {count}};
  op.require(op.operand_type(count) == expected, "expected the roots to be ", expected);
  Values roots;
  for (int64_t i = 0; i < count; ++i)
    roots.push_back(op.builder.reshape(op.builder.slice_axis(op.operands.back(), 0, i, 1), {}));
  op.operands.pop_back();
  return roots;
}

Values all_gather(SourceOp& op) {
  return emit_each(op, Opcode::AllGather,
                   {{attr::groups, ir::flatten_groups(read_groups(op, true))},
                    {attr::dimension, op.integer("all_gather_dim")}});
}

Values all_reduce(SourceOp& op) {
  return emit_each(op, Opcode::AllReduce, {{attr::groups, ir::flatten_groups(read_groups(op, true))}});
}

Values cross_replica_sum(SourceOp& op) {
  const Type scalar = op.result_type().with_dims({});
  op.regions = {op.builder.make_region({scalar, scalar}, [](ir::Builder& b, const Values& pair) {
    return Values{b.apply(Opcode::Add, pair)};
  })};
  return all_reduce(op);
}

Values reduce_scatter(SourceOp& op) {
  return emit_each(op, Opcode::ReduceScatter,
                   {{attr::groups, ir::flatten_groups(read_groups(op, true))},
                    {attr::dimension, op.integer("scatter_dimension")}});
}

Values all_to_all(SourceOp& op) {
  return emit_each(op, Opcode::AllToAll,
                   {{attr::groups, ir::flatten_groups(read_groups(op, false))},
                    {attr::split_dimension, op.integer("split_dimension")},
                    {attr::concat_dimension, op.integer("concat_dimension")}});
}

Values collective_broadcast(SourceOp& op) {
  const Values roots = take_roots(op);
  return emit_each(op, Opcode::CollectiveBroadcast,
                   {{attr::groups, ir::flatten_groups(read_groups(op, false))}}, roots);
}

/// An all_reduce of which only the root keeps the result.
Values collective_reduce(SourceOp& op) {
  const ir::Grid& grid = op.devices.grid();
  const Values roots = take_roots(op);
  Groups groups = read_groups(op, false);
  Dims positions(grid.size(), -1);
  for (const Dims& group : groups) {
    for (size_t position = 0; position < group.size(); ++position) positions[group[position]] = position;
  }
  for (int64_t rank = 0; rank < grid.size(); ++rank) {
    if (positions[rank] < 0) groups.push_back({rank});
  }
  Values results = emit_each(op, Opcode::AllReduce, {{attr::groups, ir::flatten_groups(groups)}});
  if (grid.size() == 1) return results;
  ir::Builder& b = op.builder;
  const Value position = ir::look_up_rank(b, grid, positions);
  for (size_t i = 0; i < results.size(); ++i) {
    const Value root = roots.empty() ? b.full_integer(b.type(position), 0) : roots[i];
    results[i] = b.select(b.compare("EQ", position, root), results[i], b.full(op.result_types[i], 0));
  }
  return results;
}

Values collective_permute(SourceOp& op) {
  Dims sources(op.devices.grid().size(), -1);
  for (const Dims& pair : to_ranks(op, read_rows(op, "source_target_pairs"), ids_of(op, false))) {
    op.require(pair.size() == 2 && sources[pair[1]] < 0, "expected pairs with distinct targets");
    sources[pair[1]] = pair[0];
  }
  if (sources == Dims{-1}) return {op.builder.full(op.result_type(), 0)};
  return emit_each(op, Opcode::CollectivePermute, {{attr::sources, std::move(sources)}});
}

template <Opcode opcode>
Values device_id(SourceOp& op) {
  const ir::Grid& grid = op.devices.grid();
  if ((opcode == Opcode::ReplicaId ? grid.replicas : grid.partitions) > 1) return op.emit(opcode);
  return {op.builder.full_integer({ElementType::U32, {}}, 0)};
}

constexpr NamedRule kRules[] = {
    {"all_gather", all_gather},
    {"all_reduce", all_reduce},
    {"all_to_all", all_to_all},
    {"collective_broadcast", collective_broadcast},
    {"collective_permute", collective_permute},
    {"collective_reduce", collective_reduce},
    {"cross-replica-sum", cross_replica_sum},
    {"partition_id", device_id<Opcode::PartitionId>},
    {"reduce_scatter", reduce_scatter},
    {"replica_id", device_id<Opcode::ReplicaId>},
};

}  // namespace

std::span<const NamedRule> collective_rules() { return kRules; }

}  // namespace ferrule::stablehlo
