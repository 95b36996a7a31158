// Fusion groups: the ops that become one kernel.
#pragma once

#include <vector>

#include "base/bound.h"
#include "ir/graph.h"

namespace ferrule::plan {

/// A loop nest that stores some values, computing whatever they need that is not stored elsewhere.
struct Group {
  enum Kind : uint8_t {
    /// Stores `outputs` whole.
    Map,
    /// Stores one operand of a concatenate into its place.
    Piece,
    /// These write into the memory of their op's operands.
    Update,
    Scatter,
    Scan,
  };

  Kind kind = Map;
  /// The position of the op that the group was made for. Groups run in the order of these.
  int root = 0;
  /// For a Piece: the operand, and where it starts along the joined dimension.
  int piece = 0;
  int64_t start = 0;
  /// A Map's outputs each have the size of the domain, or of some leading dimensions of it.
  ir::Values outputs;
};

/// A dimension of the array that a group loops over.
struct DomainLoop {
  int64_t dim = 0;
  bool may_split = true;
  bool may_vectorise = true;
};

struct Domain {
  Dims dims;
  /// Outermost first.
  std::vector<DomainLoop> loops;

  /// As many of the first dimensions as have at most `size` points.
  Dims leading_dims(int64_t size) const;
};

Domain domain_of(const ir::Region& region, const Group& group);
/// Where each of the domain's dimensions may stop. Takes a group that has all its outputs.
Bounds bounds_of(const ir::Region& region, const Group& group, const Domain& domain);
/// Those that `passes::shorten_loops` has left in an attribute.
Bounds bounds_in(const ir::Op& op, Key<Dims> key, int64_t rank);

/// Axes up to this long may be unrolled, so that what they share is computed once.
inline constexpr int64_t kUnrolledExtent = 4;

struct Fusion {
  static constexpr int kComputed = -1;
  static constexpr int kInMemory = -2;

  /// In the order in which they run.
  std::vector<Group> groups;
  /// For each op: kComputed where every group that needs its result computes it; kInMemory where every
  /// group loads it; else the root of the one group that computes it, while the others load it.
  std::vector<int> computed_by;
};

}  // namespace ferrule::plan
