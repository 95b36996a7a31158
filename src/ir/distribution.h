// Programs for several devices. Every device runs the same program, and is known by its rank, which is
// replica * partitions + partition.
//
// The ops of class Distributed. `groups` lists ranks, with -1 after each group; a rank's position is its
// place in its group. Unless noted, every rank is in one group, and the groups have one size, n.
//
//   all_gather            groups, dimension. Concatenates the operands of the group.
//   all_reduce            groups, of any sizes. For each operand, folds those of the group in the order of
//                         their positions. The region takes two scalars of the operands' one element type.
//   all_to_all            groups, split_dimension, concat_dimension.
//   reduce_scatter        groups, dimension. Position i gets the ith of n slices of the all_reduce.
//   collective_broadcast  groups; (operand, i32 root?). The operand of the position `root`, or else of the
//                         first. A rank that is in no group gets zeros.
//   collective_permute    sources: for each rank, the rank whose operand it gets, or -1 for zeros.
//   partition_id, replica_id
//   shard                 sharding?, group?. The operand, in that sharding (see ir/sharding.h), or in one
//   that
//                         all the values with this number share. The result has the type of the operand.
//   manual                split; inputs and outputs, which are dictionaries from decimal position to
//                         sharding. Runs its region once for each part of `split`, on shares of the operands.
//                         Along each axis, the ratio of the outer size to the inner says how much of the
//                         axis's split is manual; the rest of it splits the share inside the region.
//
// A send, recv or custom call with the attribute `partition` runs in that partition alone, and the others get
// its results.
//
// Outside manual regions, a sharded program speaks of whole arrays. passes/shard/ turns it into the program
// of one device, with collectives and without `shard` and `manual`.
#pragma once

#include <optional>
#include <vector>

#include "ir/builder.h"
#include "ir/sharding.h"

namespace ferrule::ir {

inline constexpr int64_t kMaxDevices = 1 << 16;

struct Grid {
  int64_t replicas = 1;
  int64_t partitions = 1;

  int64_t size() const { return replicas * partitions; }
  bool operator==(const Grid&) const = default;
};

/// Throws InvalidArgument unless the counts are positive and make at most kMaxDevices.
void check_grid(const Grid& grid);
/// That of a `Module::distribution`.
Grid grid_of(const Attributes& distribution);

/// What `Module::distribution` holds.
struct Distribution {
  Distribution() = default;
  /// Throws InvalidArgument where that does not fit the entry point.
  explicit Distribution(const Module& module);
  Attributes to_attributes() const;

  Grid grid;
  /// Of the entry point, where the program gives them.
  std::vector<std::optional<Constraint>> parameters;
  std::vector<std::optional<Constraint>> results;
  /// The axes of the program's meshes. A host can name only shardings that are made of these.
  std::vector<Split> mesh_axes;
};

using Groups = std::vector<Dims>;

Dims flatten_groups(const Groups& groups);
Groups groups_of(const Attributes& attributes);

/// The constraint of one operand (`side` is `inputs`) or result (`outputs`) of a manual op.
Constraint boundary_of(const Attributes& manual, Key<Attributes> side, size_t position, int64_t rank,
                       int64_t devices);

/// An i32 scalar: the entry of `table` for the device's rank.
Value look_up_rank(Builder& b, const Grid& grid, const Dims& table);

}  // namespace ferrule::ir
