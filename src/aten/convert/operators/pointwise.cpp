// Elementwise arithmetic, comparisons and elementary functions.
#include <cmath>
#include <numbers>

#include "aten/convert/functions.h"
#include "base/float_format.h"

namespace ferrule::aten::converters {
namespace {

Array sign_bit(Array x) {
  if (!is_float(x.element())) return is_signed(x.element()) ? x < 0 : cast(full_like(x, 0), Bool);
  return bitcast(x, *find_element_type(Kind::Signed, bit_width(x.element()))) < 0;
}

Array copy_sign(Array magnitude, Array sign) {
  return where(sign_bit(sign), -abs(magnitude), abs(magnitude));
}

Array truncate(Array x) { return where(x < 0, apply(Opcode::Ceil, x), floor(x)); }

Array nonzero_divisor(Array b) {
  if (is_integer(b.element())) b.scope().check(ne(b, 0), "ZeroDivisionError");
  return b;
}

/// Whether a remainder with the sign of the dividend must be moved to the sign of the divisor.
Array has_wrong_sign(Array remainder, Array b) { return ne(remainder, 0) & ne(remainder < 0, b < 0); }

Array times_alpha(const Call& c, Array x) {
  const Item& alpha = c["alpha"];
  require(is_float(part_type(c.type())) || alpha.element() != F64,
          "alpha is a float, but the tensors are not");
  require(c.type() == Bool || alpha.element() != Bool, "alpha is a bool, but the tensors are not");
  return alpha.is(1) ? x : x * c.scalar("alpha");
}

Item add(const Call& c) { return c.self() + times_alpha(c, c[1].tensor()); }

/// It promotes for itself, to see bools that promotion would hide.
template <bool is_reversed>
Item subtract(const Call& c) {
  require(c[0].element() != Bool && c[1].element() != Bool, "bools cannot be subtracted");
  Call promoted = c;
  promoted.known_type = result_type({c[0], c[1]});
  const auto operand = [&](const Item& item) {
    return widen(item.array(c.scope, item.is_number() ? compute_type(promoted.type()) : promoted.type()));
  };
  const Array a = operand(c[is_reversed ? 1 : 0]);
  const Array b = operand(c[is_reversed ? 0 : 1]);
  const Array result = cast(a - times_alpha(promoted, b), promoted.type());
  const Array first = c[is_reversed ? 1 : 0].array(c.scope);
  return in_order(result, elementwise_order(result.dims(), {first, c[is_reversed ? 0 : 1].array(c.scope)}));
}

Item divide(const Call& c) {
  const Array a = c.self();
  const Array b = c[1].tensor();
  if (c["rounding_mode"].is_none()) {
    return is_float(a.element()) ? divide_exactly(a, b) : divide_exactly(cast(a, F32), cast(b, F32));
  }
  require(c.type() != Bool, "bools cannot be divided with rounding");
  if (c["rounding_mode"].text() == "floor") return floor_divide(a, b);
  require(c["rounding_mode"].text() == "trunc", "the rounding mode is unknown");
  if (is_integer(c.type())) return a / nonzero_divisor(b);
  return truncate(widen(cast(divide_exactly(a, b), c.type())));
}

Item raise_to_number(const Call& c) {
  const ElementType type = result_type({c[0], c[1]});
  require(type != Bool, "it is not defined for bools");
  const Array base = widen(c[0].array(c.scope, type));
  if (is_float(type) && c[1].has_value()) return cast(power(base, c[1].real()), type);
  if (is_float(type)) return cast(apply(Opcode::Power, base, c[1].array(c.scope, base.element())), type);
  require(c[1].integer() >= 0, "an integer cannot be raised to a negative power");
  return apply(Opcode::Power, base, c[1].scalar(c.scope, type));
}

/// The bounds are numbers, tensors or None.
Array clamped(const Call& c, const Item& low, const Item& high) {
  require(!low.is_none() || !high.is_none(), "it needs a bound");
  const ElementType type = result_type({c[0], low, high});
  require(type != Bool, "it is not defined for bools");
  Array x = c[0].array(c.scope, type);
  if (!low.is_none()) x = maximum(x, low.scalar(c.scope, type));
  return high.is_none() ? x : minimum(x, high.scalar(c.scope, type));
}

Item lerp(const Call& c) {
  const Array weight = c["weight"].scalar(c.scope, c.self().element());
  const Array distance = c.tensor("end") - c.self();
  return where(abs(weight) < 0.5, c.self() + weight * distance, c.tensor("end") - distance * (1 - weight));
}

Item masked_fill(const Call& c) {
  require(c["value"].is_number() || c.tensor("value").rank() == 0, "the value has dimensions");
  const Item value =
      c["value"].is_tensor() && c["value"].element() != c.type() ? c["value"].unboxed() : c["value"];
  return where(c.tensor("mask"), value.scalar(c.scope, c.type()), c.self());
}

Item nan_to_num(const Call& c) {
  const Array x = c.self();
  if (!is_float(c.type())) return x;
  const auto [lowest, highest] = finite_range(c.type());
  const Array finite = where(eq(x, kInfinity), c["posinf"].real_or(highest),
                             where(eq(x, -kInfinity), c["neginf"].real_or(lowest), x));
  return where(is_nan(x), c["nan"].real_or(0), finite);
}

Item round_to_decimals(const Call& c) {
  const int64_t decimals = c["decimals"].integer();
  const Array scale =
      c.scope.full(c.self().element(), {}, std::pow(10.0, std::abs(static_cast<double>(decimals))));
  if (decimals < 0) return apply(Opcode::RoundEven, divide_exactly(c.self(), scale)) * scale;
  return divide_exactly(apply(Opcode::RoundEven, c.self() * scale), scale);
}

Array sign(Array x) {
  if (x.element() == Bool) return x;
  return cast(x > 0, x.element()) - cast(x < 0, x.element());
}

/// Beyond this, x * x + 1 is x * x.
constexpr double kLarge = 0x1p28;

Array asinh(Array x) {
  const Array a = abs(x);
  return copy_sign(where(a > kLarge, log(a) + std::numbers::ln2, log1p(a + a * a / (1 + sqrt(1 + a * a)))),
                   x);
}

Array acosh(Array x) {
  const Array excess = x - 1;
  return where(x < 1, kNan,
               where(x > kLarge, log(x) + std::numbers::ln2, log1p(excess + sqrt(excess * (x + 1)))));
}

/// exp(|x|) / 2 + sign * exp(-|x|) / 2, which overflows only where the result does.
Array half_exponentials(Array x, double sign) {
  const Array root = exp(abs(x) * 0.5);
  return 0.5 * root * root + 0.5 * sign / (root * root);
}

Array sinh(Array x) {
  const Array e = expm1(x);
  return where(abs(x) < 1, 0.5 * (e + e / (e + 1)), copy_sign(half_exponentials(x, -1), x));
}

Array cosine_of_arcsine(Array x) { return sqrt((1 - x) * (1 + x)); }

Array hypot(Array a, Array b) {
  const Array larger = maximum(abs(a), abs(b));
  const Array length = where(eq(larger, 0), 0, larger * sqrt(1 + square(minimum(abs(a), abs(b)) / larger)));
  return where(eq(abs(a), kInfinity) | eq(abs(b), kInfinity), kInfinity, length);
}

Array complex(Array real, Array imaginary) {
  require(real.element() == F32 || real.element() == F64, "it is only defined for float32 and float64");
  return apply(Opcode::Complex, real, imaginary);
}

Item log_add_exp(const Call& c) {
  const Array a = c.self();
  const Array b = c[1].tensor();
  return where(eq(a, b) & eq(abs(a), kInfinity), a, maximum(a, b) + log1p(exp(-abs(a - b))));
}

/// Exact at the powers of the base, so that rounding the result down counts digits.
Array logarithm(Array x, double base) {
  const Array quotient = log(x) / std::log(base);
  const Array nearest = apply(Opcode::RoundEven, quotient);
  return where(eq(apply(Opcode::Power, base, nearest), x), nearest, quotient);
}

Item logit(const Call& c) {
  const double eps = c["eps"].real_or(-1);
  const Array x =
      eps < 0 ? c.self() : where(c.self() < eps, eps, minimum(c.self(), 1 - full_like(c.self(), eps)));
  return log(x / (1 - x));
}

/// x * y, but 0 where x is, unless `argument` is NaN.
Array times_logarithm(Array x, Array argument, Array y) {
  return where(eq(x, 0) & ~is_nan(argument), 0, x * y);
}

Array is_infinite(Array x, Array compared, double infinity) {
  return is_float(x.element()) ? eq(compared, infinity) : cast(full_like(x, 0), Bool);
}

template <Opcode opcode>
Item unary(const Call& c) {
  return apply(opcode, c.self());
}

template <Array (*function)(Array)>
Item unary(const Call& c) {
  return function(c.self());
}

template <Opcode opcode>
Item rounding(const Call& c) {
  return is_float(c.type()) ? apply(opcode, c.self()) : c.self();
}

template <Opcode opcode>
Item binary(const Call& c) {
  return apply(opcode, c.self(), c[1].tensor());
}

template <Array (*function)(Term, Term)>
Item binary(const Call& c) {
  return function(c.self(), c[1].tensor());
}

/// Numbers are rounded to the type before it widens.
template <Array (*function)(Array, Array)>
Item binary_of_rounded(const Call& c) {
  return cast(function(widen(c.self()), widen(c[1].tensor())), c.type());
}

template <Opcode opcode>
Item logical(const Call& c) {
  return apply(opcode, cast(c.self(), Bool), cast(c[1].tensor(), Bool));
}

template <Opcode opcode>
Item extremum_of_numbers(const Call& c) {
  const Array a = c.self();
  const Array b = c[1].tensor();
  return where(is_nan(a), b, where(is_nan(b), a, apply(opcode, a, b)));
}

Array truncated_remainder(Array a, Array b) { return a % nonzero_divisor(b); }

constexpr unsigned kMath = kPointwise | kToFloat;
constexpr unsigned kArithmetic = kPointwise | kWiden | kComplex;
constexpr unsigned kBitwise = kPointwise | kIntegral;
constexpr std::string_view kTwo = "$self $other";

constexpr Row kRows[] = {
    {"add.Tensor add.Scalar", "$self $other alpha=1", kArithmetic, add},
    {"sub.Tensor sub.Scalar subtract.Tensor subtract.Scalar", "self other alpha=1",
     kRunTimeNumbers | kComplex, subtract<false>},
    {"rsub.Tensor rsub.Scalar", "self other alpha=1", kRunTimeNumbers, subtract<true>},
    {"mul.Tensor mul.Scalar multiply.Tensor multiply.Scalar", kTwo, kArithmetic, binary<Opcode::Multiply>},
    {"div.Tensor div.Scalar divide.Tensor divide.Scalar true_divide.Tensor true_divide.Scalar", kTwo, kMath,
     divide},
    {"div.Tensor_mode div.Scalar_mode divide.Tensor_mode divide.Scalar_mode", "$self $other rounding_mode",
     kPointwise | kWiden, divide},
    {"floor_divide floor_divide.Scalar", kTwo, kPointwise | kWiden | kNumeric,
     [](const Call& c) -> Item { return floor_divide(c.self(), c[1].tensor()); }},
    {"remainder.Tensor remainder.Scalar remainder.Scalar_Tensor", kTwo, kPointwise | kNumeric,
     binary_of_rounded<floor_remainder>},
    {"fmod.Tensor fmod.Scalar", kTwo, kPointwise | kNumeric, binary_of_rounded<truncated_remainder>},
    {"pow.Tensor_Scalar", "self exponent", kPointwise, raise_to_number},
    {"pow.Tensor_Tensor", "$self $exponent", kPointwise | kWiden | kNumeric, binary<Opcode::Power>},
    {"pow.Scalar", "$self $exponent", kWiden | kNumeric | kRunTimeNumbers, binary<Opcode::Power>},
    {"square", "self", kPointwise | kWiden,
     [](const Call& c) -> Item { return square(c.type() == Bool ? cast(c.self(), I64) : c.self()); }},
    {"addcmul", "$self $tensor1 $tensor2 value=1", kPointwise | kWiden | kNumeric,
     [](const Call& c) -> Item { return c.self() + c.scalar("value") * c[1].tensor() * c[2].tensor(); }},
    {"addcdiv", "self tensor1 tensor2 value=1", kPointwise | kFloat,
     [](const Call& c) -> Item { return c.self() + c.scalar("value") * c[1].tensor() / c[2].tensor(); }},
    {"lerp.Scalar lerp.Tensor", "self end weight", kPointwise | kFloat, lerp},
    {"neg negative", "self", kPointwise | kNumeric | kComplex, unary<Opcode::Negate>},
    {"abs absolute prim::abs", "...", kPointwise | kNumeric | kComplex, unary<abs>},
    {"sign sgn", "self", kPointwise, unary<sign>},
    {"signbit", "self", kPointwise, unary<sign_bit>},
    {"copysign.Tensor copysign.Scalar", kTwo, kMath, binary_of_rounded<copy_sign>},
    {"complex", "real imag", kPointwise,
     [](const Call& c) -> Item { return complex(c.self(), c[1].tensor()); }},
    {"polar", "abs angle", kPointwise,
     [](const Call& c) -> Item {
       return complex(c.self() * apply(Opcode::Cos, c[1].tensor()),
                      c.self() * apply(Opcode::Sin, c[1].tensor()));
     }},
    {"reciprocal", "$self", kMath, [](const Call& c) -> Item { return 1 / c.self(); }},

    {"ceil", "self", kPointwise | kNumeric, rounding<Opcode::Ceil>},
    {"floor", "self", kPointwise | kNumeric, rounding<Opcode::Floor>},
    {"round", "self", kPointwise | kNumeric, rounding<Opcode::RoundEven>},
    {"round.decimals", "self decimals", kPointwise | kFloat, round_to_decimals},
    {"trunc fix", "self", kPointwise | kNumeric,
     [](const Call& c) -> Item { return is_float(c.type()) ? truncate(c.self()) : c.self(); }},
    {"frac", "self", kPointwise | kFloat,
     [](const Call& c) -> Item { return c.self() - truncate(c.self()); }},

    {"exp", "$self", kMath, unary<Opcode::Exp>},
    {"exp2", "$self", kMath, [](const Call& c) -> Item { return apply(Opcode::Power, 2, c.self()); }},
    {"expm1", "$self", kMath, unary<Opcode::Expm1>},
    {"log", "$self", kMath, unary<Opcode::Log>},
    {"log1p", "$self", kMath, unary<Opcode::Log1p>},
    {"log2", "$self", kMath, [](const Call& c) -> Item { return logarithm(c.self(), 2); }},
    {"log10", "$self", kMath, [](const Call& c) -> Item { return logarithm(c.self(), 10); }},
    {"sqrt", "$self", kMath, unary<Opcode::Sqrt>},
    {"rsqrt", "$self", kMath, unary<Opcode::Rsqrt>},
    {"erf", "$self", kMath, unary<Opcode::Erf>},
    {"sigmoid special_expit", "$self", kMath, unary<Opcode::Logistic>},
    {"logit", "$self eps?", kMath, logit},
    {"sin", "$self", kMath, unary<Opcode::Sin>},
    {"cos", "$self", kMath, unary<Opcode::Cos>},
    {"tan", "$self", kMath, unary<Opcode::Tan>},
    {"tanh", "$self", kMath, unary<Opcode::Tanh>},
    {"sinh", "$self", kMath, unary<sinh>},
    {"cosh", "$self", kMath, [](const Call& c) -> Item { return half_exponentials(c.self(), 1); }},
    {"asin arcsin", "$self", kMath,
     [](const Call& c) -> Item { return apply(Opcode::Atan2, c.self(), cosine_of_arcsine(c.self())); }},
    {"acos arccos", "$self", kMath,
     [](const Call& c) -> Item { return apply(Opcode::Atan2, cosine_of_arcsine(c.self()), c.self()); }},
    {"atan arctan", "$self", kMath, [](const Call& c) -> Item { return apply(Opcode::Atan2, c.self(), 1); }},
    {"atan2 arctan2", kTwo, kMath, binary<Opcode::Atan2>},
    {"asinh arcsinh", "$self", kMath, unary<asinh>},
    {"acosh arccosh", "$self", kMath, unary<acosh>},
    {"atanh arctanh", "$self", kMath,
     [](const Call& c) -> Item { return 0.5 * (log1p(c.self()) - log1p(-c.self())); }},
    {"deg2rad", "$self", kMath, [](const Call& c) -> Item { return c.self() * (std::numbers::pi / 180); }},
    {"rad2deg", "$self", kMath, [](const Call& c) -> Item { return c.self() * (180 / std::numbers::pi); }},
    {"hypot", kTwo, kPointwise | kFloat, binary_of_rounded<hypot>},
    {"logaddexp", kTwo, kPointwise | kFloat, log_add_exp},
    {"xlogy.Tensor xlogy.Scalar_Self xlogy.Scalar_Other", kTwo, kMath,
     [](const Call& c) -> Item { return times_logarithm(c.self(), c[1].tensor(), log(c[1].tensor())); }},

    {"eq.Tensor eq.Scalar", kTwo, kPointwise | kComplex, binary<eq>},
    {"ne.Tensor ne.Scalar not_equal.Tensor not_equal.Scalar", kTwo, kPointwise | kComplex, binary<ne>},
    {"lt.Tensor lt.Scalar less.Tensor less.Scalar", kTwo, kPointwise, binary<(operator<)>},
    {"le.Tensor le.Scalar less_equal.Tensor less_equal.Scalar", kTwo, kPointwise, binary<(operator<=)>},
    {"gt.Tensor gt.Scalar greater.Tensor greater.Scalar", kTwo, kPointwise, binary<(operator>)>},
    {"ge.Tensor ge.Scalar greater_equal.Tensor greater_equal.Scalar", kTwo, kPointwise, binary<(operator>=)>},
    {"isnan", "self", kPointwise, unary<is_nan>},
    {"isinf", "self", kPointwise,
     [](const Call& c) -> Item { return is_infinite(c.self(), abs(c.self()), kInfinity); }},
    {"isposinf", "self", kPointwise,
     [](const Call& c) -> Item { return is_infinite(c.self(), c.self(), kInfinity); }},
    {"isneginf", "self", kPointwise,
     [](const Call& c) -> Item { return is_infinite(c.self(), c.self(), -kInfinity); }},
    {"isfinite", "self", kPointwise,
     [](const Call& c) -> Item {
       return is_float(c.type()) ? apply(Opcode::IsFinite, c.self()) : eq(c.self(), c.self());
     }},
    {"maximum max.other", kTwo, kPointwise, binary<Opcode::Maximum>},
    {"minimum min.other", kTwo, kPointwise, binary<Opcode::Minimum>},
    {"fmax", kTwo, kPointwise, extremum_of_numbers<Opcode::Maximum>},
    {"fmin", kTwo, kPointwise, extremum_of_numbers<Opcode::Minimum>},
    {"clamp clamp.Tensor clip clip.Tensor", "self min? max?", kPointwise,
     [](const Call& c) -> Item { return clamped(c, c[1], c[2]); }},
    {"clamp_min clamp_min.Tensor", "self min", kPointwise,
     [](const Call& c) -> Item { return clamped(c, c[1], {}); }},
    {"clamp_max clamp_max.Tensor", "self max", kPointwise,
     [](const Call& c) -> Item { return clamped(c, {}, c[1]); }},
    {"where.self where.Scalar where.ScalarSelf where.ScalarOther", "condition self other",
     kPointwise | kComplex,
     [](const Call& c) -> Item {
       const ElementType type = result_type({c[1], c[2]});
       return where(c[0].tensor(), c[1].scalar(c.scope, type), c[2].scalar(c.scope, type));
     }},
    {"masked_fill.Scalar masked_fill.Tensor", "self mask value", kRunTimeNumbers, masked_fill},
    {"nan_to_num", "self nan? posinf? neginf?", kPointwise, nan_to_num},

    {"logical_not", "self", kPointwise, [](const Call& c) -> Item { return ~cast(c.self(), Bool); }},
    {"logical_and", "self other", kPointwise, logical<Opcode::And>},
    {"logical_or", "self other", kPointwise, logical<Opcode::Or>},
    {"logical_xor", "self other", kPointwise, logical<Opcode::Xor>},
    {"bitwise_not", "self", kBitwise, unary<Opcode::Not>},
    {"bitwise_and.Tensor bitwise_and.Scalar bitwise_and.Scalar_Tensor __and__.Tensor __and__.Scalar", kTwo,
     kBitwise, binary<Opcode::And>},
    {"bitwise_or.Tensor bitwise_or.Scalar bitwise_or.Scalar_Tensor __or__.Tensor __or__.Scalar", kTwo,
     kBitwise, binary<Opcode::Or>},
    {"bitwise_xor.Tensor bitwise_xor.Scalar bitwise_xor.Scalar_Tensor __xor__.Tensor __xor__.Scalar", kTwo,
     kBitwise, binary<Opcode::Xor>},
    {"bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar __lshift__.Tensor __lshift__.Scalar", kTwo,
     kBitwise | kNumeric, binary<Opcode::ShiftLeft>},
    {"bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar __rshift__.Tensor __rshift__.Scalar", kTwo,
     kBitwise | kNumeric,
     [](const Call& c) -> Item {
       return apply(is_signed(c.type()) ? Opcode::ShiftRightArithmetic : Opcode::ShiftRightLogical, c.self(),
                    c[1].tensor());
     }},
};

}  // namespace

Array divide_exactly(Array a, Array b) {
  const ir::Region& region = b.scope().builder().region();
  const ir::Op* source = region.producer(b.value());
  while (source && (source->opcode == Opcode::Broadcast || source->opcode == Opcode::Reshape ||
                    source->opcode == Opcode::Convert)) {
    source = region.producer(source->operands[0]);
  }
  if (!source || source->opcode != Opcode::Constant) return a / b;
  const Tensor& constant = source->attributes[attr::value];
  const ElementType element = constant.type().element;
  const bool is_power_of_two = is_float(element) && constant.is_splat() &&
                               (constant.bits(0) & float_format(element).mantissa_mask()) == 0;
  if (is_power_of_two) return a / b;
  return a / b.scope().append({Opcode::Barrier}, {b}, {b.type()})[0];
}

Array floor_divide(Array a, Array b) {
  const Array remainder = a % nonzero_divisor(b);
  const Array borrow = cast(has_wrong_sign(remainder, b), a.element());
  if (is_integer(a.element())) return a / b - borrow;
  const Array quotient = (a - remainder) / b - borrow;
  const Array rounded = floor(quotient) + cast(quotient - floor(quotient) > 0.5, a.element());
  return where(eq(b, 0), a / b, where(eq(quotient, 0), copy_sign(quotient, a / b), rounded));
}

Array floor_remainder(Array a, Array b) {
  const Array remainder = a % nonzero_divisor(b);
  return where(has_wrong_sign(remainder, b), remainder + b, remainder);
}

Array power(Array base, double exponent) {
  if (exponent == 0.5) return sqrt(base);
  if (exponent == -0.5) return rsqrt(base);
  if (exponent == 2) return base * base;
  if (exponent == 3) return base * base * base;
  return apply(Opcode::Power, base, exponent);
}

Rows pointwise_rows() { return kRows; }

}  // namespace ferrule::aten::converters
