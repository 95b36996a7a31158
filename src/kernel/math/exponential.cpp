#include <cmath>
#include <numbers>

#include "kernel/math/real.h"
#include "kernel/math/reduction.h"

namespace ferrule::kernel::math {
namespace {

using std::numbers::ln2;
using std::numbers::log2e;

/// e^x = 2^n (1 + excess). Meaningless where e^x is not a normal number.
struct Exponential {
  Expr excess;
  /// n, in the place where floats keep their exponent.
  Expr exponent_field;

  Expr value() const { return ((1 + excess).bits() + exponent_field).as(excess.type()); }

  /// For a result below the normal numbers, by less than 2^lift(). Adding a lifted smallest normal number
  /// rounds the lifted result as a denormal is rounded. No denormal is computed with, which some processors
  /// do slowly.
  Expr denormal_value() const {
    const int64_t lift = int64_t{excess.lift()} << excess.mantissa_bits();
    const Expr lifted = (value().bits() + lift).as(excess.type());
    const Expr base = excess.constant(std::ldexp(excess.min_normal(), excess.lift()));
    return ((lifted + base).bits() - base.bits()).as(excess.type());
  }

  /// `is_small` says that the result is not normal, and `vanishes` that it rounds to zero.
  Expr value(Expr is_small, Expr vanishes) const {
    if (!excess.keeps_denormals()) return select(is_small, 0, value());
    return select(vanishes, 0, select(is_small, denormal_value(), value()));
  }
};

Exponential exponential(Expr x) {
  const Whole n = round_product(x, log2e);
  const Sum step = split_ln2(x);
  const Expr r_high = mul_add(n.value, -step.high, x);
  const Expr r = mul_add(n.value, -step.low, r_high);
  // F64 spends two more operations to keep the rounding of r out of the result.
  const Expr excess = x.type() == Scalar::F32 ? mul_add(r * r, expm1_tail(r), r)
                                              : r_high + mul_add(r * r, expm1_tail(r), n.value * -step.low);
  return {excess, n.bits << x.mantissa_bits()};
}

/// Beyond this, e^-x is lost beside 1.
double negligible_exponent(Expr x) { return x.pick(18.0, 38.0); }

/// e^a / 2, for a >= 0, which is finite a little further than e^a.
Expr half_exp(Expr a) {
  Exponential e = exponential(a);
  e.exponent_field = e.exponent_field - (int64_t{1} << a.mantissa_bits());
  return select(a <= a.pick(89.415985, 710.4758600739439), e.value(), a + kInfinity);
}

/// e^x - 1, as long as 1 is not lost beside e^x.
Expr moderate_expm1(Expr x) {
  const Exponential e = exponential(x);
  const Expr scale = (x.constant(1).bits() + e.exponent_field).as(x.type());
  return mul_add(scale, e.excess, scale - 1);
}

Expr erf_beyond_one(Expr a) {
  if (a.type() == Scalar::F32) {
    const Expr root = polynomial(at_most(a, 4) - 1,  // root_erfc
                                 {0.629769504, -0.415485412, 0.00432420988, 0.0508100353, -0.00372900418,
                                  -0.00549167395, 0.00132767612, 2.20248603e-05, -2.50419052e-05});
    const Expr square = root * root;
    return mul_add(-square, square, 1);
  }
  const Expr log_erfc =
      polynomial(at_most(a, 6) - 1,  // log_erfc
                 {-1.8496055099332482, -2.638967514234783, -0.8431072563591636, -0.04156109802899766,
                  0.01003382521300773, -0.0019779013965452855, 0.00023731707240899776, 2.6294769720037294e-05,
                  -2.719625949111742e-05, 9.667938338475387e-06, -2.1287353637246012e-06,
                  2.026094950845818e-07, 5.912229163606519e-08, -3.379604570323738e-08, 8.622250106063215e-09,
                  -1.336663506460818e-09, 1.210989098917095e-10, -4.94547816953548e-12});
  return 1 - exponential(log_erfc).value();
}

}  // namespace

Sum split_ln2(Expr like) {
  return {like.constant(like.pick(0x1.62e4p-1, 0x1.62e42fefa38p-1)),
          like.constant(like.pick(0x1.7f7d1cp-20, 0x1.ef35793c7673p-45))};
}

Expr expm1_tail(Expr r) {
  return polynomial(
      r, r.pick<Coefficients>(  // expm1
             {0.49999997, 0.166665465, 0.0416674353, 0.00836625975, 0.00138706097},
             {0.5, 0.16666666666666677, 0.041666666666666685, 0.008333333333321747, 0.0013888888888889952,
              0.00019841269885450703, 2.4801587289661003e-05, 2.7557245082195972e-06, 2.75573194587988e-07,
              2.510869785744448e-08, 2.089705600623042e-09}));
}

Expr exp(Expr x) {
  // The range is checked beside the main chain, which clamping `x` would lengthen.
  const Expr underflows = x < x.pick(-87.33654, -708.3964185322641);
  const Expr fits = x <= x.pick(88.72283, 709.782712893384);
  return select(fits, exponential(x).value(underflows, x < x.pick(-104.0, -745.2)), x + kInfinity);
}

Expr exp2(Expr x) {
  const Whole n = round_product(x, 1);
  const Expr r = (x - n.value) * ln2;
  const Exponential e{mul_add(r * r, expm1_tail(r), r), n.bits << x.mantissa_bits()};
  const Expr finite = e.value(x < 1 - x.exponent_bias(), x < -x.exponent_bias() - x.mantissa_bits());
  return select(x < x.exponent_bias() + 1, finite, x + kInfinity);
}

Expr expm1(Expr x) {
  const Expr moderate = copy_sign(moderate_expm1(x), x);
  const double limit = negligible_exponent(x);
  return select(x < limit, select(x < -limit, -1, moderate), exp(x));
}

Expr logistic(Expr x) { return 1 / (1 + exp(-x)); }

Expr sinh(Expr x) {
  const Expr a = abs(x);
  const Expr excess = moderate_expm1(a);
  const Expr moderate = 0.5 * (excess + excess / (excess + 1));
  return copy_sign(select(a < negligible_exponent(x) / 2, moderate, half_exp(a)), x);
}

Expr cosh(Expr x) {
  const Expr half = half_exp(abs(x));
  return at_least(half + 0.25 / half, 1);
}

Expr tanh(Expr x) {
  // With |x| = n ln(2) / 2 + r and s = 2^n, the addition theorem joins tanh(r) to (s - 1) / (s + 1). The
  // slope falls faster than the error of r grows, so ln 2 needs no low part.
  const Expr a = abs(x);
  const Whole n = round_product(a, 2 * log2e, x.exponent_bias());
  const Expr r = mul_add(n.value, -ln2 / 2, a);
  const Expr z = r * r;
  const Expr tail = polynomial(z, x.pick<Coefficients>(  // tanh
                                      {-0.33331266, 0.131103277},
                                      {-0.3333333333333248, 0.13333333332781733, -0.053968252778129625,
                                       0.021869370407921227, -0.008857298139161916, 0.0034447036308186095}));
  const Expr t = mul_add(r * z, tail, r);
  const Expr s = (n.bits << x.mantissa_bits()).as(x.type());
  const Expr ratio = mul_add(s + 1, t, s - 1) / mul_add(s - 1, t, s + 1);
  return copy_sign(select(a > negligible_exponent(x) / 2 + 0.05, 1, ratio), x);
}

Expr erf(Expr x) {
  const Expr small = polynomial(
      x * x,
      x.pick<Coefficients>(  // erf
          {0.128379166, -0.37612626, 0.112835787, -0.0268533472, 0.0051871622, -0.00079978531,
           7.80690389e-05},
          {0.12837916709551256, -0.37612638903183343, 0.11283791670936917, -0.02686617064194717,
           0.005223977596577639, -0.0008548325474367456, 0.00012055280084259597, -1.49244558694544e-05,
           1.6444007016365645e-06, -1.6182716005504587e-07, 1.361043174063459e-08, -7.594736279162404e-10}));
  // On its own, x * small would be flushed for the smallest x.
  const Expr near_zero = x.dag().target().has_fma ? mul_add(x, small, x) : x * (1 + small);
  return select(abs(x) >= 1, copy_sign(erf_beyond_one(abs(x)), x), near_zero);
}

}  // namespace ferrule::kernel::math
