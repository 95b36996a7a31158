// From a program for several devices (see ir/distribution.h) to one that the other passes take.
#pragma once

#include <vector>

#include "ir/distribution.h"

namespace ferrule::passes {

/// The parameters and results whose shardings the compiler may choose or extend; the others are as the
/// program gives them, or else replicated. A single flag stands for all.
struct OpenShardings {
  std::vector<bool> parameters;
  std::vector<bool> results;
};

/// A custom call by which a host asks for the sharding of its operand. Its opaque string is the host's key.
inline constexpr std::string_view kInspectShardingTarget = "InspectSharding";

struct ShardedProgram {
  /// One function, on one device's shares, without `shard` and `manual`.
  ir::Module module;
  std::vector<ir::Sharding> parameters;
  std::vector<ir::Sharding> results;
  /// The answers to those calls, which the module no longer has.
  std::vector<std::pair<std::string, ir::Sharding>> inspected;
};

/// Takes a verified module.
ShardedProgram partition(const ir::Module& module, const OpenShardings& open);

/// Makes one all_reduce of small sums that do not depend on each other.
ir::Region combine_all_reduces(ir::Region region);

/// Replaces collectives and device ids with the custom calls of runtime/collective/collective.h.
ir::Region lower_collectives(ir::Region region, const ir::Grid& grid);

}  // namespace ferrule::passes
