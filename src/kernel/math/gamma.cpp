// Both functions are computed at 1 + t: from a ratio of polynomials for small t, and otherwise from
// Stirling's series. The recurrence gives them for small arguments, and the reflection formula for negative
// ones.
#include <numbers>

#include "kernel/math/real.h"

namespace ferrule::kernel::math {
namespace {

constexpr double kLeastStirling = 7;

/// line(t) + p(1 + t) / q(1 + t). The line is most of it, so the errors of the polynomials count for little.
struct Ratio {
  Coefficients line;
  Coefficients p;
  Coefficients q;
};

struct Fraction {
  Expr numerator;
  Expr denominator;
};

Fraction divide_by(Expr dividend, const Ratio& ratio, Expr t) {
  const Expr q = polynomial(1 + t, ratio.q);
  return {dividend * q, mul_add(polynomial(t, ratio.line), q, polynomial(1 + t, ratio.p))};
}

/// sin(pi r) / pi, for |r| <= 1/2.
Expr sin_pi(Expr r) {
  const Expr z = r * r;
  const Expr tail = polynomial(z, r.pick<Coefficients>(  // sin_pi
                                      {-1.64493334, 0.811715841, -0.190443352, 0.0247163773},
                                      {-1.6449340668482264, 0.8117424252833462, -0.1907518241216753,
                                       0.026147847807941514, -0.0023460809132733857, 0.00014842791645762257,
                                       -6.972266935865357e-06, 2.4518283361637104e-07}));
  return r * mul_add(z, tail, 1);
}

/// NaN for an infinity.
Expr fraction_part(Expr x) { return x - apply(Op::RoundEven, x); }

}  // namespace

Expr lgamma(Expr x) {
  const Expr is_shifted = x < 0.5;
  // Beyond the limit every number is whole, and so a pole.
  const Expr t = select(is_shifted, at_most(abs(x), 0x1p52), x - 1);
  // The factors that vanish at 1 and 2. Adding zero keeps both roots positive.
  const Expr roots = x.dag().target().has_fma ? fma(t, t, -t) : t * (t - 1) + 0;
  const Fraction small = divide_by(
      roots,
      x.pick<Ratio>(  // lgamma
          {{1.78852129, 0.47780633},
           {-0.864866138, -5.85335588, -1.51064765, 4.84669113, 0.683269322, -0.18285507, -0.00900534261},
           {1, 11.8530235, 24.6000214, 12.5090322, 1.56426358, 0.0332528315}},
          {{1.7885213134271218, 0.477806316738692},
           {-0.9539181377786845, -35.5268480754942, -269.424343983914, -586.5182666987496, -223.4412363889066,
            350.3403239414763, 254.98819755881857, 33.103432189406874, -5.634625454795933,
            -1.1167226437138194, -0.04346606301520165, -0.0003181170093039908},
           {1.0, 47.60933637281134, 503.7284748070821, 1897.2233829842064, 3043.0739817915887,
            2239.0953472044675, 773.7084888992094, 122.75854663941149, 8.258763753224201, 0.19623939648273309,
            0.0010252941083056762}}),
      t);
  const Expr is_small = t < kLeastStirling;
  // For a large t this is its reciprocal.
  const Expr quotient = select(is_small, small.numerator, 1) / select(is_small, small.denominator, t);
  const Expr tail = polynomial(quotient * quotient,
                               x.pick<Coefficients>(  // lgamma_tail
                                   {0.0833332315, -0.0027577749},
                                   {0.08333333333333226, -0.002777777776285928, 0.0007936501999797859,
                                    -0.000595136333814818, 0.00083317507174434, -0.001560280934054949}));
  // (1 + log(2 pi)) / 2
  const Expr large = mul_add(t + 0.5, log(t) - 1, mul_add(quotient, tail, 1.4189385332046727));
  const Expr after = select(is_small, quotient, large);
  const Expr is_negative = x < 0;
  const Expr pole = log(select(is_negative, abs(sin_pi(fraction_part(t))), t));
  return select(is_shifted, select(is_negative, -after, after) - pole, after);
}

Expr digamma(Expr x) {
  const Expr is_shifted = x < 1;
  const Expr t = select(is_shifted, abs(x), x - 1);
  const Expr from_root =
      t - x.pick(0x1.d8b618p-2, 0x1.d8b618d5af8fep-2) - x.pick(0x1.ab5f2p-27, -0x1.1e563779a1f5bp-56);
  const Fraction small = divide_by(
      from_root,
      x.pick<Ratio>(  // digamma
          {{0.839408875, 0.364129335},
           {-0.474807233, -0.135936663, 0.375403285, 0.0477342196, -0.0135692637, -0.000636434066},
           {1, 2.58769274, 1.33539963, 0.16313988, 0.00333804614}},
          {{0.8394088930098498, 0.36412934103002303},
           {-0.4752795510349663, -0.548802324112991, 0.1898344729682831, 0.3366478242933686,
            0.08979011421494983, -0.0005695931585952749, -0.0024087157305433234, -0.00023051607462026645,
            -6.2253967416886374e-06, -3.509177465114867e-08},
           {1.0, 3.4638669179432675, 3.720110132785338, 1.7430147916384986, 0.3936952981140913,
            0.04294470606402862, 0.002098126802270102, 3.803972052473379e-05, 1.571814179266191e-07}}),
      t);
  const Expr inverse = 1 / t;
  const Expr tail =
      polynomial(inverse * inverse, x.pick<Coefficients>(  // digamma_tail
                                        {-0.0833326429, 0.00822317507},
                                        {-0.08333333333329906, 0.00833333330019745, -0.003968243271291135,
                                         0.004165069079990924, -0.007453454829183046, 0.016320545999322835}));
  const Expr large = mul_add(inverse, mul_add(inverse, tail, 0.5), log(t));
  const Expr after = select(t < kLeastStirling, small.numerator / small.denominator, large);
  // At a negative whole number the two sides have opposite infinities.
  const Expr r = fraction_part(t);
  const Expr cotangent = select(r == 0, kNan, sin_pi(0.5 - abs(r)) / sin_pi(r));
  const Expr shifted =
      select(x < 0, mul_add(cotangent, std::numbers::pi, after), after - copy_sign(inverse, x));
  return select(is_shifted, shifted, after);
}

}  // namespace ferrule::kernel::math
