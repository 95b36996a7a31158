// Gathers ops of a region into one `strips` op.
#pragma once

#include <unordered_set>

#include "passes/batch/rebatch.h"
#include "passes/rewrite.h"

namespace ferrule::passes::batch {

/// Ops and values are those of `source`, and `next` is the region that takes its place.
class StripsBuilder {
 public:
  StripsBuilder(const AxisClasses& classes, const Batch& batch, const ir::Region& source, Successor& next,
                ir::Location location);

  /// Ops come in their order. What they read from others must be in `next` already.
  void add(const ir::Op& op);
  /// Makes a result of an added op, which has the batch, a result of the strips. With `may_move`, it is
  /// stored with the batch last where the strips hold it so.
  void add_output(ir::Value value, bool may_move);
  /// Appends the op to `next`, where its results then stand for the outputs. Without outputs it does nothing.
  void finish() &&;

 private:
  const AxisClasses& classes_;
  const Batch& batch_;
  const ir::Region& source_;
  Successor& next_;
  ir::Op strips_;
  ir::Builder inside_;
  Rebatcher rebatcher_;
  /// What the strips compute or capture.
  std::unordered_set<ir::Value> known_;
  /// Each with the order in which its axes are stored.
  std::vector<std::pair<ir::Value, Dims>> outputs_;
  ir::Values pieces_;
};

}  // namespace ferrule::passes::batch
