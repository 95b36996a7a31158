// How far along an axis the elements matter, in a program whose sizes are only known when it runs.
//
// Such a program is an ordinary static one, at some capacity. Its first parameter, an i32 vector, holds the
// *sizes*, each at least 1. The elements that matter always form a box at an array's origin.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/type.h"

namespace ferrule {

/// A number of elements, as a function of the sizes. The default one is the whole axis.
class Bound {
 public:
  /// ceil((sizes[size] * scale + offset) / divisor).
  struct Term {
    int64_t size = 0;
    int64_t scale = 1;
    int64_t offset = 0;
    int64_t divisor = 1;

    auto operator<=>(const Term&) const = default;
  };

  Bound() = default;
  explicit Bound(Term term) : terms_{term} {}

  bool is_whole() const { return terms_.empty(); }
  /// The bound is the largest of them.
  const std::vector<Term>& terms() const { return terms_; }
  /// From 1 to `extent`.
  int64_t at(const int32_t* sizes, int64_t extent) const;

  /// At least ceil((this * scale + offset) / divisor), for a positive scale and divisor.
  Bound mapped(int64_t scale, int64_t offset = 0, int64_t divisor = 1) const;
  /// At least both.
  Bound operator|(const Bound& other) const;
  auto operator<=>(const Bound&) const = default;

 private:
  std::vector<Term> terms_;
};

/// One for each axis.
using Bounds = std::vector<Bound>;

bool are_whole(const Bounds& bounds);
Bounds operator|(Bounds a, const Bounds& b);

/// Where an axis of an array is once that is reshaped, and the bound there that covers the same elements.
/// Nothing where the axis merges into the one before.
std::optional<std::pair<int64_t, Bound>> reshaped(const Bound& bound, int64_t axis, const Dims& from,
                                                  const Dims& to);
Bounds reshaped(const Bounds& bounds, const Dims& from, const Dims& to);

/// As an attribute.
Dims write_bounds(const Bounds& bounds);
/// Throws InvalidArgument unless they are for this rank, and for so many sizes.
Bounds read_bounds(const Dims& numbers, int64_t rank, int64_t size_count = INT32_MAX);

}  // namespace ferrule
