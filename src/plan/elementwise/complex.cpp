#include "plan/elementwise/kinds.h"

namespace ferrule::plan {
namespace {

using ir::Opcode;

/// Complex numbers are ordered by their real parts, then by their imaginary parts.
Expr compare(const ir::Op& op, Complex a, Complex b) {
  return select(a.real == b.real, lower_compare(op, a.imag, b.imag), lower_compare(op, a.real, b.real));
}

Expr is_at_most(Complex a, Complex b) { return select(a.real == b.real, a.imag <= b.imag, a.real < b.real); }
Complex minimum(Complex a, Complex b) { return select(is_at_most(a, b), a, b); }
Complex maximum(Complex a, Complex b) { return select(is_at_most(b, a), a, b); }

Complex complex_result(const ir::Op& op, const std::vector<Complex>& operands) {
  const Complex a = operands.front();
  const Complex b = operands.back();
  switch (op.opcode) {
    case Opcode::Add: return a + b;
    case Opcode::Atan2: return atan2(a, b);
    case Opcode::Cbrt: return cbrt(a);
    case Opcode::Clamp: return minimum(maximum(operands[1], a), b);
    case Opcode::Cos: return cos(a);
    case Opcode::Divide: return a / b;
    case Opcode::Exp: return exp(a);
    case Opcode::Exp2: return exp2(a);
    case Opcode::Expm1: return expm1(a);
    case Opcode::Log: return log(a);
    case Opcode::Log1p: return log1p(a);
    case Opcode::Log2: return log2(a);
    case Opcode::Logistic: return logistic(a);
    case Opcode::Maximum: return maximum(a, b);
    case Opcode::Minimum: return minimum(a, b);
    case Opcode::Multiply: return a * b;
    case Opcode::Negate: return -a;
    case Opcode::Power: return pow(a, b);
    case Opcode::Rsqrt: return rsqrt(a);
    case Opcode::Sign: return sign(a);
    case Opcode::Sin: return sin(a);
    case Opcode::Sqrt: return sqrt(a);
    case Opcode::Subtract: return a - b;
    case Opcode::Tan: return tan(a);
    case Opcode::Tanh: return tanh(a);
    default: fail_on_operands(op, "complex");
  }
}

}  // namespace

Element lower_complex(const ir::Op& op, const std::vector<Complex>& operands) {
  if (op.opcode == Opcode::Abs) return {abs(operands[0]).id()};
  if (op.opcode == Opcode::Compare) return {compare(op, operands[0], operands[1]).id()};
  const Complex result = complex_result(op, operands);
  return {result.real.id(), result.imag.id()};
}

}  // namespace ferrule::plan
