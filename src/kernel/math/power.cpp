#include <cmath>
#include <numbers>

#include "kernel/math/real.h"
#include "kernel/math/reduction.h"

namespace ferrule::kernel::math {
namespace {

/// a^y for a >= 0, as 2^(y log2 a) in F64, whose spare bits absorb the growth of the error.
Expr positive_pow_f32(Expr a, Expr y) {
  const auto widen = [](Expr value) { return value.cast(Op::FloatCast, Scalar::F64); };
  const Decomposed parts = decompose(a);
  const Expr f = widen(parts.mantissa - 1);
  const Coefficients log2 =  // log2
      {1.4426950409394173,  -0.7213475252135505,  0.4808983206206841,  -0.3606728000781944,
       0.28854065355688274, -0.2405042009888988,  0.20609595670801667, -0.17904630244923167,
       0.15900509698940082, -0.15698967125306718, 0.15484239197949498, -0.08631406129239584};
  const Expr logarithm = mul_add(f, polynomial(f, log2), widen(with_log_limits(a, parts.exponent)));
  const Expr z = at_least(at_most(widen(y) * logarithm, 200), -200);
  const Whole n = round_product(z, 1, z.exponent_bias());
  const Expr r = z - n.value;
  const Expr scale = (n.bits << z.mantissa_bits()).as(z.type());
  const Coefficients exp2 =  // exp2
      {0.6931472028212269,   0.24022647895348664,   0.05550332539248854,
       0.009618439217662589, 0.0013398852031879882, 0.0001535292579276373};
  return mul_add(scale * r, polynomial(r, exp2), scale).cast(Op::FloatCast, Scalar::F32);
}

/// log(a) to about 64 bits, from the series 2 (s + s^3 / 3 + ...) with s = (m - 1) / (m + 1).
Sum precise_log(Expr a) {
  const Decomposed parts = decompose(a);
  const Expr f = parts.mantissa - 1;
  const Sum divisor = exact_ordered_sum(a.constant(2), f);
  const Expr reciprocal = 1 / divisor.high;
  const Expr s = f * reciprocal;
  const Sum back = exact_product(s, divisor.high);
  const Expr s_low = mul_add(-s, divisor.low, f - back.high - back.low) * reciprocal;

  const Sum square = exact_product(s, s);
  const Sum cube = exact_product(square.high, s);
  const Sum second = exact_product(cube.high, a.constant(0x1.5555555555555p-1));
  const Coefficients tail =  // atanh_tail
      {0.1999999999999999,  0.14285714285721923, 0.11111111108893697,  0.09090909422186905,
       0.07692279198774284, 0.06668132923457776, 0.058378753739150774, 0.05991010543963235};
  const Expr z = square.high;
  Expr low = mul_add(mul_add(square.low, s, cube.low), 2.0 / 3, second.low);
  low = mul_add(s_low, mul_add(z, 2, 2), low);
  low = mul_add(cube.high, mul_add(z + z, polynomial(z, tail), 0x1.5555555555555p-55), low);

  const Sum ln2 = split_ln2(a);
  const Sum first_sum = exact_ordered_sum(parts.exponent * ln2.high, s + s);
  const Sum second_sum = exact_ordered_sum(first_sum.high, second.high);
  low = low + mul_add(parts.exponent, ln2.low, first_sum.low + second_sum.low);
  const Sum result = exact_ordered_sum(second_sum.high, low);
  return {with_log_limits(a, result.high), result.low};
}

/// a^y for a >= 0. The error before the last rounding is well below half an ulp, so exact powers come out.
Expr positive_pow_f64(Expr a, Expr y) {
  const Sum logarithm = precise_log(a);
  const Sum z = exact_product(y, logarithm.high);
  const Whole n = round_product(z.high, std::numbers::log2e, 2 * a.exponent_bias());
  const Sum ln2 = split_ln2(a);
  const Sum r = exact_ordered_sum(mul_add(n.value, -ln2.high, z.high),
                                  mul_add(n.value, -ln2.low, mul_add(y, logarithm.low, z.low)));
  const Sum linear = exact_ordered_sum(a.constant(1), r.high);
  const Expr rest = mul_add(r.high * r.high, expm1_tail(r.high), mul_add(r.low, linear.high, linear.low));
  // 2^n is applied in two halves, each of which is a normal number.
  const Expr half = n.bits >> 1;
  const auto power_of_two = [&](Expr biased) { return (biased << a.mantissa_bits()).as(a.type()); };
  const Expr result = (linear.high + rest) * power_of_two(half) * power_of_two(n.bits - half);
  return select(abs(z.high) < 800, result, at_least(z.high * kInfinity, 0));
}

}  // namespace

Expr pow(Expr x, Expr y) {
  const Expr a = abs(x);
  const Expr general = x.type() == Scalar::F32 ? positive_pow_f32(a, y) : positive_pow_f64(a, y);
  const Expr magnitude = select((y == 0) | (x == 1) | ((x == -1) & (abs(y) > 0x1p60)), 1, general);
  const Expr is_whole = trunc(y) == y;
  const Expr is_odd = is_whole & (trunc(y * 0.5) != y * 0.5);
  const Expr is_undefined = ~is_whole & ((x < 0) & (x > -kInfinity));
  return select(is_undefined, kNan, select(is_odd & has_sign_bit(x), -magnitude, magnitude));
}

Expr rsqrt(Expr x) {
  // Dividers are narrower than the widest vectors, for which multiplying is several times as fast. That
  // takes a normal number.
  if (x.type() != Scalar::F32 || x.dag().target().vector_bytes < 64 || x.keeps_denormals())
    return 1 / sqrt(x);
  // Halving the bits halves the exponent. The two constants together give 10 bits, and a cubic step 30.
  const Expr guess = (0x5f0b3800 - (x.bits() >> 1)).as(x.type());
  const Expr y = guess * mul_add(-(x * guess), guess, 1.891);
  const Expr e = mul_add(-(x * y), y, 1);
  const Expr root = mul_add(y * e, mul_add(e, 0.375, 0.5), y);
  return select(x < 0, kNan,
                select(x < x.min_normal(), copy_sign(kInfinity, x), select(x == kInfinity, 0, root)));
}

Expr cbrt(Expr x) {
  // A third of the bits has a third of the exponent, and is within 4% of the root.
  const Expr is_small = abs(x) < x.min_normal();
  const auto scaled = [&](Expr value, int power) {
    return x.keeps_denormals() ? select(is_small, value * std::ldexp(1, power), value) : value;
  };
  const Expr a = scaled(abs(x), x.lift());
  const int dropped = bit_width(x.type()) - 32;
  const Expr upper = (a.bits() >> dropped).cast(Op::Truncate, Scalar::I32);
  const int one = 1 << (x.mantissa_bits() - dropped);
  const int offset = static_cast<int>((x.exponent_bias() * 2.0 / 3 - 1.0 / 30) * one);
  const Expr guess = (apply(Op::UDiv, upper, 3) + offset).cast(Op::ZeroExtend, a.bits().type()) << dropped;
  Expr root = guess.as(x.type());
  for (int step = 0; step < x.pick(3, 4); ++step) root = mul_add(a / (root * root) - root, 1.0 / 3, root);
  return copy_sign(select(a < x.min_normal(), 0, select(a < kInfinity, scaled(root, -x.lift() / 3), a)), x);
}

}  // namespace ferrule::kernel::math
