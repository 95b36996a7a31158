// Runs one op on the shares of its operands.
#pragma once

#include "passes/shard/factors.h"
#include "passes/shard/reshard.h"

namespace ferrule::passes::shard {

/// An array's claim that the op be split as the array is.
struct Vote {
  const ir::Sharding* sharding;
  int weight;
};

/// Chooses the splits of the factors, given a vote for each array. They are even, independent of each other
/// and of `taken`, and can be had in every array.
Splits choose_splits(const Factoring& factoring, const std::vector<Vote>& votes, ir::Split taken);

/// Marks as whole the factors that this op, with these operands, cannot have split after all.
void restrict_factors(ir::Builder& b, const ir::Op& op, const ir::Values& operands, Factoring& factoring);

/// `op` is an op of `source`, and `operands` are shares of its operands under these splits. The results are
/// unreduced where a reduced factor is split.
std::vector<Share> build_local_op(ir::Builder& b, Resharder& resharder, const ir::Region& source,
                                  const ir::Op& op, ir::Values operands, const Factoring& factoring,
                                  const Splits& splits);

ir::Sharding sharding_of(const Factoring& factoring, size_t array, const Splits& splits);

}  // namespace ferrule::passes::shard
