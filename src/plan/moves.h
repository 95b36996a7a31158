// Moves a region's results to their buffers as if all at once.
#pragma once

#include <functional>
#include <vector>

#include "plan/plan.h"

namespace ferrule::plan {

struct Move {
  BufferId to;
  BufferId from;
};

/// The copies come first, and then the trades of addresses.
struct Moves {
  std::vector<Move> copies;
  std::vector<Move> trades;
};

struct MoveRules {
  /// Whether a source that is no target may trade addresses.
  std::function<bool(BufferId)> is_spare;
  /// The same for one that is a target too.
  std::function<bool(BufferId)> can_rotate;
  /// Makes a temporary of a buffer's size.
  std::function<BufferId(BufferId)> add_twin;
};

Moves order_moves(const std::vector<BufferId>& sources, const std::vector<BufferId>& targets,
                  const MoveRules& rules);

}  // namespace ferrule::plan
