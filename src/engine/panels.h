// Rewrites a program for weights that are stored in panels.
#pragma once

#include <map>

#include "engine/weight_store.h"
#include "ir/graph.h"

namespace ferrule::engine {

/// `weights` has, by the position of a parameter, the index of its weight. Each that only products,
/// convolutions and lookups read is settled in panels of this width, unless it is settled already. The
/// program then takes them as they are stored. Those in panels are no longer stable, as nothing should be
/// derived from them.
void take_stored_weights(ir::Module& module, const std::map<size_t, size_t>& weights, WeightStore& store,
                         int64_t width);

}  // namespace ferrule::engine
