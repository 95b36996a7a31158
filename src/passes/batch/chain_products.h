#pragma once

#include "base/target.h"
#include "ir/graph.h"

namespace ferrule::passes {

/// Computes in strips the large arrays that only pass from one product to others, with the ops on the way.
ir::Region chain_products(ir::Region region, const Caches& caches);
bool may_have_chains(const ir::Region& region, const Caches& caches);

}  // namespace ferrule::passes
