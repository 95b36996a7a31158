#include <numbers>

#include "kernel/bits.h"
#include "kernel/math/real.h"

namespace ferrule::kernel::math {
namespace {

using std::numbers::pi;

/// pi / 2 as a sum, and the largest argument that it reduces accurately.
struct QuarterTurn {
  std::vector<double> parts;
  double limit;
};

QuarterTurn quarter_turn(Expr x) {
  if (x.dag().target().has_fma) {
    return x.pick<QuarterTurn>(
        {{0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50}, 0x1p17},
        {{0x1.921fb54442d18p0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110}, 0x1p40});
  }
  // Parts so short that their multiples are exact.
  return x.pick<QuarterTurn>(
      {{0x1.922p0, -0x1.2aep-18, -0x1.deap-31, 0x1.184698p-44}, 0x1p12},
      {{0x1.921fb544p0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69, 0x1.b839a252049c1p-104}, 0x1p20});
}

/// |x| = quadrant * pi / 2 + r, with |r| about pi / 4 at most.
struct Reduced {
  Expr quadrant;
  Expr sin_r;
  Expr cos_r;
  /// Where this holds, the rest is meaningless.
  Expr is_huge;

  Expr is_odd() const { return (quadrant & 1) != 0; }
};

Reduced reduce(Expr x) {
  const QuarterTurn turn = quarter_turn(x);
  const Whole n = round_product(abs(x), 2 / pi);
  Expr r = abs(x);
  for (const double part : turn.parts) r = mul_add(n.value, -part, r);
  const Expr z = r * r;
  const Expr sin_tail =
      polynomial(z, x.pick<Coefficients>(  // sin
                        {-0.166666538, 0.00833210535, -0.00019507634},
                        {-0.16666666666666624, 0.008333333333320423, -0.00019841269828198968,
                         2.7557313128952005e-06, -2.505066930851728e-08, 1.5891614947607243e-10}));
  const Expr cos_tail =
      polynomial(z, x.pick<Coefficients>(  // cos
                        {-0.5, 0.0416666456, -0.00138872943, 2.44294188e-05},
                        {-0.5, 0.04166666666666658, -0.001388888888887097, 2.480158728752787e-05,
                         -2.7557313791515083e-07, 2.0875647481439106e-09, -1.1355743564664005e-11}));
  return {n.bits, mul_add(r * z, sin_tail, r), mul_add(z, cos_tail, 1), abs(x) > turn.limit};
}

/// Negates `x` where the top bit of `bits` is set.
Expr flip_sign(Expr x, Expr bits) { return (x.bits() ^ (bits & sign_bit(x.type()))).as(x.type()); }

}  // namespace

Expr sin(Expr x) {
  const Reduced angle = reduce(x);
  const Expr sign = (angle.quadrant << (bit_width(x.type()) - 2)) ^ x.bits();
  const Expr result = flip_sign(select(angle.is_odd(), angle.cos_r, angle.sin_r), sign);
  return call_libm(LibmFunction::Sin, angle.is_huge, x, x, result);
}

Expr cos(Expr x) {
  const Reduced angle = reduce(x);
  const Expr sign = (angle.quadrant + 1) << (bit_width(x.type()) - 2);
  const Expr result = flip_sign(select(angle.is_odd(), angle.sin_r, angle.cos_r), sign);
  return call_libm(LibmFunction::Cos, angle.is_huge, x, x, result);
}

Expr tan(Expr x) {
  const Reduced angle = reduce(x);
  const Expr sign = (angle.quadrant << (bit_width(x.type()) - 1)) ^ x.bits();
  const Expr ratio =
      select(angle.is_odd(), angle.cos_r, angle.sin_r) / select(angle.is_odd(), angle.sin_r, angle.cos_r);
  return call_libm(LibmFunction::Tan, angle.is_huge, x, x, flip_sign(ratio, sign));
}

Expr atan2(Expr y, Expr x) {
  const Expr is_steep = abs(x) < abs(y);
  const Expr t = select(is_steep, abs(x), abs(y)) / select(is_steep, abs(y), abs(x));
  const Expr z = t * t;
  const Expr tail = polynomial(
      z,
      x.pick<Coefficients>(  // atan
          {-0.333331525, 0.199937671, -0.14211005, 0.106658004, -0.0755178258, 0.0432069451, -0.0163650699,
           0.00292002666},
          {-0.3333333333333307,    0.19999999999951748,   -0.14285714282587944,   0.11111111007337321,
           -0.09090907007709886,   0.07692279887787574,   -0.06666404413261169,   0.058805297427569916,
           -0.05253526468221659,   0.04722347235236704,   -0.042192404869425416,  0.036643094806015936,
           -0.029905641240752987,  0.021986944100268614,  -0.013902448154886091,  0.007197789856164801,
           -0.0028855581007684963, 0.0008315406485793457, -0.0001522068890387155, 1.3229561725219873e-05}));
  // The diagonal has the two ratios that division leaves undefined: of zeros and of infinities.
  const Expr diagonal = select(x == 0, 0, x.constant(pi / 4));
  const Expr from_axis = select(abs(x) == abs(y), diagonal, mul_add(t * z, tail, t));
  const Expr axis = select(is_steep, pi / 2, select(has_sign_bit(x), pi, x.constant(0)));
  return copy_sign(axis + select(is_steep ^ has_sign_bit(x), -from_axis, from_axis), y);
}

}  // namespace ferrule::kernel::math
