#include "kernel/math/complex.h"

#include <cmath>
#include <numbers>

#include "kernel/math/real.h"

namespace ferrule::kernel::math {
namespace {

Complex scaled(Complex z, Operand factor) { return {z.real * factor, z.imag * factor}; }
Complex from_real(Expr x) { return {x, x.constant(0)}; }
Complex swap_parts(Complex z) { return {z.imag, z.real}; }
Expr is_zero(Complex z) { return (z.real == 0) & (z.imag == 0); }
Expr has_infinity(Complex z) { return is_infinite(z.real) | is_infinite(z.imag); }
Expr both_finite(Complex z) { return is_finite(z.real) & is_finite(z.imag); }
Expr larger_part(Complex z) { return at_least(abs(z.real), abs(z.imag)); }
Expr angle(Complex z) { return atan2(z.imag, z.real); }

/// A product in which a zero `factor` wins even over an infinity or a NaN.
Expr unless_zero(Expr factor, Expr product) { return select(factor == 0, factor, product); }

/// A number scaled by a power of two so that its parts can be squared.
class Balanced {
 public:
  explicit Balanced(Complex z)
      : is_large_(larger_part(z) > z.real.pick(0x1p50, 0x1p450)),
        is_small_(larger_part(z) < z.real.pick(0x1p-50, 0x1p-450)),
        z_(z) {}

  Complex value() const { return scaled(z_, scale_to(-1)); }
  Expr norm() const { return mul_add(value().real, value().real, value().imag * value().imag); }
  Expr magnitude() const { return select(has_infinity(z_), kInfinity, sqrt(norm())); }
  /// The number is `value() * scale`; this is scale^(1 / root).
  Expr scale_to(int root) const {
    return choose(std::ldexp(1, shift() / root), 1, std::ldexp(1, -shift() / root));
  }
  Expr log_scale() const { return choose(shift() * std::numbers::ln2, 0, -shift() * std::numbers::ln2); }

 private:
  /// A multiple of six, so that square and cube roots are exact.
  int shift() const { return z_.real.pick(78, 702); }
  Expr choose(double large, double moderate, double small) const {
    return select(is_large_, large, select(is_small_, small, z_.real.constant(moderate)));
  }

