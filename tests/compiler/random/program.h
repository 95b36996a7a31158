// Seeded random programs, whose results do not depend on how they are compiled.
#pragma once

#include <functional>

#include "ir/graph.h"

namespace ferrule::testing {

struct Example {
  ir::Module module;
  std::vector<Tensor> arguments;
};

/// Every float in the program is a whole number that its type holds exactly, and so is every partial sum,
/// whatever the order. Results can therefore be compared exactly, but for the sign of zero. The ops that keep
/// this so, and those that end loops, have a location.
Example random_example(uint64_t seed);

/// Removes what it can from a random example while `fails` holds.
Example shrink(Example example, const std::function<bool(const Example&)>& fails);

/// Empty where the tensors hold the same values, with NaNs equal and zeros equal. Otherwise the first
/// difference.
std::string difference(const std::vector<Tensor>& found, const std::vector<Tensor>& expected);

/// Those that FERRULE_SEEDS names, or else the first `count`.
Dims seeds(int64_t count);

}  // namespace ferrule::testing
