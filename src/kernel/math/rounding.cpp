#include "kernel/math/real.h"

namespace ferrule::kernel::math {

Expr round_away(Expr x) {
  // Adding a full half would carry the float just below it up to 1.
  return trunc(x + copy_sign(x.pick(0.5 - 0x1p-25, 0.5 - 0x1p-54), x));
}

Expr remainder(Expr x, Expr y) {
  const Expr a = abs(x);
  const Expr b = abs(y);
  // The rounded quotient is right or one too large, and either way a - q b is a float.
  const Expr q = trunc(a / b);
  const Sum product = exact_product(q, b);
  const Expr rest = a - product.high - product.low;
  const Expr result = copy_sign(select(rest < 0, rest + b, rest), x);
  // That fails for large quotients, where `rest` would be flushed, and where the product overflows.
  const Expr is_exact = (q < x.pick(0x1p23, 0x1p52)) & (b > x.pick(0x1p-100, 0x1p-960)) & (abs(rest) < b);
  return call_libm(LibmFunction::Fmod, ~is_exact, x, y, result);
}

}  // namespace ferrule::kernel::math
