#include <cmath>
#include <numbers>

#include "kernel/bits.h"
#include "kernel/math/real.h"
#include "kernel/math/reduction.h"

namespace ferrule::kernel::math {
namespace {

/// log(1 + f), where 1 + f is the mantissa of a Decomposed.
Expr log_mantissa(Expr f) {
  if (f.type() == Scalar::F32) {
    const Coefficients tail =  // log1p
        {-0.499999911, 0.333339483, -0.250017852, 0.199621409,
         -0.165699631, 0.149169281, -0.14310874,  0.0874158069};
    return mul_add(f * f, polynomial(f, tail), f);
  }
  // log(1 + f) = 2 atanh(s), and 2 s = f - s f keeps the rounding of s out of the leading term.
  const Expr s = f / (2 + f);
  const Expr z = s * s;
  const Coefficients tail =  // atanh
      {0.3333333333333367,  0.19999999999708362, 0.14285714371007247, 0.11111099302564635,
       0.09091781467631779, 0.0765704010683763,  0.07397852798396047};
  return mul_add(s, mul_add(z + z, polynomial(z, tail), -f), f);
}

Decomposed decompose_normal(Expr x) {
  const Expr lowest = x.constant(std::numbers::sqrt2 / 2).bits();
  const Expr offset = x.bits() - lowest;
  const Expr field = offset & ~low_bits(x.mantissa_bits());
  // Few processors convert vectors of 64-bit integers, and the exponent is in the upper half.
  const int dropped = bit_width(x.type()) - 32;
  const Expr upper = (offset >> dropped).cast(Op::Truncate, Scalar::I32);
  const Expr exponent = apply(Op::AShr, upper, x.mantissa_bits() - dropped);
  return {(x.bits() - field).as(x.type()), exponent.cast(Op::SignedToFloat, x.type()), field};
}

}  // namespace

Decomposed decompose(Expr x) {
  if (!x.keeps_denormals()) return decompose_normal(x);
  const Expr is_small = x < x.min_normal();
  const Decomposed parts = decompose_normal(select(is_small, x * std::ldexp(1, x.lift()), x));
  return {parts.mantissa, select(is_small, parts.exponent - x.lift(), parts.exponent), parts.exponent_field};
}

Expr with_log_limits(Expr x, Expr ordinary) {
  const Expr below = select(x < 0, kNan, x.constant(-kInfinity));
  return select(x < x.least_positive(), below, select(x < kInfinity, ordinary, x));
}

Expr log(Expr x) {
  // The limits enter through the exponent, beside the long chain of the polynomial.
  const Decomposed parts = decompose(x);
  return mul_add(with_log_limits(x, parts.exponent), std::numbers::ln2, log_mantissa(parts.mantissa - 1));
}

Expr log2(Expr x) {
  const Decomposed parts = decompose(x);
  return mul_add(log_mantissa(parts.mantissa - 1), std::numbers::log2e, with_log_limits(x, parts.exponent));
}

Expr log1p(Expr x) {
  // With 1 + x = 2^k (1 + f), f = x 2^-k + (2^-k - 1) keeps the bits of x that 1 + x drops.
  const Expr sum = 1 + x;
  const Decomposed parts = decompose_normal(sum);
  const Expr scale = at_least(x.constant(1).bits() - parts.exponent_field, 0).as(x.type());
  const Expr f = (x.bits() - parts.exponent_field).as(x.type()) + (scale - 1);
  return copy_sign(mul_add(with_log_limits(sum, parts.exponent), std::numbers::ln2, log_mantissa(f)), x);
}

}  // namespace ferrule::kernel::math
