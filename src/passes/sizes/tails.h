// What the masks of a program with run-time sizes say about the ends of its arrays.
#pragma once

#include "base/bound.h"
#include "ir/graph.h"

namespace ferrule::passes::sizes {

/// Along an axis, all elements from the bound on have one value.
struct Tail {
  int64_t axis = 0;
  Bound bound;
  /// Of rank 0.
  Tensor value;
};

struct Facts {
  /// Null where nothing is known of the axis.
  const Tail* tail(int64_t axis) const;

  /// Whether this is the program's vector of sizes.
  bool is_sizes = false;
  /// What every element equals, if that is a multiple of a size or else a constant.
  Bound size;
  std::optional<Tensor> constant;
  std::vector<Tail> tails;
};

/// For each value of the region, but not of those inside it.
std::vector<Facts> find_facts(const ir::Region& region, const std::vector<Facts>& parameters);

/// For each axis of a reduce's inputs, a bound beyond which they all change nothing.
Bounds neutral_tails(const ir::Op& reduce, const std::vector<Facts>& facts, int64_t rank);

bool is_zero(const Tensor& scalar);

}  // namespace ferrule::passes::sizes
