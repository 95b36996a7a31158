// Type rules of sources and elementwise ops.
#include <limits>

#include "ir/rules/rules.h"

namespace ferrule::ir::rules {
namespace {

struct Signature {
  int operand_count;
  int kinds;
};

Signature signature(Opcode opcode) {
  using enum Opcode;
  switch (opcode) {
    case Bitcast: return {1, kData & ~kComplex};
    case Convert: return {1, kData};
    case Abs:
    case Sign: return {1, kSigned | kInexact};
    case Negate: return {1, kNumbers};
    case Not: return {1, kBools | kIntegers};
    case Clz:
    case Popcnt: return {1, kIntegers};
    case Ceil:
    case Cosh:
    case Digamma:
    case Erf:
    case Floor:
    case IsFinite:
    case Lgamma:
    case ReducePrecision:
    case RoundAway:
    case RoundEven:
    case Sinh: return {1, kFloats};
    case Cbrt:
    case Cos:
    case Exp:
    case Exp2:
    case Expm1:
    case Imag:
    case Log:
    case Log1p:
    case Log2:
    case Logistic:
    case Real:
    case Rsqrt:
    case Sin:
    case Sqrt:
    case Tan:
    case Tanh: return {1, kInexact};
    case Add:
    case Compare:
    case Maximum:
    case Minimum:
    case Multiply: return {2, kData};
    case Divide:
    case Power:
    case Subtract: return {2, kNumbers};
    case Remainder: return {2, kIntegers | kFloats};
    case And:
    case Or:
    case Xor: return {2, kBools | kIntegers};
    case ShiftLeft:
    case ShiftRightArithmetic:
    case ShiftRightLogical: return {2, kIntegers};
    case Atan2: return {2, kInexact};
    case Complex: return {2, kFloats};
    case Fma: return {3, kFloats};
    case Clamp:
    case Select: return {3, kData};
    default: fail(Code::Internal, "internal error: no type rule");
  }
}

}  // namespace

ElementType result_element(Opcode opcode, ElementType first, ElementType last) {
  if (opcode == Opcode::Abs || opcode == Opcode::Real || opcode == Opcode::Imag) return part_type(first);
  if (opcode == Opcode::IsFinite || opcode == Opcode::Compare) return ElementType::Bool;
  if (opcode == Opcode::Complex) return first == ElementType::F64 ? ElementType::C128 : ElementType::C64;
  return last;
}

void check_source(const Subject& op) {
  op.require_counts(0, 1);
  if (op.opcode() == Opcode::Constant) return op.require_result(op.attributes()[attr::value].type());
  op.axis(attr::dimension, op.result().rank());
}

void check_elementwise(const Subject& op) {
  const auto [operand_count, kinds] = signature(op.opcode());
  op.require_counts(operand_count, 1);
  const Type& data = op.operand(operand_count - 1);
  const Type& result = op.result();
  require_kind("an operand", data, kinds);
  const bool selects = op.opcode() == Opcode::Select;
  if (selects) require_equal("the condition", op.operand(0), data.with_element(ElementType::Bool));
  for (int i = selects ? 1 : 0; i < operand_count - 1; ++i)
    require_equal("each operand", op.operand(i), data);

  ElementType element = result_element(op.opcode(), data.element, data.element);
  switch (op.opcode()) {
    case Opcode::Bitcast:
      require_kind("a result", result, kinds);
      require_equal("the result's bit width", bit_width(result.element), bit_width(data.element));
      [[fallthrough]];
    case Opcode::Convert: element = result.element; break;
    case Opcode::Compare:
      op.choice(attr::direction, {"EQ", "NE", "LT", "LE", "GT", "GE"});
      op.flag(attr::total_order);
      break;
    case Opcode::Complex: require_equal("the parts", data.element, part_type(element)); break;
    case Opcode::ReducePrecision:
      op.integer(attr::exponent_bits, 1, std::numeric_limits<int32_t>::max());
      op.integer(attr::mantissa_bits, 0, std::numeric_limits<int32_t>::max());
      break;
    default: break;
  }
  if (result.element != element || result.dims != data.dims) op.require_result(data.with_element(element));
}

}  // namespace ferrule::ir::rules
