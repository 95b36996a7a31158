// Complex functions. They avoid needless overflow, and the sign of zero picks the side of a branch cut.
#pragma once

#include "kernel/math/expr.h"

namespace ferrule::kernel::math {

struct Complex {
  Expr real;
  Expr imag;
};

Complex select(Expr condition, Complex on_true, Complex on_false);

inline Complex operator+(Complex a, Complex b) { return {a.real + b.real, a.imag + b.imag}; }
inline Complex operator-(Complex a, Complex b) { return {a.real - b.real, a.imag - b.imag}; }
inline Complex operator-(Complex z) { return {-z.real, -z.imag}; }
Complex operator*(Complex a, Complex b);
Complex operator/(Complex a, Complex b);

Expr abs(Complex z);
/// z / |z|, and z where that is zero.
Complex sign(Complex z);
Complex sqrt(Complex z);
Complex rsqrt(Complex z);
Complex cbrt(Complex z);
Complex exp(Complex z);
Complex exp2(Complex z);
Complex expm1(Complex z);
Complex logistic(Complex z);
Complex log(Complex z);
Complex log2(Complex z);
Complex log1p(Complex z);
Complex pow(Complex z, Complex w);
Complex sin(Complex z);
Complex cos(Complex z);
Complex tan(Complex z);
Complex tanh(Complex z);
Complex atan2(Complex y, Complex x);

}  // namespace ferrule::kernel::math
