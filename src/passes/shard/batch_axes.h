#pragma once

#include "ir/graph.h"

namespace ferrule::passes::shard {

/// Where a gather or scatter addresses an axis with an iota, as `x[arange(n), labels]` does, makes that a
/// batching axis, along which it can be split without communication.
ir::Region expose_batch_axes(ir::Region region);

}  // namespace ferrule::passes::shard
