// Chooses a sharding for every value, by spreading those that the program gives along the factors of its ops.
#pragma once

#include <map>
#include <vector>

#include "ir/distribution.h"

namespace ferrule::passes::shard {

/// The shardings of one region. All split their axes evenly, and are independent of the manual regions
/// around.
struct RegionShardings {
  /// By value.
  std::vector<ir::Sharding> values;
  /// What each result is to become. A carried value has one sharding throughout its loop.
  std::vector<ir::Sharding> results;
  /// For the regions of loops, branches and manual ops, by the op's position.
  std::map<int, std::vector<RegionShardings>> regions;
};

/// Takes a region without calls, and a constraint for each of its parameters and results.
RegionShardings propagate(const ir::Region& main, const std::vector<ir::Constraint>& parameters,
                          const std::vector<ir::Constraint>& results, const ir::Grid& grid);

/// The devices of different replicas share nothing, like the parts of a manual region.
ir::Split replica_split(const ir::Grid& grid);

/// The manual factor of each axis of a value at the edge of a manual op, with the manual unreduced axes.
ir::Sharding manual_part(const ir::Sharding& outer, const Type& whole, const Type& share);

}  // namespace ferrule::passes::shard
