// What sharding needs to know of an op: which axes of its operands and results go together.
//
// As in an einsum, each axis is a factor, such as i, j and k in [i,k] x [k,j] -> [i,j]. An axis that a
// reshape or a grouped convolution takes apart is a product of several. Splitting a factor splits all its
// axes.
#pragma once

#include <optional>
#include <vector>

#include "ir/sharding.h"

namespace ferrule::passes::shard {

struct Factor {
  enum Role : uint8_t {
    /// Each device computes its own part of the results.
    Parallel,
    /// Each device computes a term of them.
    Reduced,
    /// Shardings pass along it, but the op needs it in one piece.
    Whole,
  };

  int64_t size;
  Role role;
};

/// For each axis of an array its factors, the major one first. An axis with none is never split.
using Axes = std::vector<Dims>;
/// For each factor.
using Splits = std::vector<ir::Split>;

struct Factoring {
  /// For `count` arrays of one shape, whose axes correspond.
  static Factoring alike(const Dims& dims, size_t count);

  int64_t add(int64_t size, Factor::Role role);
  /// What the sharding of one array says of the factors.
  Splits project(size_t array, const ir::Sharding& sharding) const;
  /// The split of an axis. A factor counts only where those before it are split into single elements.
  ir::Split compose(const Dims& axis, const Splits& splits) const;

  std::vector<Factor> factors;
  /// Of the operands and then the results.
  std::vector<Axes> arrays;
};

/// An op without a rule has no factors, and so is computed whole on every device.
Factoring factor(const ir::Region& region, const ir::Op& op);

/// The opcode of a combiner for which terms can be reduced in any order and have a neutral value.
std::optional<ir::Opcode> simple_reduction(const ir::Region& combiner);

/// The largest major factor of a split that gives every part as many of `size` elements.
ir::Split even_prefix(const ir::Split& split, int64_t size);

}  // namespace ferrule::passes::shard
