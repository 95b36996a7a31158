#include "kernel/math/expr.h"

#include "base/error.h"

namespace ferrule::kernel::math {
namespace {

/// Two halves whose products with each other are exact.
Sum split(Expr x) {
  const Expr scaled = x * x.pick(0x1p12 + 1, 0x1p27 + 1);
  const Expr high = scaled - (scaled - x);
  return {high, x - high};
}

}  // namespace

Expr Expr::bits() const { return is_float(type()) ? as(pick(Scalar::I32, Scalar::I64)) : *this; }

Expr Operand::beside(const Operand& other) const {
  if (expr_) return *expr_;
  ensure(other.expr_.has_value(), "an operation on two numbers has no type");
  Dag& dag = other.expr_->dag();
  return integer_ ? Expr(dag, dag.integer(other.expr_->type(), *integer_)) : other.expr_->constant(real_);
}

Expr apply(Op op, Expr a) { return {a.dag(), a.dag().apply(op, a.id())}; }

Expr apply(Op op, Operand a, Operand b) {
  const Expr first = a.beside(b);
  return {first.dag(), first.dag().apply(op, first.id(), b.beside(first).id())};
}

Expr select(Expr condition, Operand on_true, Operand on_false) {
  const Expr first = on_true.beside(on_false);
  return {first.dag(),
          first.dag().apply(Op::Select, condition.id(), first.id(), on_false.beside(first).id())};
}

Expr mul_add(Operand a, Operand b, Operand c) {
  const Expr first = a.beside(b);
  const Expr second = b.beside(first);
  return first.dag().target().has_fma ? fma(first, second, c.beside(first)) : first * second + c;
}

Expr fma(Expr a, Expr b, Expr c) { return {a.dag(), a.dag().apply(Op::Fma, a.id(), b.id(), c.id())}; }

Expr call_libm(LibmFunction function, Expr needed, Expr x, Expr y, Expr otherwise) {
  return {x.dag(), x.dag().libm(function, needed.id(), x.id(), y.id(), otherwise.id())};
}

Expr polynomial(Expr x, const Coefficients& coefficients) {
  std::vector<Expr> terms;
  for (const double coefficient : coefficients) terms.push_back(x.constant(coefficient));
  while (terms.size() > 3) {
    std::vector<Expr> pairs;
    for (size_t i = 0; i < terms.size(); i += 2) {
      pairs.push_back(i + 1 < terms.size() ? mul_add(terms[i + 1], x, terms[i]) : terms[i]);
    }
    terms = std::move(pairs);
    x = x * x;
  }
  // Horner's rule is as quick for three terms, and saves a square.
  Expr sum = terms.back();
  for (size_t i = terms.size() - 1; i-- > 0;) sum = mul_add(sum, x, terms[i]);
  return sum;
}

Whole round_product(Expr x, double factor, int offset) {
  // Floats of this size are one apart, so the addition rounds.
  const double shift = x.pick(0x1.8p23, 0x1.8p52) + offset;
  const Expr shifted = mul_add(x, factor, shift);
  return {shifted - shift, shifted.bits()};
}

Sum exact_sum(Expr a, Expr b) {
  const Expr high = a + b;
  const Expr b_kept = high - a;
  return {high, (a - (high - b_kept)) + (b - b_kept)};
}

Sum exact_ordered_sum(Expr a, Expr b) {
  const Expr high = a + b;
  return {high, b - (high - a)};
}

Sum exact_product(Expr a, Expr b) {
  const Expr high = a * b;
  if (a.dag().target().has_fma) return {high, fma(a, b, -high)};
  const Sum p = split(a);
  const Sum q = split(b);
  return {high, p.high * q.high - high + p.high * q.low + p.low * q.high + p.low * q.low};
}

}  // namespace ferrule::kernel::math
