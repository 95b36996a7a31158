// Operators over a Dag's nodes, so that formulas read as formulas.
#pragma once

#include <concepts>
#include <limits>
#include <vector>

#include "kernel/dag.h"

namespace ferrule::kernel::math {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

class Expr {
 public:
  Expr(Dag& dag, NodeId id) : dag_(&dag), id_(id) {}

  Dag& dag() const { return *dag_; }
  NodeId id() const { return id_; }
  Scalar type() const { return dag_->type(id_); }
  std::optional<uint64_t> constant_bits() const { return dag_->constant_bits(id_); }

  /// A constant of this expression's type.
  Expr constant(double value) const { return {*dag_, dag_->real(type(), value)}; }
  Expr cast(Op op, Scalar to) const { return {*dag_, dag_->cast(op, to, id_)}; }
  /// The same bits, as an integer of the same width or as another type.
  Expr bits() const;
  Expr as(Scalar to) const { return cast(Op::Bitcast, to); }

  /// Chooses by the precision of this expression, which is a float.
  template <typename T>
  T pick(const T& f32, const T& f64) const {
    return type() == Scalar::F32 ? f32 : f64;
  }
  int mantissa_bits() const { return pick(23, 52); }
  int exponent_bias() const { return pick(127, 1023); }
  double min_normal() const { return pick(0x1p-126, 0x1p-1022); }
  bool keeps_denormals() const { return dag_->target().keeps_denormals; }
  /// Anything smaller counts as zero.
  double least_positive() const { return keeps_denormals() ? pick(0x1p-149, 0x1p-1074) : min_normal(); }
  /// A multiple of 3 that is large enough for 2^lift() to make every denormal normal.
  int lift() const { return pick(27, 57); }

 private:
  Dag* dag_;
  NodeId id_;
};

/// An expression, or a number that takes the type of the expression beside it.
class Operand {
 public:
  Operand(Expr expr) : expr_(expr) {}
  Operand(double real) : real_(real) {}
  Operand(std::integral auto integer) : integer_(static_cast<int64_t>(integer)) {}

  /// One of the two must be an expression.
  Expr beside(const Operand& other) const;

 private:
  std::optional<Expr> expr_;
  std::optional<int64_t> integer_;
  double real_ = 0;
};

Expr apply(Op op, Expr a);
Expr apply(Op op, Operand a, Operand b);
Expr select(Expr condition, Operand on_true, Operand on_false);
/// a * b + c, with one rounding where the target has that, and otherwise two.
Expr mul_add(Operand a, Operand b, Operand c);
/// The same with one rounding, even where that is slow.
Expr fma(Expr a, Expr b, Expr c);
/// `needed ? function(x, y) : otherwise`.
Expr call_libm(LibmFunction function, Expr needed, Expr x, Expr y, Expr otherwise);

inline Expr operator+(Operand a, Operand b) { return apply(Op::Add, a, b); }
inline Expr operator-(Operand a, Operand b) { return apply(Op::Sub, a, b); }
inline Expr operator*(Operand a, Operand b) { return apply(Op::Mul, a, b); }
inline Expr operator/(Operand a, Operand b) { return apply(Op::Div, a, b); }
inline Expr operator&(Operand a, Operand b) { return apply(Op::And, a, b); }
inline Expr operator|(Operand a, Operand b) { return apply(Op::Or, a, b); }
inline Expr operator^(Operand a, Operand b) { return apply(Op::Xor, a, b); }
inline Expr operator<<(Operand a, Operand b) { return apply(Op::Shl, a, b); }
/// Shifts in zeros.
inline Expr operator>>(Operand a, Operand b) { return apply(Op::LShr, a, b); }
inline Expr operator-(Expr a) { return apply(Op::Neg, a); }
inline Expr operator~(Expr a) { return apply(Op::Not, a); }

// Integers compare as signed.
inline Expr operator==(Operand a, Operand b) { return apply(Op::Eq, a, b); }
inline Expr operator!=(Operand a, Operand b) { return apply(Op::Ne, a, b); }
inline Expr operator<(Operand a, Operand b) { return apply(Op::Lt, a, b); }
inline Expr operator<=(Operand a, Operand b) { return apply(Op::Le, a, b); }
inline Expr operator>(Operand a, Operand b) { return apply(Op::Lt, b, a); }
inline Expr operator>=(Operand a, Operand b) { return apply(Op::Le, b, a); }

inline Expr abs(Expr x) { return apply(Op::Abs, x); }
inline Expr sqrt(Expr x) { return apply(Op::Sqrt, x); }
inline Expr trunc(Expr x) { return apply(Op::Trunc, x); }
inline Expr copy_sign(Operand magnitude, Operand sign) { return apply(Op::CopySign, magnitude, sign); }
inline Expr is_nan(Expr x) { return apply(Op::Ne, x, x); }
inline Expr is_infinite(Expr x) { return abs(x) == kInfinity; }
inline Expr is_finite(Expr x) { return abs(x) < kInfinity; }
/// True for -0 too.
inline Expr has_sign_bit(Expr x) { return x.bits() < 0; }
/// Cheaper than Min and Max. A NaN in `x` stays.
inline Expr at_most(Expr x, Operand limit) { return select(limit < x, limit, x); }
inline Expr at_least(Expr x, Operand limit) { return select(x < limit, limit, x); }

/// Lowest power first. tools/fit_polynomials.py makes the lists, each under the name given beside it.
using Coefficients = std::vector<double>;
/// By Estrin's scheme, whose latency grows with the logarithm of the degree.
Expr polynomial(Expr x, const Coefficients& coefficients);

/// A product rounded to a whole number, of magnitude below 2^22 (f32) or 2^51 (f64).
struct Whole {
  Expr value;
  /// An integer whose low bits hold `value + offset`.
  Expr bits;
};
Whole round_product(Expr x, double factor, int offset = 0);

/// An unevaluated sum, in which `low` holds the rounding error of `high`.
struct Sum {
  Expr high;
  Expr low;
};
Sum exact_sum(Expr a, Expr b);
/// Needs |a| >= |b|, or a = 0.
Sum exact_ordered_sum(Expr a, Expr b);
/// Exact unless it comes near overflow or underflow.
Sum exact_product(Expr a, Expr b);

}  // namespace ferrule::kernel::math
