// Which results of a segment autograd would record, told without running it.
#pragma once

#include <vector>

#include "aten/graph.h"

namespace ferrule::aten {

/// For each result of a pure region, the positions of the parameters that its gradient may reach. Where that
/// cannot be told, as through a branch, it names too many.
std::vector<Dims> gradient_sources(const Region& region);

}  // namespace ferrule::aten
