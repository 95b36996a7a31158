// Cuts one block into runs.
#pragma once

#include <vector>

#include "partition/placement.h"

namespace ferrule::partition {

/// How often the body of a loop is taken to run.
inline constexpr double kAssumedTrips = 8;

/// Where a block stands in its program.
struct Standing {
  bool is_outermost = true;
  /// How often it is taken to run for each call of the program.
  double trips = 1;
};

/// The nodes must already include the effects, gains and refusals of what they hold; `sizes` has the number
/// of counted ops in each. A node that is moved to the host is given its refusal.
std::vector<Run> schedule(Block& block, const std::vector<int64_t>& sizes, const Limits& limits,
                          const Standing& standing);

}  // namespace ferrule::partition
