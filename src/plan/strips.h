// The two regions that the planner makes of a `strips` op. Both take the strip's i32 number first.
#pragma once

#include "ir/graph.h"

namespace ferrule::plan {

struct Strips {
  int64_t batch = 0;
  int64_t width = 0;

  int count() const { return static_cast<int>(ceil_div(batch, width)); }
  /// The op's region, with the number in place of the start.
  ir::Region numbered(const ir::Region& region) const;
  /// Takes the strip of each result and then the results, and returns those updated.
  ir::Region stores(const ir::Region& owner, const ir::Op& op) const;
};

}  // namespace ferrule::plan
