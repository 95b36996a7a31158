// Runs a region on one device's shares.
#pragma once

#include "passes/shard/propagate.h"
#include "passes/shard/reshard.h"

namespace ferrule::passes::shard {

/// Whether it is a call to kInspectShardingTarget, which a local region leaves out.
bool is_inspection(const ir::Op& op);

/// Appends the ops of `source`, with collectives between them, and returns the shares of its results in the
/// shardings `targets`.
ir::Values build_local_region(ir::Builder& b, const Resharder& resharder, const ir::Region& source,
                              const RegionShardings& layout, const std::vector<Share>& arguments,
                              const std::vector<ir::Sharding>& targets);

}  // namespace ferrule::passes::shard
