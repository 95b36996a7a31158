// Index algebra: sums of scaled atoms, simplified with value ranges so that division and remainder
// disappear wherever an access is really linear.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "base/type.h"

namespace ferrule::kernel {

/// One bit for each axis of an Indexer.
using AxisSet = unsigned __int128;
inline constexpr int kMaxAxes = 128;
constexpr AxisSet axis_bit(int axis) { return AxisSet{1} << axis; }

/// Inclusive.
struct Range {
  int64_t low = 0;
  int64_t high = 0;

  bool within(int64_t begin, int64_t end) const { return low >= begin && high < end; }
  bool outside(int64_t begin, int64_t end) const { return high < begin || low >= end; }
};

struct Term {
  int atom = 0;
  int64_t scale = 0;

  auto operator<=>(const Term&) const = default;
};

/// constant + sum of scale * atom. Terms are sorted by atom, and no scale is zero.
struct Index {
  int64_t constant = 0;
  std::vector<Term> terms;

  bool is_constant() const { return terms.empty(); }
  int64_t scale_of(int atom) const;
  auto operator<=>(const Index&) const = default;
};

Index operator+(const Index& a, const Index& b);
Index operator+(Index a, int64_t b);
Index operator*(Index a, int64_t b);
inline Index operator-(const Index& a, const Index& b) { return a + b * -1; }

/// One index for each dimension of an array.
using Position = std::vector<Index>;

struct Atom {
  enum Kind : uint8_t { Axis, Quotient, Remainder, Opaque };

  Kind kind = Axis;
  /// Axis: its number. Quotient and Remainder: the divisor. Opaque: a number of its maker's choosing.
  int64_t number = 0;
  /// The dividend. Quotients round down, and remainders are never negative.
  Index inner;
  Range range;
  AxisSet axes = 0;
};

/// Owns the atoms that indices refer to.
class Indexer {
 public:
  /// A new axis that counts from 0 up to `extent`. Throws ResourceExhausted beyond kMaxAxes.
  int add_axis(int64_t extent);
  int axis_count() const { return static_cast<int>(axis_atoms_.size()); }
  int axis_atom(int axis) const { return axis_atoms_[axis]; }
  Index axis(int axis) const { return {0, {{axis_atoms_[axis], 1}}}; }
  /// A value known only at run time. Equal numbers must mean equal values.
  Index opaque(int64_t number, Range range, AxisSet axes);

  Index quotient(const Index& dividend, int64_t divisor);
  Index remainder(const Index& dividend, int64_t divisor);
  /// The row-major offset of a position, and the reverse. A position may lie outside the array.
  Index flatten(const Position& position, const Dims& dims);
  Position unflatten(const Index& offset, const Dims& dims);

  const Atom& atom(int id) const { return atoms_[id]; }
  Range range(const Index& index) const;
  AxisSet axes(const Index& index) const;
  /// Whether every partial sum of the terms fits a signed 32-bit integer.
  bool fits_32_bits(const Index& index) const;

  /// Calls `visit` on the index and on every dividend inside it.
  template <typename Visit>
  void for_each_sum(const Index& index, const Visit& visit) const {
    visit(index);
    for (const Term& term : index.terms) {
      if (!atom(term.atom).inner.is_constant()) for_each_sum(atom(term.atom).inner, visit);
    }
  }

 private:
  /// dividend = divisor * whole + factor * high + low, where factor divides divisor and 0 <= low < factor.
  struct Parts {
    Index whole;
    int64_t factor = 1;
    Index high;
    Index low;
  };

  Parts take_apart(const Index& dividend, int64_t divisor) const;
  /// The atom that makes up the whole index but for its constant, where it is of this kind.
  const Atom* sole_atom(const Index& index, Atom::Kind kind) const;
  /// Joins the digits of one number, such as 4 * (x / 4) + x % 4.
  bool join_digits(Index& index);
  Index intern(Atom atom);

  std::vector<Atom> atoms_;
  std::vector<int> axis_atoms_;
  std::map<std::tuple<Atom::Kind, int64_t, Index>, int> ids_;
};

}  // namespace ferrule::kernel
