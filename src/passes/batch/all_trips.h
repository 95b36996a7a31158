// Computes values of a loop's body for all its trips at once, in front of the loop.
#pragma once

#include <unordered_map>

#include "ir/builder.h"
#include "passes/induction.h"

namespace ferrule::passes::batch {

/// The trips are the first axis of what this builds.
class AllTrips {
 public:
  AllTrips(ir::Builder& outside, const ir::Op& loop, int64_t trips, const Lines& lines);

  /// Whether `add` takes the op. `varies` says which values of the body differ between trips.
  bool accepts(const ir::Op& op, const std::vector<bool>& varies) const;
  /// The op's operands must be invariants, counters, or have been added or set.
  void add(const ir::Op& op, bool varies);
  void set(ir::Value value, ir::Value stack) { stacks_[value] = stack; }
  ir::Value stack_of(ir::Value value);

 private:
  /// The axis along which a dynamic_slice takes one row after another, or -1.
  int64_t walked_axis(const ir::Op& op) const;
  ir::Value rows(const ir::Op& op);
  ir::Value product_of(const ir::Op& op);

  ir::Builder& b_;
  const ir::Region& body_;
  const int64_t trips_;
  const Lines& lines_;
  std::unordered_map<ir::Value, ir::Value> invariants_;
  std::unordered_map<ir::Value, ir::Value> stacks_;
};

}  // namespace ferrule::passes::batch
