// A group that is still taking in producers: its loops so far, and how often they compute a value.
#pragma once

#include <functional>
#include <map>
#include <tuple>

#include "plan/access.h"
#include "plan/group.h"

namespace ferrule::plan {

class OpenGroup : public AccessMap {
 public:
  /// Told of each element that the group reads in order to find a position.
  using IndexReader = std::function<void(ir::Value, PositionId)>;

  OpenGroup(const ir::Region& region, Group group, IndexReader on_index_read);

  /// How often a value at this position is computed: once for each trip of the loops around it.
  double evaluations(PositionId at) const;
  bool uses_outermost_axis(PositionId at) const { return (axes_at(at) & kernel::axis_bit(0)) != 0; }
  /// The terms of the position with every dividend written out, as often as it occurs.
  int64_t term_count(PositionId at) const;
  /// The indices of a reduction's loops. Reductions of one shape and stage, in one place, share them.
  Position reduced_indices(PositionId at, const Dims& extents, int stage);
  /// The position at which an output of this type is stored, or -1 where it cannot be one.
  PositionId output_position(const Type& type);

  kernel::Indexer indexer;
  Group group;
  Domain domain;
  /// The point of the domain that the loops are at.
  PositionId whole = 0;
  /// The work of one point, as a measure of the code.
  int size = 0;
  /// Whether the innermost loop cannot run in vectors.
  bool is_scalar = false;

 private:
  struct Axis {
    /// Of its loop and of all loops around it.
    double trips = 1;
    /// Whether it belongs to a reduction inside the unrolled axis.
    bool is_inside_unrolled = false;
  };

  Index start_index(ir::Value array, PositionId at, int64_t high) override;
  Index add_axis(int64_t extent, Axis axis);
  kernel::AxisSet axes_at(PositionId at) const;
  /// -1 for the empty set.
  int innermost_axis(kernel::AxisSet set) const;

  IndexReader on_index_read_;
  std::vector<Axis> axes_;
  /// The domain's last axis where it is short enough to be unrolled; else -1.
  int unrolled_axis_ = -1;
  int64_t unrolled_extent_ = 1;
  std::map<std::tuple<int, int, Dims>, Position> nests_;
  std::map<std::tuple<ir::Value, PositionId, int64_t>, int> starts_;
};

}  // namespace ferrule::plan
