// The steps that exponentials, logarithms and powers share.
#pragma once

#include "kernel/math/expr.h"

namespace ferrule::kernel::math {

/// ln 2, with a high part short enough that its product with any exponent is exact.
Sum split_ln2(Expr like);

/// (e^r - 1 - r) / r^2, for |r| <= ln(2) / 2.
Expr expm1_tail(Expr r);

/// x = mantissa * 2^exponent, with the mantissa between sqrt(1/2) and sqrt(2). Where x is not positive and
/// finite, the mantissa is still in that range.
struct Decomposed {
  Expr mantissa;
  Expr exponent;
  /// The exponent as an integer, in the place where floats keep theirs. Meaningless for a denormal.
  Expr exponent_field;
};
Decomposed decompose(Expr x);

/// `ordinary` where x is positive and finite, and elsewhere log(x), which is infinite or NaN.
Expr with_log_limits(Expr x, Expr ordinary);

}  // namespace ferrule::kernel::math
