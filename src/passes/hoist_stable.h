#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace ferrule::passes {

/// Moves the work that depends only on stable parameters, such as transposing or converting a weight, out of
/// `main`. Returns it as a region with the parameters that `main` had, whose results `main` now takes as
/// further parameters; or nothing, with `main` unchanged, where there is none. Takes the result of
/// `lower_for_cpu`.
std::optional<ir::Region> hoist_stable_work(ir::Region& main, const std::vector<bool>& is_stable);

}  // namespace ferrule::passes
