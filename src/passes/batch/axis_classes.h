// Which axes of a region's values run together, as the batch axes that `vmap` adds do.
#pragma once

#include <unordered_map>
#include <vector>

#include "ir/graph.h"

namespace ferrule::passes::batch {

/// How an op, with all that is inside it, treats a class of axes. From the weakest tie to the strongest.
enum class Coupling : uint8_t {
  /// Each position along the axes is computed from the same position alone.
  None,
  /// Some sum or other reduction runs along them, or the op cannot be repeated.
  Reduces,
  /// Positions meet in any other way.
  Mixes,
};

/// Covers a region and the control flow inside it, which must outlive this.
class AxisClasses {
 public:
  explicit AxisClasses(const ir::Region& region);

  int class_of(const ir::Region& region, ir::Value value, int64_t axis) const;
  /// The value's first axis in a class, or -1.
  int64_t axis_in(int axis_class, const ir::Region& region, ir::Value value) const;
  /// Of the op at this position of the outermost region.
  Coupling coupling(int axis_class, int position) const;

 private:
  struct Tie {
    int node;
    Coupling coupling;
  };

  int node(const ir::Region& region, ir::Value value, int64_t axis) const;
  int find(int node) const;
  void add_values(const ir::Region& region);
  void unite(const ir::Region& region, ir::Value value, const ir::Region& other_region, ir::Value other);
  void visit(const ir::Region& region, const ir::Op& op, const std::vector<int>& uses);
  void visit_control(const ir::Region& region, const ir::Op& op, const std::vector<int>& uses);
  void visit_factors(const ir::Region& region, const ir::Op& op);
  bool has_two_axes(int axis_class, const ir::Region& region, const ir::Op& op) const;

  const ir::Region& outermost_;
  /// For each value, the node of its first axis.
  std::unordered_map<const ir::Region*, std::vector<int>> first_nodes_;
  mutable std::vector<int> leaders_;
  /// For each op of the outermost region.
  std::vector<std::vector<Tie>> ties_;
};

}  // namespace ferrule::passes::batch
