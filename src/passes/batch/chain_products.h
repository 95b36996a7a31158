#pragma once

#include "base/target.h"
#include "ir/graph.h"

namespace ferrule::passes {

/// Computes in strips the large arrays that only pass from one product to others, with the ops on the way.
ir::Region chain_products(ir::Region region, const Caches& caches);
bool may_have_chains(const ir::Region& region, const Caches& caches);

/// Reads a tall matrix once where a product along its rows leads to one down its columns.
ir::Region chain_sums(ir::Region region, const Caches& caches);
bool may_have_chained_sums(const ir::Region& region, const Caches& caches);

}  // namespace ferrule::passes
