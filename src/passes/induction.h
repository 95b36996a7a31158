// Finds the counters of a loop.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace ferrule::passes {

/// Holds every value of every integer type, and their sums.
using Wide = __int128_t;

/// The values, from `low` to `high`, that the elements of an integer or bool array may have.
struct ValueRange {
  Wide low = 0;
  Wide high = 0;

  /// Every value of the type. For a type that is neither an integer nor bool it means nothing.
  static ValueRange of(ElementType element);
  bool is_point() const { return low == high; }
  bool within(const ValueRange& other) const { return low >= other.low && high <= other.high; }
};

/// An element of an integer or bool tensor.
Wide element_of(const Tensor& tensor, int64_t position);

/// A scalar integer carried value that grows by a constant in each iteration.
struct Counter {
  /// Among the loop's operands.
  int position;
  Wide step;
};

struct LoopCounters {
  std::vector<Counter> counters;
  /// Where the condition is `counter < limit`, with a positive step and an invariant limit: that counter,
  /// and the limit as a constant or as a position among the loop's operands.
  std::optional<Counter> tested;
  std::optional<Wide> constant_limit;
  int limit_position = -1;
  /// Known only where the condition has no effects.
  std::optional<int64_t> trip_count;
};

/// The operands of `loop` are values of `region`.
LoopCounters find_counters(const ir::Region& region, const ir::Op& loop);

/// An integer that is `first + step * trip`, and never wraps.
struct Line {
  Wide first = 0;
  Wide step = 0;

  ValueRange range(int64_t trips) const;
};

/// By value of a loop's body.
using Lines = std::vector<std::optional<Line>>;
/// For a loop whose trips are known.
Lines find_lines(const ir::Region& region, const ir::Op& loop, const LoopCounters& found);

/// The positions of the carried arrays of which each trip writes another row, until all are written, and
/// which the loop never reads.
Dims find_filled(const ir::Op& loop, int64_t trips, const Lines& lines);

/// Whether the body of a loop returns a carried value as it came, directly or through inner loops.
bool passes_through(const ir::Region& body, size_t position);

}  // namespace ferrule::passes
