// Builds ops again for a narrower batch, or with the batch as the last axis, or both.
#pragma once

#include "ir/builder.h"
#include "passes/batch/axis_classes.h"

namespace ferrule::passes::batch {

struct Batch {
  int axis_class = 0;
  int64_t size = 0;
  /// How many members are computed at once.
  int64_t width = 0;
  /// Arrays whose last axis is shorter than this get the batch as their last axis.
  int64_t short_row = 0;

  bool is_split() const { return width < size; }
};

/// Stands for the values of one region. Where the batch is split, no op may couple its members; otherwise
/// none may mix them.
class Rebatcher {
 public:
  /// `start` is the i32 position of the strip, where the batch is split.
  Rebatcher(const AxisClasses& classes, const Batch& batch, const ir::Region& source, ir::Builder& builder,
            ir::Value start);

  /// Gives a value of the source as an array over the whole batch, with its axes in their first order.
  void import(ir::Value value, ir::Value whole);
  void rebuild(const ir::Op& op);
  /// The members being computed, with the axes in their first order or with the batch last.
  ir::Value get(ir::Value value, bool moved);
  bool prefers_moved(ir::Value value) const;
  /// The source's axes in the order in which they stand.
  Dims order_of(ir::Value value, bool moved) const;

 private:
  struct Forms {
    ir::Value natural = -1;
    ir::Value moved = -1;
  };

  int64_t axis_of(ir::Value value) const { return classes_.axis_in(batch_.axis_class, source_, value); }
  Type type_of(ir::Value value, bool moved) const;
  void set(ir::Value value, bool moved, ir::Value built);

  /// Appends the op with all its arrays in one form.
  void append(ir::Op op, bool moved);
  void iota(const ir::Op& op);
  void broadcast_or_transpose(const ir::Op& op);
  void axis_by_axis(ir::Op op);
  void scatter(ir::Op op);
  void control(const ir::Op& op);
  ir::Region rebuild_region(const ir::Region& inner);

  const AxisClasses& classes_;
  const Batch& batch_;
  const ir::Region& source_;
  ir::Builder& b_;
  ir::Value start_;
  std::unordered_map<ir::Value, Forms> forms_;
};

}  // namespace ferrule::passes::batch
