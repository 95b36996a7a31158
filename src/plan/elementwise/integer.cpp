#include "kernel/bits.h"
#include "plan/elementwise/kinds.h"

namespace ferrule::plan {
namespace {

using ir::Opcode;
using kernel::low_bits;
using kernel::Op;

/// The bits of the type alone, without the extended sign.
Expr own_bits(Expr x, ElementType type) { return x & low_bits(bit_width(type)); }

Expr minimum(Expr a, Expr b, ElementType type) {
  return type == ElementType::Bool ? a & b : apply(is_signed(type) ? Op::SMin : Op::UMin, a, b);
}

Expr maximum(Expr a, Expr b, ElementType type) {
  return type == ElementType::Bool ? a | b : apply(is_signed(type) ? Op::SMax : Op::UMax, a, b);
}

/// Divisors that could trap are replaced by 1. For a constant divisor, the guards fold away.
Expr divide(Expr a, Expr b, ElementType type) {
  if (!is_signed(type)) return select(b == 0, -1, apply(Op::UDiv, a, select(b == 0, 1, b)));
  const Expr quotient = apply(Op::SDiv, a, select((b == 0) | (b == -1), 1, b));
  return select(b == 0, -1, select(b == -1, -a, quotient));
}

Expr remainder(Expr a, Expr b, ElementType type) {
  const Expr divisor = select(is_signed(type) ? (b == 0) | (b == -1) : b == 0, 1, b);
  return select(b == 0, a, apply(is_signed(type) ? Op::SRem : Op::URem, a, divisor));
}

Expr power(Expr base, Expr exponent, ElementType type) {
  const std::optional<uint64_t> known = exponent.constant_bits();
  Expr result = base.constant(1);
  Expr square = base;
  for (int bit = 0; bit < bit_width(type) - is_signed(type) && (!known || *known >> bit != 0); ++bit) {
    result = select((exponent & uint64_t{1} << bit) != 0, result * square, result);
    square = square * square;
  }
  // A negative power rounds to zero, except of 1 and -1, where only its parity counts.
  return is_signed(type) ? select((exponent < 0) & (abs(base) != 1), 0, result) : result;
}

/// The amount counts as unsigned, so a negative one is too wide.
Expr shift(Opcode opcode, Expr x, Expr amount, ElementType type) {
  const int width = bit_width(type);
  if (opcode == Opcode::ShiftRightArithmetic) {
    const int spare = bit_width(x.type()) - width;
    const Expr extended = is_signed(type) ? x : apply(Op::AShr, x << spare, spare);
    return apply(Op::AShr, extended, apply(Op::UMin, amount, width - 1));
  }
  const Expr shifted = opcode == Opcode::ShiftLeft ? x << amount : own_bits(x, type) >> amount;
  return select(apply(Op::ULt, amount, width), shifted, 0);
}

}  // namespace

Expr lower_integer(const ir::Op& op, ElementType type, const std::vector<Expr>& operands) {
  const Expr a = operands.front();
  const Expr b = operands.back();
  const bool is_bool = type == ElementType::Bool;
  switch (op.opcode) {
    case Opcode::Abs: return is_signed(type) ? abs(a) : a;
    case Opcode::Add: return is_bool ? a | b : a + b;
    case Opcode::And: return a & b;
    case Opcode::Clamp: return minimum(maximum(operands[1], a, type), b, type);
    case Opcode::Clz: return apply(Op::Clz, own_bits(a, type)) - (bit_width(a.type()) - bit_width(type));
    case Opcode::Compare:
      return is_signed(type) ? lower_compare(op, a, b) : lower_compare(op, a, b, Op::ULt, Op::ULe);
    case Opcode::Divide: return divide(a, b, type);
    case Opcode::Maximum: return maximum(a, b, type);
    case Opcode::Minimum: return minimum(a, b, type);
    case Opcode::Multiply: return is_bool ? a & b : a * b;
    case Opcode::Negate: return -a;
    case Opcode::Not: return ~a;
    case Opcode::Or: return a | b;
    case Opcode::Popcnt: return apply(Op::Popcnt, own_bits(a, type));
    case Opcode::Power: return power(a, b, type);
    case Opcode::Remainder: return remainder(a, b, type);
    case Opcode::ShiftLeft:
    case Opcode::ShiftRightArithmetic:
    case Opcode::ShiftRightLogical: return shift(op.opcode, a, b, type);
    case Opcode::Sign: return minimum(is_signed(type) ? apply(Op::SMax, a, -1) : a, a.constant(1), type);
    case Opcode::Subtract: return a - b;
    case Opcode::Xor: return a ^ b;
    default: fail_on_operands(op, to_string(type));
  }
}

}  // namespace ferrule::plan
