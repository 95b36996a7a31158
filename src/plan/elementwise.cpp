#include "plan/elementwise.h"

#include "base/float_format.h"
#include "kernel/bits.h"
#include "plan/elementwise/kinds.h"

namespace ferrule::plan {
namespace {

using ir::Opcode;
using kernel::Scalar;

/// Roughly the additions that an op takes on f32 or on 32-bit integers.
int real_cost(Opcode opcode) {
  switch (opcode) {
    case Opcode::Bitcast:
    case Opcode::Complex:
    case Opcode::Imag:
    case Opcode::Real: return 0;
    case Opcode::Clamp:
    case Opcode::Maximum:
    case Opcode::Minimum:
    case Opcode::RoundAway:
    case Opcode::Sign: return 3;
    case Opcode::Divide:
    case Opcode::ReducePrecision: return 10;
    case Opcode::Sqrt: return 14;
    case Opcode::Exp:
    case Opcode::Exp2: return 18;
    case Opcode::Cos:
    case Opcode::Expm1:
    case Opcode::Log:
    case Opcode::Log1p:
    case Opcode::Log2:
    case Opcode::Rsqrt:
    case Opcode::Sin:
    case Opcode::Tanh: return 25;
    case Opcode::Logistic:
    case Opcode::Remainder: return 30;
    case Opcode::Atan2:
    case Opcode::Cosh:
    case Opcode::Erf:
    case Opcode::Sinh:
    case Opcode::Tan: return 40;
    case Opcode::Cbrt: return 50;
    case Opcode::Power: return 80;
    case Opcode::Digamma:
    case Opcode::Lgamma: return 120;
    default: return 1;
  }
}

}  // namespace

Scalar storage_type(ElementType type) {
  const ElementType part = part_type(type);
  if (part == ElementType::Bool) return Scalar::Bool;
  if (part == ElementType::F32) return Scalar::F32;
  if (part == ElementType::F64) return Scalar::F64;
  const int bytes = byte_width(part);
  return bytes <= 1 ? Scalar::I8 : bytes == 2 ? Scalar::I16 : bytes == 4 ? Scalar::I32 : Scalar::I64;
}

void fail_on_operands(const ir::Op& op, std::string_view kind) {
  fail(Code::Unimplemented, describe(op), " is not defined for ", kind, " operands");
}

Expr lower_compare(const ir::Op& op, Expr a, Expr b, kernel::Op less, kernel::Op less_or_equal) {
  const std::string& direction = op.attributes[attr::direction];
  if (direction == "EQ") return a == b;
  if (direction == "NE") return a != b;
  if (direction.starts_with('G')) std::swap(a, b);
  return apply(direction.ends_with('T') ? less : less_or_equal, a, b);
}

Element lower_elementwise(kernel::Dag& dag, const ir::Region& region, const ir::Op& op,
                          const std::vector<Element>& operands) {
  const ElementType from = region.type(op.operands[0]).element;
  const ElementType to = region.type(op.result()).element;
  const Expr first(dag, operands[0].real);
  switch (op.opcode) {
    case Opcode::Convert: return lower_convert(dag, operands[0], from, to);
    case Opcode::Complex: return {operands[0].real, operands[1].real};
    case Opcode::Real: return {operands[0].real};
    case Opcode::Imag:
      return {is_complex(from) ? operands[0].imag : narrow(widen(first, from).constant(0), to).id()};
    case Opcode::Bitcast: {
      const Expr bits = first.as(storage_type(to));
      return {bit_width(to) < 8 ? (bits & kernel::low_bits(bit_width(to))).id() : bits.id()};
    }
    case Opcode::Select: {
      const auto choose = [&](kernel::NodeId Element::* part) {
        return dag.apply(kernel::Op::Select, first.id(), operands[1].*part, operands[2].*part);
      };
      return {choose(&Element::real), is_complex(to) ? choose(&Element::imag) : kernel::kNoNode};
    }
    case Opcode::Compare:
      if (!is_float(from) || !op.attributes[attr::total_order]) break;
      return {lower_compare(op, total_order_key(first, from), total_order_key({dag, operands[1].real}, from))
                  .id()};
    default: break;
  }
  if (is_float(from) && bit_width(from) < 32 && float_format(from).has_infinity()) {
    // These need neither widening nor rounding.
    if (op.opcode == Opcode::Abs) return {(first & float_format(from).magnitude_mask()).id()};
    if (op.opcode == Opcode::Negate) return {(first ^ float_format(from).sign_mask()).id()};
    if (op.opcode == Opcode::ReducePrecision) return {reduce_precision(op, first, from).id()};
  }
  if (is_complex(from)) {
    std::vector<Complex> values;
    for (const Element& operand : operands) values.push_back({{dag, operand.real}, {dag, operand.imag}});
    return lower_complex(op, values);
  }
  std::vector<Expr> values;
  for (const Element& operand : operands) values.push_back(widen({dag, operand.real}, from));
  return {narrow(is_float(from) ? lower_real(op, from, values) : lower_integer(op, from, values), to).id()};
}

int elementwise_cost(const ir::Region& region, const ir::Op& op) {
  const ElementType from = region.type(op.operands[0]).element;
  const ElementType to = region.type(op.result()).element;
  const int cost = real_cost(op.opcode);
  if (cost == 0 || op.opcode == Opcode::Select) return cost;
  if (is_complex(from)) {
    if (op.opcode == Opcode::Abs || op.opcode == Opcode::Sign) return 40;
    return cost * (cost > 1 || op.opcode == Opcode::Multiply ? 6 : 2);
  }
  const auto codec_cost = [](ElementType type) {
    return !is_float(type) || bit_width(type) >= 32 ? 0 : bit_width(type) == 16 ? 2 : 12;
  };
  return cost + codec_cost(from) + codec_cost(to);
}

}  // namespace ferrule::plan
