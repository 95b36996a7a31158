#include <algorithm>

#include "passes/simplify/simplifier.h"

namespace ferrule::passes {
namespace {

using namespace ir;

constexpr int64_t kMaxScannedElements = 4096;

ValueRange either(const ValueRange& a, const ValueRange& b) {
  return {std::min(a.low, b.low), std::max(a.high, b.high)};
}
ValueRange larger(const ValueRange& a, const ValueRange& b) {
  return {std::max(a.low, b.low), std::max(a.high, b.high)};
}
ValueRange smaller(const ValueRange& a, const ValueRange& b) {
  return {std::min(a.low, b.low), std::min(a.high, b.high)};
}

std::optional<ValueRange> of_constant(const Tensor& tensor) {
  const int64_t size = tensor.type().size();
  if (size == 0 || size > kMaxScannedElements) return std::nullopt;
  ValueRange range{element_of(tensor, 0), element_of(tensor, 0)};
  for (int64_t i = 1; i < size; ++i) range = either(range, {element_of(tensor, i), element_of(tensor, i)});
  return range;
}

ValueRange of_comparison(std::string_view direction, ValueRange a, ValueRange b) {
  if (direction[0] == 'G') std::swap(a, b);
  if (direction == "LT" || direction == "GT") return {a.high < b.low, a.low < b.high};
  if (direction == "LE" || direction == "GE") return {a.high <= b.low, a.low <= b.high};
  const bool always = a.is_point() && b.is_point() && a.low == b.low;
  const bool never = a.high < b.low || b.high < a.low;
  return direction == "EQ" ? ValueRange{always, !never} : ValueRange{never, !always};
}

std::optional<ValueRange> of_product(const ValueRange& a, const ValueRange& b) {
  const ValueRange exact = ValueRange::of(ElementType::I64);
  if (!a.within(exact) || !b.within(exact)) return std::nullopt;
  const auto [low, high] = std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
  return ValueRange{low, high};
}

/// Whether a combiner's value is always one of two of its parameters, as the index of an argmax is.
bool picks_between(const Region& region, Value value, Value first, Value second, int depth = 4) {
  if (value == first || value == second) return true;
  const Op* op = region.producer(value);
  if (!op || depth == 0) return false;
  if (op->opcode != Opcode::Select && op->opcode != Opcode::Maximum && op->opcode != Opcode::Minimum) {
    return false;
  }
  return std::all_of(op->operands.end() - 2, op->operands.end(),
                     [&](Value operand) { return picks_between(region, operand, first, second, depth - 1); });
}

std::optional<ValueRange> of_binary(Opcode opcode, const ValueRange& a, const ValueRange& b,
                                    ElementType element) {
  const bool natural = a.low >= 0 && b.low >= 0;
  switch (opcode) {
    case Opcode::Add: return ValueRange{a.low + b.low, a.high + b.high};
    case Opcode::Subtract: return ValueRange{a.low - b.high, a.high - b.low};
    case Opcode::Multiply: return of_product(a, b);
    case Opcode::Maximum: return larger(a, b);
    case Opcode::Minimum: return smaller(a, b);
    case Opcode::And:
      if (element == ElementType::Bool) return smaller(a, b);
      if (natural) return ValueRange{0, std::min(a.high, b.high)};
      if (a.low >= 0 || b.low >= 0) return ValueRange{0, a.low >= 0 ? a.high : b.high};
      break;
    case Opcode::Or:
      if (element == ElementType::Bool) return larger(a, b);
      break;
    case Opcode::Divide:
      if (natural && b.low > 0) return ValueRange{a.low / b.high, a.high / b.low};
      break;
    case Opcode::Remainder:
      if (b.low > 0)
        return ValueRange{std::clamp<Wide>(a.low, 1 - b.high, 0), std::clamp<Wide>(a.high, 0, b.high - 1)};
      break;
    case Opcode::ShiftRightArithmetic:
    case Opcode::ShiftRightLogical:
      // An arithmetic shift of an unsigned value copies its top bit.
      if (natural && b.high < bit_width(element) &&
          (is_signed(element) || opcode == Opcode::ShiftRightLogical)) {
        return ValueRange{a.low >> b.high, a.high >> b.low};
      }
      break;
    default: break;
  }
  return std::nullopt;
}

/// As if integers never wrapped.
std::optional<ValueRange> unbounded_range(Simplifier& s, const Op& op, size_t result, const Type& type) {
  const auto operand = [&](size_t i) { return s.range(op.operands[i]); };
  switch (op.opcode) {
    case Opcode::Constant: return of_constant(op.attributes[attr::value]);
    case Opcode::Iota: return ValueRange{0, type.dims[op.attributes[attr::dimension]] - 1};
    case Opcode::Clamp: return smaller(larger(operand(1), operand(0)), operand(2));
    case Opcode::Select: return either(operand(1), operand(2));
    case Opcode::Negate: return ValueRange{-operand(0).high, -operand(0).low};
    case Opcode::DynamicUpdateSlice:
    case Opcode::Pad: return either(operand(0), operand(1));
    case Opcode::Compare:
      if (!is_exact(s.element(op.operands[0]))) return std::nullopt;
      return of_comparison(op.attributes[attr::direction], operand(0), operand(1));
    case Opcode::Convert:
      if (!is_exact(s.element(op.operands[0]))) return std::nullopt;
      return operand(0);
    case Opcode::Concatenate: {
      ValueRange range = operand(0);
      for (size_t i = 1; i < op.operands.size(); ++i) range = either(range, operand(i));
      return range;
    }
    case Opcode::Reduce: {
      const Region& combiner = op.regions[0];
      const size_t init = op.operands.size() / 2 + result;
      const Values& parameters = combiner.parameters();
      if (!picks_between(combiner, combiner.results()[result], parameters[result], parameters[init])) break;
      return either(operand(result), operand(init));
    }
    default:
      if (class_of(op.opcode) == OpClass::Movement) return operand(0);
      if (is_elementwise(op.opcode) && op.operands.size() == 2) {
        return of_binary(op.opcode, operand(0), operand(1), type.element);
      }
  }
  return std::nullopt;
}

}  // namespace

ValueRange infer_range(Simplifier& s, const Op& op, size_t result, const Type& type) {
  const ValueRange whole = ValueRange::of(type.element);
  if (!is_exact(type.element)) return whole;
  const std::optional<ValueRange> range = unbounded_range(s, op, result, type);
  return range && range->within(whole) ? *range : whole;
}

}  // namespace ferrule::passes
