// Turns the annotations of a sharded program into `shard` and `manual` ops.
#pragma once

#include "stablehlo/import/devices.h"

namespace ferrule::stablehlo {

/// Wraps each value in a `shard` op. Does nothing where there are no annotations.
ir::Values constrain(const OpReader& op, ir::Builder& builder, ir::Values values,
                     const std::vector<Annotation>& annotations);

/// For Shardy's ops that return their operand, of which some say how it is sharded.
ir::Values import_shardy_identity(const OpReader& op, const Devices& devices, ir::Builder& builder,
                                  ir::Values operands);

/// The custom calls Sharding, SPMDFullToShardShape and SPMDShardToFullShape, in a partitioned program.
bool is_sharding_call(const OpReader& op);
ir::Values import_sharding_call(SourceOp& op);

/// Adds `partition` to the attributes of an op with effects that is to run in one partition only.
void pin_to_partition(const SourceOp& op, Attributes& attributes);

}  // namespace ferrule::stablehlo
