// Every elementwise op and conversion, interpreted as a kernel expression, against the reference evaluator.
#include "plan/elementwise.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "base/float_format.h"
#include "eval/element.h"
#include "ir/builder.h"
#include "ir/verify.h"
#include "kernel/dag_interpreter.h"

namespace ferrule::plan {
namespace {

using ir::Opcode;
using kernel::low_bits;

/// The bits of the real and the imaginary part.
using Bits = std::array<uint64_t, 2>;

/// One op on scalars, in both forms.
class Subject {
 public:
  /// With `constant`, the last operand is known while lowering.
  Subject(const ir::Region& region, Target target, std::optional<Bits> constant = {})
      : region_(region), dag_(target), reference_(op(), operand_type(-1), result_type()) {
    std::vector<Element> operands;
    for (int i = 0; i < op().operands.size(); ++i) {
      const kernel::Scalar type = storage_type(operand_type(i));
      const auto part = [&](int p) {
        return constant && i + 1 == op().operands.size() ? dag_.bits(type, (*constant)[p])
                                                         : dag_.parameter(type, 2 * i + p);
      };
      operands.push_back({part(0), is_complex(operand_type(i)) ? part(1) : kernel::kNoNode});
    }
    result_ = lower_elementwise(dag_, region, op(), operands);
    EXPECT_EQ(dag_.type(result_.real), storage_type(result_type()));
  }

  const ir::Op& op() const { return region_.ops().back(); }
  ElementType operand_type(int i) const {
    return region_.type(i < 0 ? op().operands.back() : op().operands[i]).element;
  }
  ElementType result_type() const { return region_.type(op().result()).element; }

  Bits lowered(const std::vector<Bits>& operands) const {
    std::vector<uint64_t> parameters;
    for (const Bits& operand : operands) parameters.insert(parameters.end(), operand.begin(), operand.end());
    const std::vector<uint64_t> values = interpret(dag_, parameters);
    return {values[result_.real], is_complex(result_type()) ? values[result_.imag] : 0};
  }

  Bits expected(const std::vector<Bits>& operands) const {
    std::byte memory[4][16];
    for (int i = 0; i < 3; ++i) {
      const int source = std::min<int>(i, operands.size() - 1);
      const ElementType part = part_type(operand_type(source));
      for (const int p : {0, 1})
        eval::store_bits(part, &memory[i][p * byte_width(part)], operands[source][p]);
    }
    const runtime::ScopedFloatMode flush;
    reference_({memory[0], memory[1], memory[2]}, memory[3]);
    const ElementType part = part_type(result_type());
    return {eval::load_bits(part, memory[3]),
            is_complex(result_type()) ? eval::load_bits(part, &memory[3][byte_width(part)]) : 0};
  }

  /// Results may differ by `steps` neighbouring floats; for a complex result, steps of its magnitude.
  testing::AssertionResult agrees(const std::vector<Bits>& operands, int steps = 0) const {
    const Bits actual = lowered(operands);
    const Bits wanted = expected(operands);
    if (actual == wanted || is_close(actual, wanted, steps)) return testing::AssertionSuccess();
    testing::Message message;
    message << to_string(op().opcode) << " from " << to_string(operand_type(-1)) << " to "
            << to_string(result_type()) << std::hex;
    for (const Bits& operand : operands) message << " (" << operand[0] << ", " << operand[1] << ")";
    message << " gives (" << actual[0] << ", " << actual[1] << "), not (" << wanted[0] << ", " << wanted[1]
            << ")";
    return testing::AssertionFailure(message);
  }

 private:
  bool is_close(Bits actual, Bits wanted, int steps) const {
    const ElementType part = part_type(result_type());
    if (!is_float(part)) return false;
    const auto close = [&](int p) {
      const double a = decode(part, actual[p]);
      const double b = decode(part, wanted[p]);
      if (std::isnan(a) || std::isnan(b)) return std::isnan(a) && std::isnan(b);
      // In a format without NaN, one becomes a zero of either sign.
      if (steps > 0 && !float_format(part).has_nan() && a == b) return true;
      if (steps == 0 || !is_complex(result_type()))
        return std::max(actual[p], wanted[p]) - std::min(actual[p], wanted[p]) <= steps;
      const double magnitude = std::hypot(decode(part, wanted[0]), decode(part, wanted[1]));
      return a == b || std::fabs(a - b) <= std::ldexp(steps * magnitude, -float_format(part).mantissa_bits);
    };
    return close(0) && close(1);
  }

