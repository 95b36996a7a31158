// Type rules of the ops that involve several devices.
#include <algorithm>

#include "ir/distribution.h"
#include "ir/rules/rules.h"

namespace ferrule::ir::rules {
namespace {

/// Returns the size of the groups, or 0 where they differ.
int64_t check_groups(const Subject& op, int64_t devices) {
  const Groups groups = groups_of(op.attributes());
  std::vector<bool> seen(devices);
  int64_t size = groups.empty() ? 0 : std::ssize(groups[0]);
  for (const Dims& group : groups) {
    if (std::ssize(group) != size) size = 0;
    for (const int64_t rank : group) {
      require(rank < devices && !seen[rank], "expected groups of distinct devices below ", devices,
              ", found ", groups);
      seen[rank] = true;
    }
  }
  require(op.opcode() == Opcode::CollectiveBroadcast || std::ranges::count(seen, false) == 0,
          "expected all of the ", devices, " devices in the groups, found ", groups);
  require(size > 0 || op.opcode() == Opcode::AllReduce, "expected groups of one size, found ", groups);
  return size;
}

void check_combiner(const Subject& op) {
  const Type scalar = op.operand(0).with_dims({});
  for (const Type& operand : op.operands())
    require_equal("each element type", operand.element, scalar.element);
  op.require_region(0, {scalar, scalar}, {scalar});
}

void divide_axis(const Subject& op, Type& type, Key<int64_t> name, int64_t parts) {
  int64_t& size = type.dims[op.axis(name, type.rank())];
  require(size % parts == 0, "cannot split an axis of ", size, " among ", parts, " devices");
  size /= parts;
}

void multiply_axis(const Subject& op, Type& type, Key<int64_t> name, int64_t parts) {
  int64_t& size = type.dims[op.axis(name, type.rank())];
  size = bounded(__int128_t{size} * parts);
}

void check_boundary(const Subject& op, Key<Attributes> side, const std::vector<Type>& outer,
                    const std::vector<Type>& inner, int64_t devices) {
  require_equal(cat("the number of ", side), inner.size(), outer.size());
  const Split manual = to_split(op.attributes()[attr::split], devices);
  for (size_t i = 0; i < outer.size(); ++i) {
    const Sharding sharding = boundary_of(op.attributes(), side, i, outer[i].rank(), devices).sharding;
    bool fits = inner[i].element == outer[i].element && inner[i].rank() == outer[i].rank() &&
                manual.determines(sharding.unreduced);
    for (int64_t axis = 0; fits && axis < outer[i].rank(); ++axis) {
      const int64_t whole = outer[i].dims[axis];
      const int64_t share = inner[i].dims[axis];
      if (whole == 0 && share == 0) continue;
      const Split& split = sharding.dims[axis];
      fits = whole > 0 && share > 0 && whole % share == 0 && split.count() % (whole / share) == 0 &&
             manual.determines(split.major(whole / share));
    }
    require(fits, "under the sharding of ", side, ' ', i, ", ", inner[i], " is not a share of ", outer[i]);
  }
}

void check_manual(const Subject& op, int64_t devices) {
  op.require_counts(op.operand_count(), op.result_count(), 1);
  const Region& body = op.region(0);
  check_boundary(op, attr::inputs, op.operands(), body.types(body.parameters()), devices);
  check_boundary(op, attr::outputs, op.results(), body.types(body.results()), devices);
}

void check_shard(const Subject& op, int64_t devices) {
  op.require_counts(1, 1);
  op.require_result(op.operand(0));
  const Attributes& attributes = op.attributes();
  if (attributes.has(attr::group)) attributes[attr::group];
  if (attributes.has(attr::sharding))
    to_constraint(attributes[attr::sharding], op.operand(0).rank(), devices);
}

/// Returns the type of the result.
Type check_exchange(const Subject& op, int64_t devices) {
  const bool has_root = op.opcode() == Opcode::CollectiveBroadcast && op.operand_count() == 2;
  op.require_counts(1 + has_root, 1, op.opcode() == Opcode::ReduceScatter);
  Type type = op.operand(0);
  if (op.opcode() == Opcode::CollectivePermute) {
    const Dims& sources = op.sizes(attr::sources, devices, -1);
    require(std::ranges::max(sources) < devices, "expected sources below ", devices, ", found ", sources);
    return type;
  }
  const int64_t size = check_groups(op, devices);
  if (has_root) require_equal("the root", op.operand(1), Type{ElementType::I32, {}});
  if (op.opcode() == Opcode::AllGather) multiply_axis(op, type, attr::dimension, size);
  if (op.opcode() == Opcode::ReduceScatter) {
    check_combiner(op);
    divide_axis(op, type, attr::dimension, size);
  }
  if (op.opcode() == Opcode::AllToAll) {
    divide_axis(op, type, attr::split_dimension, size);
    multiply_axis(op, type, attr::concat_dimension, size);
  }
  return type;
}

}  // namespace

void check_distributed(const Subject& op, int64_t devices) {
  require(devices > 1, "the program is for one device");
  switch (op.opcode()) {
    case Opcode::Manual: return check_manual(op, devices);
    case Opcode::Shard: return check_shard(op, devices);
    case Opcode::PartitionId:
    case Opcode::ReplicaId: op.require_counts(0, 1); return op.require_result({ElementType::U32, {}});
    case Opcode::AllReduce:
      op.require_counts(op.operand_count(), op.operand_count(), 1);
      check_groups(op, devices);
      check_combiner(op);
      return require_equal("the results", op.results(), op.operands());
    default: return op.require_result(check_exchange(op, devices));
  }
}

}  // namespace ferrule::ir::rules
