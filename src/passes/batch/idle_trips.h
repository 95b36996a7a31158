#pragma once

#include <vector>

#include "ir/graph.h"

namespace ferrule::passes::batch {

/// `vmap` of a `while` goes on while any member of the batch would, and leaves the others as they are. This
/// returns the `reduce` that asks for any member, or null. It has proved that a trip in which no member goes
/// on changes nothing that is used afterwards. `uses` is by value of the region around the loop.
const ir::Op* find_test_of_idle_trips(const ir::Op& loop, const std::vector<int>& uses);

}  // namespace ferrule::passes::batch
