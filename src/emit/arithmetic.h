// Follows a model's own arithmetic on sizes.
//
// It may do anything between the probes, as `n == 5000` does. So a formula that was fitted to one of its
// results holds only under a *premise*: that it equals the operation itself, on the formulas of its operands.
#pragma once

#include <set>

#include "base/size_step.h"
#include "emit/formulas.h"

namespace ferrule::emit {

/// Each of the finder's points has a list of steps, all with the same forms, and a value in each of
/// `extents`. Returns the premises. Results that no simple formula fits become terms of the finder.
std::set<std::string> follow_arithmetic(const std::vector<std::span<const SizeStep>>& steps,
                                        const std::vector<Dims>& extents, FormulaFinder& finder);

}  // namespace ferrule::emit