  const ir::Region& region_;
  kernel::Dag dag_;
  eval::ElementFunction reference_;
  Element result_;
};

/// Empty where the op does not take the type.
std::optional<ir::Region> make_op(Opcode opcode, ElementType from, const Attributes& attributes = {},
                                  std::optional<ElementType> to = {}) {
  for (int count = 1; count <= 3; ++count) {
    for (const ElementType result :
         to ? std::vector{*to}
            : std::vector{from, part_type(from), ElementType::Bool, ElementType::C64, ElementType::C128}) {
      ir::Region region;
      ir::Values operands;
      for (int i = 0; i < count; ++i) {
        operands.push_back(
            region.add_parameter({opcode == Opcode::Select && i == 0 ? ElementType::Bool : from, {}}));
      }
      region.set_results({ir::Builder(region).add(opcode, operands, {result, {}}, attributes)});
      try {
        verify(region);
        return region;
      } catch (const Error&) {
        continue;
      }
    }
  }
  return std::nullopt;
}

/// Whether arithmetic reads these bits as zero, although they are not.
bool is_flushed(ElementType type, uint64_t bits) {
  if (!is_float(type)) return false;
  const FloatFormat& format = float_format(type);
  const uint64_t magnitude = bits & format.magnitude_mask();
  return format.exponent_bits >= 8 && magnitude <= format.mantissa_mask() &&
         (magnitude != 0 || !format.has_zero);
}

/// Favours edges: the ends of integer ranges, special floats, and the halfway points of narrower floats.
uint64_t draw_real(std::mt19937_64& random, ElementType type) {
  const int width = bit_width(type);
  const auto nudge = static_cast<int64_t>(random() % 3) - 1;
  const auto power = [&] { return uint64_t{1} << random() % width; };
  const double sign = random() % 2 == 0 ? 1 : -1;
  const double specials[] = {0, 0.5, 1, 2, 2.5, INFINITY, NAN};
  uint64_t bits = random();
  if (const int kind = random() % 5; is_float(type)) {
    if (kind == 0) bits = encode(type, sign * specials[random() % std::size(specials)]);
    if (kind == 1) bits = encode(type, sign * std::ldexp(random() % 4096, -8));
    if (kind == 2) bits = encode(type, sign * std::ldexp(1, random() % 66)) + nudge;
    if (kind == 3)
      bits = encode(type, sign * std::ldexp(random() % 4096 >> random() % 12, random() % 48 - 32)) + nudge;
  } else {
    if (kind == 0) bits = nudge;
    if (kind == 1) bits = random() % 80 - 8;
    if (kind == 2) bits = power() + nudge;
    if (kind == 3) bits = (random() % 1024 - 512) * power() + nudge;
  }
  bits &= low_bits(width);
  return is_flushed(type, bits) ? draw_real(random, type) : bits;
}

/// The parts of complex numbers are moderate; math_complex_test covers the rest of the plane.
Bits draw(std::mt19937_64& random, ElementType type) {
  if (!is_complex(type)) return {draw_real(random, type), 0};
  const auto part = [&](double step) {
    return encode(part_type(type), (static_cast<double>(random() % 16) - 7.5) * step);
  };
  return {part(0.3), part(0.26)};
}

std::vector<Bits> draw_operands(std::mt19937_64& random, const Subject& subject) {
  std::vector<Bits> operands;
  for (int i = 0; i < subject.op().operands.size(); ++i)
    operands.push_back(draw(random, subject.operand_type(i)));
  return operands;
}

int allowed_steps(Opcode opcode, ElementType type) {
  using enum Opcode;
  const Opcode approximate[] = {Atan2, Cbrt,  Cos,  Cosh,     Digamma, Erf,   Exp, Exp2, Expm1, Lgamma,
                                Log,   Log1p, Log2, Logistic, Power,   Rsqrt, Sin, Sinh, Tan,   Tanh};
  const bool is_approximate = std::ranges::count(approximate, opcode) > 0;
  if (is_complex(type)) {
    return is_approximate || opcode == Abs || opcode == Divide || opcode == Multiply || opcode == Sign ||
                   opcode == Sqrt
               ? 12
               : 0;
  }
  return !is_approximate ? 0 : bit_width(type) < 32 ? 1 : 4;
}

std::vector<Attributes> attribute_choices(Opcode opcode) {
  std::vector<Attributes> choices;
  if (opcode == Opcode::Compare) {
    for (const char* direction : {"EQ", "NE", "LT", "LE", "GT", "GE"}) {
      for (const bool total : {false, true})
        choices.push_back({{attr::direction, direction}, {attr::total_order, total}});
    }
  } else if (opcode == Opcode::ReducePrecision) {
    for (const auto& [exponent, mantissa] :
         {std::pair<int64_t, int64_t>{1, 0}, {3, 2}, {5, 10}, {8, 7}, {99, 99}}) {
      choices.push_back({{attr::exponent_bits, exponent}, {attr::mantissa_bits, mantissa}});
    }
  } else {
    choices.emplace_back();
  }
  return choices;
}

std::vector<Opcode> elementwise_opcodes() {
  std::vector<Opcode> opcodes;
  for (const ir::OpInfo& info : ir::kOps) {
    if (is_elementwise(info.opcode)) opcodes.push_back(info.opcode);
  }
  return opcodes;
}

void check_samples(const ir::Region& region, int count) {
  std::mt19937_64 random(1);
  for (const Target& target : kernel::kTestTargets) {
    const Subject subject(region, target);
    const int steps = allowed_steps(subject.op().opcode, subject.operand_type(-1));
    for (int i = 0; i < count; ++i) {
      const std::vector<Bits> operands = draw_operands(random, subject);
      // The error of a reflection is not relative to the result. tests/kernel checks it.
      const bool may_reflect =
          subject.op().opcode == Opcode::Digamma || subject.op().opcode == Opcode::Lgamma;
      if (may_reflect && decode(subject.operand_type(0), operands[0][0]) < 0) continue;
      ASSERT_TRUE(subject.agrees(operands, steps));
      if (i % 8 == 0)
        ASSERT_TRUE(Subject(region, target, operands.back()).agrees(operands, steps)) << "with a constant";
    }
  }
}

class ElementwiseOp : public testing::TestWithParam<Opcode> {};

TEST_P(ElementwiseOp, MatchesTheEvaluatorOnEveryType) {
  int type_count = 0;
  for (const ElementInfo& info : kElementTypes) {
    for (const Attributes& attributes : attribute_choices(GetParam())) {
      const std::optional<ir::Region> region = make_op(GetParam(), info.type, attributes);
      if (!region) continue;
      ++type_count;
      check_samples(*region, 100);
    }
  }
  EXPECT_GE(type_count, 2);
}

INSTANTIATE_TEST_SUITE_P(, ElementwiseOp, testing::ValuesIn(elementwise_opcodes()),
                         [](const auto& info) { return std::string(to_string(info.param)); });

TEST(Elementwise, ConvertsAndBitcastsBetweenAllTypes) {
  for (const Opcode opcode : {Opcode::Convert, Opcode::Bitcast}) {
    for (const ElementInfo& from : kElementTypes) {
      for (const ElementInfo& to : kElementTypes) {
        if (const auto region = make_op(opcode, from.type, {}, to.type)) check_samples(*region, 100);
      }
    }
  }
}

TEST(Elementwise, DecodesEveryNarrowFloat) {
  for (const FloatFormat& format : kFloatFormats) {
    if (bit_width(format.type) >= 32) continue;
    const ir::Region widen = *make_op(Opcode::Convert, format.type, {}, ElementType::F32);
    for (const Target& target : kernel::kTestTargets) {
      const Subject subject(widen, target);
      for (uint64_t bits = 0; bits <= low_bits(bit_width(format.type)); ++bits) {
        const auto actual = kernel::from_bits<float>(subject.lowered({{bits}})[0]);
        const double exact = decode(format.type, bits);
        ASSERT_TRUE(std::isnan(exact) ? std::isnan(actual) : actual == exact)
            << to_string(format.type) << " " << bits;
        ASSERT_EQ(std::signbit(actual), std::signbit(exact)) << to_string(format.type) << " " << bits;
      }
    }
  }
}

TEST(Elementwise, RoundsOnceAtEveryHalfwayPointOfNarrowFloats) {
  for (const FloatFormat& format : kFloatFormats) {
    if (bit_width(format.type) >= 32) continue;
    for (const ElementType wide : {ElementType::F32, ElementType::F64}) {
      const ir::Region narrow = *make_op(Opcode::Convert, wide, {}, format.type);
      const Subject subject(narrow, {});
      for (uint64_t bits = 0; bits <= format.max_finite_bits(); ++bits) {
        const double value = decode(format.type, bits);
        const double step =
            std::ldexp(1, std::max(std::ilogb(value), format.min_exponent()) - format.mantissa_bits);
        const uint64_t halfway = encode(wide, value + step / 2);
        for (const uint64_t input : {encode(wide, -value), halfway - 1, halfway, halfway + 1}) {
          ASSERT_EQ(subject.lowered({{input}})[0], encode(format.type, decode(wide, input)))
              << to_string(format.type) << " of " << decode(wide, input);
        }
      }
    }
  }
}

TEST(Elementwise, RoundsIntegersToBf16Once) {
  for (const ElementType type : {ElementType::I32, ElementType::U32, ElementType::I64, ElementType::U64}) {
    const ir::Region region = *make_op(Opcode::Convert, type, {}, ElementType::BF16);
    const Subject subject(region, {});
    const int shift = bit_width(type) - 10;
    const std::vector<Bits> just_above_halfway{{(uint64_t{0x101} << shift) + 1}};
    EXPECT_EQ(decode(ElementType::BF16, subject.lowered(just_above_halfway)[0]), std::ldexp(0x102, shift));
    EXPECT_TRUE(subject.agrees(just_above_halfway));
  }
}

}  // namespace
}  // namespace ferrule::plan
