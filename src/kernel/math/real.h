// Elementary functions of F32 and F64, inline and without branches. Special values follow C; a denormal
// argument or result counts as zero unless the target keeps them. docs/numerics.md lists the error bounds.
#pragma once

#include "kernel/math/expr.h"

namespace ferrule::kernel::math {

Expr exp(Expr x);
Expr exp2(Expr x);
Expr expm1(Expr x);
Expr logistic(Expr x);
Expr sinh(Expr x);
Expr cosh(Expr x);
Expr tanh(Expr x);
Expr erf(Expr x);

/// The logarithm of |Gamma(x)|, and its derivative.
Expr lgamma(Expr x);
Expr digamma(Expr x);

Expr log(Expr x);
Expr log2(Expr x);
Expr log1p(Expr x);

Expr pow(Expr x, Expr y);
Expr rsqrt(Expr x);
Expr cbrt(Expr x);

Expr sin(Expr x);
Expr cos(Expr x);
Expr tan(Expr x);
Expr atan2(Expr y, Expr x);

/// Halves go away from zero.
Expr round_away(Expr x);
/// Exact, with the sign of `x`, like C's fmod.
Expr remainder(Expr x, Expr y);

}  // namespace ferrule::kernel::math
