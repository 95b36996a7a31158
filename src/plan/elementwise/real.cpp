#include "kernel/math/real.h"

#include <cmath>

#include "base/float_format.h"
#include "kernel/bits.h"
#include "plan/elementwise/kinds.h"

namespace ferrule::plan {
namespace {

using ir::Opcode;
using kernel::low_bits;
using kernel::Op;
using kernel::math::kInfinity;

/// A signed integer that orders floats as IEEE 754's totalOrder does.
Expr total_order_key(Expr x) { return x.bits() ^ (apply(Op::AShr, x.bits(), bit_width(x.type()) - 1) >> 1); }

/// Rounds to nearest even, then sends what lies outside the normal range to zero or to infinity.
Expr reduce_precision(Expr x, const FloatFormat& format, int64_t exponent_bits, int64_t mantissa_bits) {
  Expr result = x;
  if (mantissa_bits < format.mantissa_bits) {
    const int dropped = x.mantissa_bits() - static_cast<int>(mantissa_bits);
    result =
        ((x.bits() + low_bits(dropped - 1) + (x.bits() >> dropped & 1)) & ~low_bits(dropped)).as(x.type());
  }
  if (exponent_bits < format.exponent_bits) {
    const int bias = (1 << (exponent_bits - 1)) - 1;
    const Expr overflows = abs(result) >= std::ldexp(1, bias + 1);
    const Expr underflows = abs(result) < std::ldexp(1, 1 - bias);
    result = copy_sign(select(overflows, kInfinity, select(underflows, 0, result)), x);
  }
  return select(is_nan(x), x, result);
}

}  // namespace

Expr lower_real(const ir::Op& op, ElementType type, const std::vector<Expr>& operands) {
  const Expr a = operands.front();
  const Expr b = operands.back();
  switch (op.opcode) {
    case Opcode::Abs: return abs(a);
    case Opcode::Add: return a + b;
    case Opcode::Atan2: return atan2(a, b);
    case Opcode::Cbrt: return cbrt(a);
    case Opcode::Ceil: return apply(Op::Ceil, a);
    case Opcode::Clamp: return apply(Op::Min, apply(Op::Max, operands[1], a), b);
    case Opcode::Compare:
      if (op.attributes.flag("total_order")) return lower_compare(op, total_order_key(a), total_order_key(b));
      return lower_compare(op, a, b);
    case Opcode::Cos: return cos(a);
    case Opcode::Divide: return a / b;
    case Opcode::Erf: return erf(a);
    case Opcode::Exp: return exp(a);
    case Opcode::Exp2: return exp2(a);
    case Opcode::Expm1: return expm1(a);
    case Opcode::Floor: return apply(Op::Floor, a);
    case Opcode::Fma: return fma(a, operands[1], b);
    case Opcode::IsFinite: return is_finite(a);
    case Opcode::Log: return log(a);
    case Opcode::Log1p: return log1p(a);
    case Opcode::Log2: return log2(a);
    case Opcode::Logistic: return logistic(a);
    case Opcode::Maximum: return apply(Op::Max, a, b);
    case Opcode::Minimum: return apply(Op::Min, a, b);
    case Opcode::Multiply: return a * b;
    case Opcode::Negate: return -a;
    case Opcode::Power: return pow(a, b);
    case Opcode::ReducePrecision:
      return reduce_precision(a, float_format(type), op.attributes.integer("exponent_bits"),
                              op.attributes.integer("mantissa_bits"));
    case Opcode::Remainder: return remainder(a, b);
    case Opcode::RoundAway: return round_away(a);
    case Opcode::RoundEven: return apply(Op::RoundEven, a);
    case Opcode::Rsqrt: return rsqrt(a);
    case Opcode::Sign: return copy_sign(select(a == 0, 0, select(is_nan(a), a, 1)), a);
    case Opcode::Sin: return sin(a);
    case Opcode::Sqrt: return sqrt(a);
    case Opcode::Subtract: return a - b;
    case Opcode::Tan: return tan(a);
    case Opcode::Tanh: return tanh(a);
    default: fail_on_operands(op, to_string(type));
  }
}

}  // namespace ferrule::plan
