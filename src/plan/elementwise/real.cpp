#include "kernel/math/real.h"

#include "base/float_format.h"
#include "kernel/bits.h"
#include "plan/elementwise/kinds.h"

namespace ferrule::plan {

using ir::Opcode;
using kernel::low_bits;
using kernel::Op;

Expr total_order_key(Expr stored, ElementType type) {
  const FloatFormat& format = float_format(type);
  // The sign moves to the top, and a negative number has its other bits flipped.
  const Expr bits = stored.bits() << (bit_width(stored.type()) - bit_width(type));
  const int top = bit_width(bits.type()) - 1;
  if (!format.has_sign) return bits ^ kernel::sign_bit(bits.type());
  const Expr negative = apply(Op::AShr, bits, top);
  const Expr key = bits ^ (negative >> 1);
  if (format.non_finite != NonFinite::NanIsNegativeZero) return key;
  return select(bits == format.nan_bits(), bits, key - negative);
}

Expr reduce_precision(const ir::Op& op, Expr stored, ElementType type) {
  const FloatFormat& format = float_format(type);
  const Expr original = stored.bits() & format.magnitude_mask();
  Expr magnitude = original;
  if (const int64_t dropped = format.mantissa_bits - op.attributes[attr::mantissa_bits]; dropped > 0) {
    magnitude = (magnitude + low_bits(dropped - 1) + (magnitude >> dropped & 1)) & ~low_bits(dropped);
  }
  if (const int64_t exponent_bits = op.attributes[attr::exponent_bits];
      exponent_bits < format.exponent_bits) {
    const int highest = (1 << (exponent_bits - 1)) - 1;
    const Expr exponent = magnitude >> format.mantissa_bits;
    magnitude = select(exponent > format.bias + highest, format.overflow_bits(),
                       select(exponent <= format.bias - highest, 0, magnitude));
  }
  const Expr result = magnitude | (stored.bits() & format.sign_mask());
  const Expr was_nan = original > format.overflow_bits();
  if (op.attributes[attr::mantissa_bits] > 0) return select(was_nan, stored, result.as(stored.type()));
  return select(was_nan, format.overflow_bits(), result).as(stored.type());
}

Expr lower_real(const ir::Op& op, ElementType type, const std::vector<Expr>& operands) {
  const Expr a = operands.front();
  const Expr b = operands.back();
  switch (op.opcode) {
    case Opcode::Abs: return abs(a);
    case Opcode::Add: return a + b;
    case Opcode::Atan2: return atan2(a, b);
    case Opcode::Cbrt: return cbrt(a);
    // The processor takes a denormal for zero, which here would change the result by a whole unit.
    case Opcode::Ceil: return select(a.bits() > 0, at_least(apply(Op::Ceil, a), 1), apply(Op::Ceil, a));
    case Opcode::Clamp: return apply(Op::Min, apply(Op::Max, operands[1], a), b);
    case Opcode::Compare: return lower_compare(op, a, b);
    case Opcode::Cos: return cos(a);
    case Opcode::Cosh: return cosh(a);
    case Opcode::Digamma: return digamma(a);
    case Opcode::Divide: return a / b;
    case Opcode::Erf: return erf(a);
    case Opcode::Exp: return exp(a);
    case Opcode::Exp2: return exp2(a);
    case Opcode::Expm1: return expm1(a);
    case Opcode::Floor: return select((-a).bits() > 0, at_most(apply(Op::Floor, a), -1), apply(Op::Floor, a));
    case Opcode::Fma:
      return fma(op.attributes[attr::negates_product] ? -a : a, operands[1],
                 op.attributes[attr::negates_addend] ? -b : b);
    case Opcode::IsFinite: return is_finite(a);
    case Opcode::Lgamma: return lgamma(a);
    case Opcode::Log: return log(a);
    case Opcode::Log1p: return log1p(a);
    case Opcode::Log2: return log2(a);
    case Opcode::Logistic: return logistic(a);
    case Opcode::Maximum: return apply(Op::Max, a, b);
    case Opcode::Minimum: return apply(Op::Min, a, b);
    case Opcode::Multiply: return a * b;
    case Opcode::Negate: return -a;
    case Opcode::Power: return pow(a, b);
    case Opcode::ReducePrecision: return reduce_precision(op, a, a.pick(ElementType::F32, ElementType::F64));
    case Opcode::Remainder: return remainder(a, b);
    case Opcode::RoundAway: return round_away(a);
    case Opcode::RoundEven: return apply(Op::RoundEven, a);
    case Opcode::Rsqrt: return rsqrt(a);
    case Opcode::Sign: return copy_sign(select(a == 0, 0, select(is_nan(a), a, 1)), a);
    case Opcode::Sin: return sin(a);
    case Opcode::Sinh: return sinh(a);
    case Opcode::Sqrt: return sqrt(a);
    case Opcode::Subtract: return a - b;
    case Opcode::Tan: return tan(a);
    case Opcode::Tanh: return tanh(a);
    default: fail_on_operands(op, to_string(type));
  }
}

}  // namespace ferrule::plan