  Expr is_large_;
  Expr is_small_;
  Complex z_;
};

/// log |z|, given that |z|^2 - 1 = x^2 + y^2 + offset. Near the unit circle that sum is taken exactly.
Expr log_magnitude(Complex z, Expr x, Expr offset) {
  const Sum x_squared = exact_product(x, x);
  const Sum y_squared = exact_product(z.imag, z.imag);
  const Sum partial = exact_sum(offset, x_squared.high);
  const Sum total = exact_sum(partial.high, y_squared.high);
  const Expr excess = total.high + ((partial.low + total.low) + (x_squared.low + y_squared.low));
  const Balanced balanced(z);
  const Expr far =
      select(has_infinity(z), kInfinity, mul_add(log(balanced.norm()), 0.5, balanced.log_scale()));
  return select(abs(excess) < 0.5, log1p(excess) * 0.5, far);
}

/// exponential(x) e^(i phase). The first factor may overflow where the parts of the product do not.
Complex polar(Expr (*exponential)(Expr), Expr x, Expr phase) {
  const Expr is_large = x > x.pick(80, 700);
  const Expr e = exponential(select(is_large, x * 0.5, x));
  const Expr factor = select(is_large, e, 1);
  return {e * cos(phase) * factor, unless_zero(phase, e * sin(phase) * factor)};
}

/// sinh and cosh, each to be multiplied by `factor` last, so that products with them overflow only if
/// the result does.
struct Hyperbolic {
  Expr sinh;
  Expr cosh;
  Expr factor;
};

Hyperbolic hyperbolic(Expr x) {
  const Expr is_large = abs(x) > x.pick(40, 80);
  const Expr less_one = expm1(select(is_large, abs(x) * 0.5, abs(x)));
  const Expr e = less_one + 1;
  const Expr sinh = select(is_large, e, less_one + less_one / e);
  return {copy_sign(sinh * 0.5, x), (e + 1 / e) * 0.5, select(is_large, e, 1)};
}

}  // namespace

Complex select(Expr condition, Complex on_true, Complex on_false) {
  return {select(condition, on_true.real, on_false.real), select(condition, on_true.imag, on_false.imag)};
}

Complex operator*(Complex a, Complex b) {
  // Not fused, so that z times its conjugate is real.
  return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
}

Complex operator/(Complex a, Complex b) {
  // Smith's method, after turning both by a right angle where that makes the divisor's real part larger.
  // Each is scaled just enough that no sum overflows and no product that matters is flushed.
  const auto scale = [](Complex z) {
    const Expr size = larger_part(z);
    const Expr up = select(size < size.pick(0x1p-60, 0x1p-500), size.pick(0x1p48, 0x1p200), size.constant(1));
    return select(size > size.pick(0x1p126, 0x1p1022), 0.5, up);
  };
  const Expr turn = abs(b.real) < abs(b.imag);
  const Complex n = scaled(select(turn, {a.imag, -a.real}, a), scale(a));
  const Complex d = scaled(select(turn, {b.imag, -b.real}, b), scale(b));
  const Expr ratio = d.imag / d.real;
  const Expr divisor = d.real + d.imag * ratio;
  const Complex quotient =
      scaled({(n.real + n.imag * ratio) / divisor, (n.imag - n.real * ratio) / divisor}, scale(b) / scale(a));

  // As in C, infinities and zeros give a limit where that formula gives two NaNs.
  const auto direction = [](Complex z) {
    const auto unit = [](Expr x) { return copy_sign(select(is_infinite(x), 1, x.constant(0)), x); };
    return select(has_infinity(z), {unit(z.real), unit(z.imag)}, z);
  };
  const Complex toward = direction(a) * direction({b.real, -b.imag});
  Complex limit = select(has_infinity(b) & both_finite(a), scaled(toward, 0), quotient);
  limit = select(has_infinity(a) & both_finite(b), scaled(toward, kInfinity), limit);
  limit = select(is_zero(b), scaled(a, copy_sign(kInfinity, b.real)), limit);
  return select(is_nan(quotient.real) & is_nan(quotient.imag), limit, quotient);
}

Expr abs(Complex z) {
  const Balanced balanced(z);
  return balanced.magnitude() * balanced.scale_to(1);
}

Complex sign(Complex z) {
  const Balanced balanced(z);
  return select(is_zero(z), z,
                {balanced.value().real / balanced.magnitude(), balanced.value().imag / balanced.magnitude()});
}

Complex sqrt(Complex z) {
  const Balanced balanced(z);
  const Expr larger = sqrt((abs(balanced.value().real) + balanced.magnitude()) * 0.5) * balanced.scale_to(2);
  const Expr smaller = select(is_zero(z), 0, abs(z.imag) / (larger + larger));
  const Complex root = select(z.real < 0, {smaller, larger}, {larger, smaller});
  const Expr is_vertical = is_infinite(z.imag);
  return {select(is_vertical, kInfinity, root.real),
          select(is_vertical, z.imag, copy_sign(root.imag, z.imag))};
}

Complex rsqrt(Complex z) {
  const Balanced balanced(z);
  const Complex root = sqrt(z);
  const Complex result =
      scaled({root.real / balanced.magnitude(), -root.imag / balanced.magnitude()}, balanced.scale_to(-1));
  const Complex at_infinity{z.real.constant(0), copy_sign(0, -z.imag)};
  const Complex at_zero{z.real.constant(kInfinity), z.real.constant(kNan)};
  return select(has_infinity(z), at_infinity, select(is_zero(z), at_zero, result));
}

Complex cbrt(Complex z) {
  const Balanced balanced(z);
  const Expr magnitude = cbrt(balanced.magnitude()) * balanced.scale_to(3);
  const Expr third = angle(z) / 3;
  return {magnitude * cos(third), unless_zero(third, magnitude * sin(third))};
}

Complex exp(Complex z) { return polar(exp, z.real, z.imag); }

Complex exp2(Complex z) { return polar(exp2, z.real, z.imag * std::numbers::ln2); }

Complex expm1(Complex z) {
  const Complex e = exp(z);
  const Expr s = sin(z.imag);
  const Expr c = cos(z.imag);
  const Expr cos_less_one = select(c > 0.5, -s * s / (1 + c), c - 1);
  return {select(abs(z.real) < 1, mul_add(expm1(z.real), c, cos_less_one), e.real - 1), e.imag};
}

Complex logistic(Complex z) {
  // The exponent is kept negative: 1 / (1 + e^-z) on the right, and e^z / (1 + e^z) on the left.
  const Expr is_left = z.real < 0;
  const Complex e = exp(select(is_left, z, -z));
  return select(is_left, e, from_real(z.real.constant(1))) / Complex{e.real + 1, e.imag};
}

Complex log(Complex z) { return {log_magnitude(z, z.real, z.real.constant(-1)), angle(z)}; }

Complex log2(Complex z) { return scaled(log(z), std::numbers::log2e); }

Complex log1p(Complex z) {
  const Complex sum{z.real + 1, z.imag};
  return {log_magnitude(sum, z.real, z.real + z.real), angle(sum)};
}

Complex pow(Complex z, Complex w) {
  const Complex logarithm = log(z);
  const Expr is_real = w.imag == 0;
  const Expr magnitude = select(is_real & is_finite(abs(z)), pow(abs(z), w.real),
                                exp(w.real * logarithm.real - w.imag * logarithm.imag));
  const Expr phase = w.real * logarithm.imag + unless_zero(w.imag, w.imag * logarithm.real);
  const Complex result{magnitude * cos(phase), unless_zero(phase, magnitude * sin(phase))};
  const Expr is_one = is_zero(w) | ((z.real == 1) & (z.imag == 0));
  const Expr vanishes = is_zero(z) & (w.real > 0);
  return select(is_one | vanishes, from_real(select(is_one, 1, z.real.constant(0))), result);
}

Complex sin(Complex z) {
  const Hyperbolic h = hyperbolic(z.imag);
  return {unless_zero(z.real, sin(z.real) * h.cosh * h.factor), cos(z.real) * h.sinh * h.factor};
}

Complex cos(Complex z) {
  const Hyperbolic h = hyperbolic(z.imag);
  const Expr imag = select(z.real == 0, z.real * copy_sign(1, z.imag), sin(z.real) * h.sinh * h.factor);
  return {cos(z.real) * h.cosh * h.factor, -imag};
}

Complex tan(Complex z) { return swap_parts(tanh(swap_parts(z))); }

Complex tanh(Complex z) {
  // (sinh x cosh x + i sin y cos y) / (sinh^2 x + cos^2 y), in which nothing cancels.
  const Hyperbolic h = hyperbolic(z.real);
  const Expr c = cos(z.imag);
  const Expr divisor = mul_add(h.sinh, h.sinh, c * c);
  const Expr unit = copy_sign(1, z.real);
  const Expr is_saturated = abs(z.real) > z.real.pick(10, 20);
  const Expr real = select(is_saturated & is_finite(z.imag), unit, h.sinh * h.cosh / divisor);
  const Expr imag = unless_zero(z.imag, sin(z.imag) * c / divisor / (h.factor * h.factor));
  return select(is_infinite(z.real), {unit, select(is_finite(z.imag), imag, 0)}, {real, imag});
}

Complex atan2(Complex y, Complex x) {
  // -i log((x + i y) / sqrt(x^2 + y^2)), which no common factor of x and y changes.
  const Expr scale = Balanced({larger_part(x), larger_part(y)}).scale_to(-1);
  x = scaled(x, scale);
  y = scaled(y, scale);
  const Complex logarithm = log(Complex{x.real - y.imag, x.imag + y.real} / sqrt(x * x + y * y));
  return {logarithm.imag, -logarithm.real};
}

}  // namespace ferrule::kernel::math
