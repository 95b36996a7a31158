// How an array is spread over devices. Devices are known by their ranks.
//
// There are no meshes here. An axis of a mesh, a part of one, a product of several and a tile assignment of
// HLO all come down to a table that gives each rank a part, so shardings from any source can be compared.
#pragma once

#include <memory>
#include <vector>

#include "ir/graph.h"

namespace ferrule::ir {

/// Deals out `count` parts to the ranks.
class Split {
 public:
  /// One part, which every rank has.
  Split() = default;
  /// Takes the part of each rank. Throws InvalidArgument unless every part has as many ranks.
  explicit Split(Dims parts);

  int64_t count() const { return count_; }
  bool is_whole() const { return count_ == 1; }
  int64_t part(int64_t rank) const { return is_whole() ? 0 : (*parts_)[rank]; }
  /// Empty for one part.
  Dims parts() const { return is_whole() ? Dims{} : *parts_; }

  /// Splits each part again. The result is even only where the two are independent.
  Split operator*(const Split& minor) const;
  /// The two factors of this split, of which the one asked for has `count` parts. That must divide `count()`.
  Split major(int64_t count) const;
  Split minor(int64_t count) const;
  /// What must follow a major factor to make this split.
  Split after(const Split& prefix) const { return minor(count_ / prefix.count_); }

  bool starts_with(const Split& prefix) const;
  /// Whether all pairs of a part of each have as many ranks, so that the two can split one array.
  bool is_independent_of(const Split& other) const;
  /// Whether ranks that share a part here share one there.
  bool determines(const Split& other) const;
  /// The largest major factors: that both have, and that is independent of `other`.
  Split common_prefix(const Split& other) const;
  Split independent_prefix(const Split& other) const;

  bool operator==(const Split& other) const { return count_ == other.count_ && starts_with(other); }

 private:
  Split(int64_t count, Dims parts);

  int64_t count_ = 1;
  std::shared_ptr<const Dims> parts_;
};

/// Its splits are independent of each other.
struct Sharding {
  Sharding() = default;
  /// Every rank has all of the array.
  explicit Sharding(int64_t rank) : dims(rank) {}

  bool is_replicated() const;
  /// The product of the splits of all axes but one, and of `unreduced`.
  Split tiles(int64_t except = -1) const;
  /// The type of one rank's share. Where a split is uneven, the last shares are padded to this size.
  Type local(const Type& whole) const;
  bool operator==(const Sharding&) const = default;

  /// For each axis.
  std::vector<Split> dims;
  /// The array is the reduction of what the parts of this split hold.
  Split unreduced;
  /// A commutative binary op; Add where nothing is unreduced.
  Opcode reduction = Opcode::Add;
};

/// A sharding as a program asks for it.
struct Constraint {
  /// Leaves everything open.
  static Constraint none(int64_t rank) { return {Sharding(rank), sequence(0, rank)}; }

  Sharding sharding;
  /// The axes that the compiler may split further, and what those further splits must be independent of.
  Dims open;
  Split replicated;
};

/// {0 = parts of axis 0, ..., unreduced = parts, reduction = "add", open = axes, replicated = parts}, less
/// what is whole or empty.
Attributes to_attributes(const Constraint& constraint);
/// Throws InvalidArgument unless that fits an array of this rank on this many devices.
Constraint to_constraint(const Attributes& attributes, int64_t rank, int64_t devices);
Split to_split(const Dims& parts, int64_t devices);

}  // namespace ferrule::ir
