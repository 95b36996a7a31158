// Lists of ranks become the ids of replicas or partitions that StableHLO's collectives take.
#include <algorithm>

#include "stablehlo/write/spelling.h"

namespace ferrule::stablehlo {
namespace {

using ir::Groups;
using ir::Opcode;

/// Short rows are padded with -1.
const syntax::Attribute* matrix(const Groups& rows, TreeBuilder& make) {
  int64_t width = 0;
  for (const Dims& row : rows) width = std::max(width, std::ssize(row));
  Tensor ids(Type{ElementType::I64, {std::ssize(rows), width}});
  std::ranges::fill(ids.elements<int64_t>(), -1);
  for (size_t i = 0; i < rows.size(); ++i)
    std::ranges::copy(rows[i], ids.elements<int64_t>().begin() + i * width);
  return make.tensor(ids);
}

Groups pairs_of(const Dims& sources) {
  Groups pairs;
  for (int64_t rank = 0; rank < std::ssize(sources); ++rank) {
    if (sources[rank] >= 0) pairs.push_back({sources[rank], rank});
  }
  return pairs;
}

/// For an op that cannot name ranks. Its groups are alike in all replicas, or else in all partitions, so
/// those of the first stand for all. Returns whether the ids are partitions.
bool keep_one_copy(Groups& groups, const ir::Grid& grid) {
  const bool are_partitions =
      grid.partitions > 1 && std::ranges::all_of(groups, [&](const Dims& group) {
        return std::ranges::min(group) / grid.partitions == std::ranges::max(group) / grid.partitions;
      });
  std::erase_if(groups, [&](const Dims& group) {
    return (are_partitions ? group[0] / grid.partitions : group[0] % grid.partitions) != 0;
  });
  for (Dims& group : groups) {
    for (int64_t& id : group) id /= are_partitions ? 1 : grid.partitions;
  }
  return are_partitions;
}

}  // namespace

Spelling spell_collective(const ir::Op& op, const ir::Grid& grid, TreeBuilder& make) {
  Spelling spelling{to_string(op.opcode)};
  if (op.opcode == Opcode::PartitionId || op.opcode == Opcode::ReplicaId) return spelling;
  const bool has_root = op.opcode == Opcode::CollectiveBroadcast && op.operands.size() > 1;
  if (op.opcode == Opcode::Shard || op.opcode == Opcode::Manual || has_root)
    fail(Code::Unimplemented, ir::describe(op), ": this op cannot be written");

  const auto add = [&](std::string_view name, int64_t value) {
    spelling.attributes.push_back({name, make.integer(value)});
  };
  const bool permutes = op.opcode == Opcode::CollectivePermute;
  Groups groups = permutes ? pairs_of(op.attributes[attr::sources]) : ir::groups_of(op.attributes);
  const bool names_ranks = op.opcode == Opcode::AllGather || !op.regions.empty();
  if (names_ranks) add("use_global_device_ids", 1);
  if (names_ranks || keep_one_copy(groups, grid)) add("channel_id", 1);
  if (op.opcode == Opcode::AllGather) add("all_gather_dim", op.attributes[attr::dimension]);
  if (op.opcode == Opcode::ReduceScatter) add("scatter_dimension", op.attributes[attr::dimension]);
  if (op.opcode == Opcode::AllToAll) {
    for (const Key<int64_t> key : {attr::split_dimension, attr::concat_dimension})
      add(key.name, op.attributes[key]);
    add("split_count", std::ssize(groups.at(0)));
  }
  spelling.attributes.push_back({permutes ? "source_target_pairs" : "replica_groups", matrix(groups, make)});
  return spelling;
}

}  // namespace ferrule::stablehlo
