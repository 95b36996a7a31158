// The identities here are exact in IEEE arithmetic, but for three that XLA applies too. Powers expand. And
// unless each op must round as written, x + 0 keeps the sign of a zero, and a sum takes in the updates of an
// array of zeros one by one.
#include <algorithm>
#include <cmath>
#include <limits>

#include "passes/query.h"
#include "passes/simplify/simplifier.h"

namespace ferrule::passes {
namespace {

using namespace ir;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

bool is_wide_float(ElementType element) { return element == ElementType::F32 || element == ElementType::F64; }

bool is_commutative(Opcode opcode) {
  return opcode == Opcode::Add || opcode == Opcode::Multiply || opcode == Opcode::Maximum ||
         opcode == Opcode::Minimum || opcode == Opcode::And || opcode == Opcode::Or || opcode == Opcode::Xor;
}

/// Splats go last, and other operands in the order of their definitions.
void order_operands(Simplifier& s, Values& operands) {
  const auto rank = [&](Value value) { return std::pair(splat_of(s.region(), value) != nullptr, value); };
  if (rank(operands[1]) < rank(operands[0])) std::swap(operands[0], operands[1]);
}

bool is_all_ones(Simplifier& s, Value value) {
  const ElementType element = s.element(value);
  const ValueRange range = s.range(value);
  return range.is_point() && range.low == (is_signed(element) ? -1 : ValueRange::of(element).high);
}

/// x + (zeros updated somewhere) is x updated there, which can run in place and skips the other elements.
Simplified add_sparse(Simplifier& s, Value dense, Value sparse, const Type& type) {
  const Op* producer = s.region().producer(sparse);
  if (!producer || (producer->opcode != Opcode::DynamicUpdateSlice && producer->opcode != Opcode::Scatter) ||
      !s.equals(producer->operands[0], 0) || !s.used_once(sparse)) {
    return std::nullopt;
  }
  Op update = *producer;
  update.operands[0] = dense;
  if (update.opcode == Opcode::DynamicUpdateSlice) {
    const Values starts = subrange(update.operands, 2, type.rank());
    const Value old = s.dynamic_slice(dense, starts, s.dims(update.operands[1]));
    update.operands[1] = s.apply(Opcode::Add, {old, update.operands[1]});
  } else if (binary_combiner(update.regions[0]) != Opcode::Add || bit_width(type.element) < 32) {
    return std::nullopt;
  }
  return s.append(std::move(update), {type})[0];
}

bool must_round(Simplifier& s, const Type& type) {
  return s.context().numerics.rounds_each_op && !is_exact(type.element);
}

/// Whether x + b is x, or with `subtracts` x - b.
bool is_neutral_term(Simplifier& s, Value b, const Type& type, bool subtracts) {
  const std::optional<double> number = number_of(s.region(), b);
  return number == 0 &&
         (!must_round(s, type) || (is_float(type.element) && std::signbit(*number) != subtracts));
}

Simplified simplify_add(Simplifier& s, Value a, Value b, const Type& type) {
  if (is_neutral_term(s, b, type, false)) return a;
  if (must_round(s, type)) return std::nullopt;
  if (is_integer(type.element) && splat_of(s.region(), b)) {
    const std::optional<Op> inner = s.made_by(a, Opcode::Add);
    if (inner && splat_of(s.region(), inner->operands[1])) {
      const Wide sum = s.range(inner->operands[1]).low + s.range(b).low;
      return s.apply(Opcode::Add, {inner->operands[0], s.full_integer(type, static_cast<int64_t>(sum))});
    }
  }
  const Simplified updated = add_sparse(s, a, b, type);
  return updated ? updated : add_sparse(s, b, a, type);
}

Simplified simplify_divide(Simplifier& s, Value a, Value b, const Type& type) {
  const std::optional<double> divisor = number_of(s.region(), b);
  if (divisor == 1) return a;
  if (!divisor || !is_wide_float(type.element) || splat_of(s.region(), a)) return std::nullopt;
  const auto normal = [&](double x) {
    return type.element == ElementType::F32 ? std::abs(x) > 0x1p-126 && std::abs(x) < 0x1p126
                                            : std::isnormal(x);
  };
  // Only a power of two has a reciprocal whose products round as the quotients do.
  int exponent = 0;
  if (std::abs(std::frexp(*divisor, &exponent)) != 0.5 || !normal(*divisor) || !normal(1 / *divisor))
    return std::nullopt;
  return s.apply(Opcode::Multiply, {a, s.full(type, 1 / *divisor)});
}

Simplified simplify_power(Simplifier& s, Value x, Value y, const Type& type) {
  const std::optional<double> exponent = number_of(s.region(), y);
  if (!exponent || is_complex(type.element) || (is_float(type.element) && !s.context().may_approximate))
    return std::nullopt;
  const auto times = [&](Value a, Value b) { return s.apply(Opcode::Multiply, {a, b}); };
  if (exponent == 0) return s.full(type, 1);
  if (exponent == 1) return x;
  if (exponent == 2 && (is_integer(type.element) || bit_width(type.element) >= 16)) return times(x, x);
  if (!is_wide_float(type.element) || splat_of(s.region(), x)) return std::nullopt;
  if (exponent == 3) return times(times(x, x), x);
  if (exponent == 4) return times(times(x, x), times(x, x));
  if (exponent == -1 || exponent == -2) {
    const Value reciprocal = s.apply(Opcode::Divide, {s.full(type, 1), x});
    return exponent == -1 ? reciprocal : times(reciprocal, reciprocal);
  }
  if (std::abs(*exponent) != 0.5 && std::abs(*exponent) != 1.5) return std::nullopt;
  // Unlike roots, these powers treat -inf as inf and -0 as 0.
  const Value base = s.select(s.compare("EQ", x, s.full(type, -kInfinity)), s.full(type, kInfinity), x);
  Value power = s.apply(*exponent > 0 ? Opcode::Sqrt : Opcode::Rsqrt, {base});
  if (exponent == 1.5) power = times(power, base);
  if (exponent == -1.5) power = times(times(power, power), power);
  return s.apply(Opcode::Abs, {power});
}

Simplified simplify_extremum(Simplifier& s, bool maximum, Value a, Value b, const Type& type) {
  if (a == b) return a;
  if (is_float(type.element) && s.equals(b, maximum ? -kInfinity : kInfinity)) return a;
  if (!is_exact(type.element)) return std::nullopt;
  if (s.range(a).low >= s.range(b).high) return maximum ? a : b;
  if (s.range(b).low >= s.range(a).high) return maximum ? b : a;
  return std::nullopt;
}

Simplified simplify_select(Simplifier& s, Value condition, Value a, Value b, const Type& type) {
  if (a == b) return a;
  if (s.range(condition).is_point()) return s.range(condition).low ? a : b;
  if (const auto negation = s.made_by(condition, Opcode::Not)) return s.select(negation->operands[0], b, a);
  if (type.element == ElementType::Bool && s.equals(a, 1) && s.equals(b, 0)) return condition;
  return select_update(s, condition, a, b);
}

/// Whether converting a value changes no number.
bool converts_exactly(Simplifier& s, Value value, ElementType to) {
  const ElementType from = s.element(value);
  if (is_exact(from)) return is_integer(to) && s.range(value).within(ValueRange::of(to));
  return is_float(from) && is_wide_float(to) && bit_width(from) < bit_width(to);
}

Simplified simplify_convert(Simplifier& s, Value x, const Type& type) {
  if (s.element(x) == type.element) return x;
  const std::optional<Op> inner = s.made_by(x, Opcode::Convert);
  if (!inner || !converts_exactly(s, inner->operands[0], s.element(x))) return std::nullopt;
  return s.convert(inner->operands[0], type.element);
}

/// Operand `index` of the op that makes `value`, if it has this opcode.
Simplified operand_of(Simplifier& s, Value value, Opcode opcode, size_t index = 0) {
  const Op* op = s.region().producer(value, opcode);
  return op ? Simplified(op->operands[index]) : std::nullopt;
}

Simplified when(bool condition, Value value) { return condition ? Simplified(value) : std::nullopt; }

/// Adds to `axes` those along which a value may vary, as far as the op that makes it shows.
void add_varying_axes(const Region& region, Value value, std::vector<bool>& axes) {
  const Op* op = region.producer(value);
  const Dims& dims = region.type(value).dims;
  if (op && op->opcode == Opcode::Broadcast) {
    for (int64_t axis : op->attributes[attr::dimensions]) axes[axis] = true;
  } else if (op && op->opcode == Opcode::Iota) {
    axes[op->attributes[attr::dimension]] = true;
  } else {
    const auto longer = [](int64_t dim) { return dim != 1; };
    const bool adds_unit_axes = op && op->opcode == Opcode::Reshape &&
                                region.type(op->operands[0]).rank() == std::ranges::count_if(dims, longer);
    const bool squeezes = adds_unit_axes || (op && op->opcode == Opcode::Constant);
    for (size_t axis = 0; axis < dims.size(); ++axis)
      axes[axis] = axes[axis] || !squeezes || longer(dims[axis]);
  }
}

}  // namespace

Simplified apply_before_broadcast(Simplifier& s, const Op& op, const Type& type) {
  std::vector<bool> varies(type.rank());
  for (Value operand : op.operands) add_varying_axes(s.region(), operand, varies);
  if (std::find(varies.begin(), varies.end(), false) == varies.end()) return std::nullopt;
  Dims axes;
  for (int64_t axis = 0; axis < type.rank(); ++axis) {
    if (varies[axis]) axes.push_back(axis);
  }
  const Dims dims = pick(type.dims, axes);
  Values operands;
  for (Value operand : op.operands) {
    if (const auto broadcast = s.made_by(operand, Opcode::Broadcast)) {
      Dims positions = broadcast->attributes[attr::dimensions];
      for (int64_t& axis : positions) axis = index_of(axes, axis);
      operands.push_back(s.broadcast(broadcast->operands[0], dims, std::move(positions)));
    } else if (const auto iota = s.made_by(operand, Opcode::Iota)) {
      operands.push_back(
          s.iota({s.element(operand), dims}, index_of(axes, iota->attributes[attr::dimension])));
    } else {
      operands.push_back(s.reshape(operand, dims));
    }
  }
  const Value small = s.add(op.opcode, std::move(operands), type.with_dims(dims), op.attributes);
  return s.broadcast(small, type.dims, std::move(axes));
}

Simplified simplify_elementwise(Simplifier& s, Op& op, const Type& type) {
  if (is_commutative(op.opcode)) order_operands(s, op.operands);
  const Value a = op.operands.front();
  const Value b = op.operands.back();
  switch (op.opcode) {
    case Opcode::Abs:
      if (is_integer(type.element)) return when(s.range(a).low >= 0, a);
      return when(s.region().producer(a, Opcode::Abs), a);
    case Opcode::Add: return simplify_add(s, a, b, type);
    case Opcode::And: return when(a == b || is_all_ones(s, b), a);
    case Opcode::Bitcast:
      if (const Simplified inner = operand_of(s, a, Opcode::Bitcast)) return s.bitcast(*inner, type.element);
      return when(s.element(a) == type.element, a);
    case Opcode::Clamp: {
      const Value x = op.operands[1];
      return when(is_exact(type.element) && s.range(x).within({s.range(a).high, s.range(b).low}), x);
    }
    case Opcode::Compare: {
      const std::string& direction = op.attributes[attr::direction];
      if (s.element(a) == ElementType::Bool && direction == "NE" && s.equals(b, 0)) return a;
      if (a != b || !is_exact(s.element(a))) return std::nullopt;
      return s.full(type, direction == "EQ" || direction == "LE" || direction == "GE");
    }
    case Opcode::Convert: return simplify_convert(s, a, type);
    case Opcode::Divide: return simplify_divide(s, a, b, type);
    case Opcode::Imag: return operand_of(s, a, Opcode::Complex, 1);
    case Opcode::Maximum: return simplify_extremum(s, true, a, b, type);
    case Opcode::Minimum: return simplify_extremum(s, false, a, b, type);
    case Opcode::Multiply:
      if (s.equals(b, -1) && !is_complex(type.element)) return s.apply(Opcode::Negate, {a});
      return when(s.equals(b, 1), a);
    case Opcode::Negate:
    case Opcode::Not: return operand_of(s, a, op.opcode);
    case Opcode::Or: return when(a == b || s.equals(b, 0), a);
    case Opcode::Power: return simplify_power(s, a, b, type);
    case Opcode::Real: return is_complex(s.element(a)) ? operand_of(s, a, Opcode::Complex, 0) : a;
    case Opcode::Remainder:
      return when(is_integer(type.element) && s.range(a).within({0, s.range(b).low - 1}), a);
    case Opcode::Select: return simplify_select(s, a, op.operands[1], b, type);
    case Opcode::Subtract:
      if (is_integer(type.element) && splat_of(s.region(), b)) {
        return s.apply(Opcode::Add, {a, s.full_integer(type, static_cast<int64_t>(-s.range(b).low))});
      }
      return when(is_neutral_term(s, b, type, true), a);
    case Opcode::ShiftLeft:
    case Opcode::ShiftRightArithmetic:
    case Opcode::ShiftRightLogical:
    case Opcode::Xor: return when(s.equals(b, 0), a);
    default: return std::nullopt;
  }
}

}  // namespace ferrule::passes
