#include "plan/moves.h"

#include <map>
#include <unordered_map>
#include <utility>

namespace ferrule::plan {

Moves order_moves(const std::vector<BufferId>& sources, const std::vector<BufferId>& targets,
                  const MoveRules& rules) {
  Moves moves;
  std::map<BufferId, BufferId> pending;
  std::unordered_map<BufferId, int> readers;
  for (size_t i = 0; i < targets.size(); ++i) {
    if (sources[i] == targets[i]) continue;
    pending[targets[i]] = sources[i];
    ++readers[sources[i]];
  }
  // Fills a buffer that nothing needs any more, and then the one that this frees.
  const auto fill = [&](BufferId to) {
    // The memory that `to` has once the trades so far are made.
    BufferId memory = to;
    for (auto move = pending.find(to); move != pending.end() && readers[to] == 0; move = pending.find(to)) {
      const BufferId from = pending.extract(move).mapped();
      if (--readers[from] == 0 && (pending.contains(from) ? rules.can_rotate(from) : rules.is_spare(from))) {
        moves.trades.push_back({to, from});
      } else {
        moves.copies.push_back({memory, from});
        memory = from;
      }
      to = from;
    }
  };
  for (BufferId to : targets) fill(to);

  // What is left are cycles.
  while (!pending.empty()) {
    auto& [first, source] = *pending.begin();
    if (rules.can_rotate(first)) {
      const BufferId start = first;
      for (BufferId to = start, from = 0; (from = pending.extract(to).mapped()) != start; to = from)
        moves.trades.push_back({to, from});
      continue;
    }
    const BufferId freed = std::exchange(source, rules.add_twin(source));
    moves.copies.push_back({source, freed});
    readers[source] = std::exchange(readers[freed], 0);
    fill(freed);
  }
  return moves;
}

}  // namespace ferrule::plan
