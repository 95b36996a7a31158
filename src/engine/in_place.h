#pragma once

#include <vector>

#include "ir/graph.h"

namespace ferrule::engine {

/// Has each result overwrite its parameter, where they have one type, and returns those. The results from
/// `first_flag` on are scalars: if one is not zero, the call has failed and the parameters stay as they were.
std::vector<ir::Donation> update_in_place(ir::Module& module, std::vector<ir::Donation> updates,
                                          size_t first_flag);

}  // namespace ferrule::engine
