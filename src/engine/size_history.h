// The sizes that a segment has met, from which the samples of its general program come.
#pragma once

#include <map>
#include <vector>

#include "base/fork.h"
#include "engine/specialisation.h"

namespace ferrule::engine {

/// Arguments belong together if they differ at most in shapes, orders and the values of numbers. Any number
/// of threads may use it at once.
class SizeHistory {
 public:
  using Arguments = std::vector<aten::Datum>;

  /// None of these has data, but for the leaves that the source has read.
  struct Samples {
    /// The largest sizes so far, all at once, and the smallest. They keep simple relations among the sizes,
    /// but may break others. There are none until two calls differ.
    std::vector<Arguments> extremes;
    /// Likewise, some beyond the largest. They tell apart the sizes that have been equal by chance.
    std::vector<Arguments> beyond;
    /// The last few that needed a compile.
    std::vector<Arguments> earlier;
  };

  void note(SegmentArguments arguments);
  /// Whether some sizes have varied, and all of those are 1 in these arguments, which have been noted.
  bool are_units(SegmentArguments arguments);
  /// For arguments that have been noted, and that need a compile.
  Samples take_samples(SegmentArguments arguments, const Dims& leaves_read);

 private:
  /// By the axes of tensors, in their logical order, and the integers.
  struct Family {
    Dims least;
    Dims most;
    std::vector<Arguments> compiled;
  };

  BriefMutex mutex_;
  std::map<Dims, Family> families_;
};

}  // namespace ferrule::engine
