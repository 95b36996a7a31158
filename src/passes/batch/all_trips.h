// Computes values of a loop's body for all its trips at once, outside the loop.
#pragma once

#include <unordered_map>

#include "ir/builder.h"
#include "passes/induction.h"
#include "passes/query.h"
#include "passes/rewrite.h"

namespace ferrule::passes::batch {

inline constexpr int64_t kMaxStoredBytes = 32 << 20;
/// In additions: what a value must cost for storing it to be cheaper.
inline constexpr int kWorthStoring = 16;

/// Offers `rule` each loop whose trips are known, and are enough to fill vectors.
ir::Region rewrite_scans(
    ir::Region region,
    const std::function<Replacement(ir::Builder&, const ir::Op& loop, const LoopCounters&)>& rule);

/// By value of the body.
struct Known {
  /// Whether it can be computed without the loop's state.
  std::vector<bool> is_known;
  /// Whether it differs between trips.
  std::vector<bool> varies;
  /// What computing a known one costs in each trip, up to kWorthStoring.
  std::vector<int> costs;
  /// Whether a second computation of a known one could round differently.
  std::vector<bool> is_delicate;
};

/// The trips are the first axis of what this builds.
class AllTrips {
 public:
  AllTrips(ir::Builder& outside, const ir::Op& loop, int64_t trips, const Lines& lines);

  /// `given` are the positions of the carried values that are known, besides the counters. Delicate values
  /// count as unknown, unless `takes_delicate`.
  Known find_known(const std::vector<size_t>& given, bool takes_delicate) const;
  /// Whether `add` takes the op, and it is no better left in the loop.
  bool suits(const ir::Op& op, const std::vector<bool>& varies) const;
  int cost_of(const ir::Op& op) const;
  /// The bytes for each trip that the op needs in memory because it is a product, which cannot fuse.
  int64_t product_bytes(const ir::Op& op, const std::vector<bool>& varies) const;

  /// The op's operands must be invariants, counters, or have been added or set.
  void add(const ir::Op& op, bool varies);
  void set(ir::Value value, ir::Value stack) { stacks_[value] = stack; }
  ir::Value stack_of(ir::Value value);

 private:
  bool has_rule(const ir::Op& op, const std::vector<bool>& varies) const;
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
