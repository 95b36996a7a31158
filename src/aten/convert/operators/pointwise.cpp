// Elementwise arithmetic, comparisons and elementary functions.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "aten/convert/functions.h"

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

/// The operands of arithmetic that promotes for itself, in the type of its result.
struct Operands {
  ElementType type;
  Array a;
  Array b;
  /// Whether `b` is a single value that scales `a`. It is then in the compute type, not rounded to `type`.
  bool is_factor = false;

  Operands(const Call& c, const Item& first, const Item& second, ElementType common)
      : type(common), a(promoted(c.scope, first, type)), b(promoted(c.scope, second, type)) {}

  /// For multiplication and division.
  Operands(const Call& c, ElementType common) : Operands(c, c[0], c[1], common) {
    is_factor = std::ranges::all_of(
        sequence(0, b.rank()), [&](int64_t axis) { return b.size(axis) == 1 || b.strides()[axis] == 0; });
    if (is_factor) b = c[1].array(c.scope, compute_type(type)).with_strides(b.strides());
  }

  Array finish(Array result) const {
    return in_order(cast(result, type), elementwise_order(result.dims(), {a, b}));
  }
};

/// a + alpha * b, or a - alpha * b.
Array combine(const Call& c, const Item& first, const Item& second, Opcode opcode) {
  const Operands x(c, first, second, result_type({first, second}));
  const Item& alpha = c["alpha"];
  require(is_float(part_type(x.type)) || alpha.element() != F64, "alpha is a float, but the tensors are not");
  require(x.type == Bool || alpha.element() != Bool, "alpha is a bool, but the tensors are not");
  if (alpha.is(1)) return x.finish(apply(opcode, widen(x.a), widen(x.b)));
  const Array factor = widen(alpha.scalar(c.scope, x.type));
  if (!is_float(x.type)) return x.finish(apply(opcode, x.a, x.b * factor));
  return x.finish(fma(widen(x.b), opcode == Opcode::Add ? factor : -factor, widen(x.a)));
}

Item add(const Call& c) { return combine(c, c[0], c[1], Opcode::Add); }

template <bool is_reversed>
Item subtract(const Call& c) {
  require(c[0].element() != Bool && c[1].element() != Bool, "bools cannot be subtracted");
  return combine(c, c[is_reversed ? 1 : 0], c[is_reversed ? 0 : 1], Opcode::Subtract);
}

Item multiply(const Call& c) {
  const Operands x(c, result_type({c[0], c[1]}));
  return x.finish(widen(x.a) * widen(x.b));
}

Item divide_rounding(const Call& c, bool rounds_down) {
  const Operands x(c, result_type({c[0], c[1]}));
  require(x.type != Bool, "bools cannot be divided with rounding");
  // Between two narrow tensors, every step is rounded to their type.
  const Array a = x.is_factor ? widen(x.a) : x.a;
  if (rounds_down) return x.finish(floor_divide(a, x.b));
  return x.finish(is_integer(x.type) ? a / nonzero_divisor(x.b) : truncate(a / x.b));
}

Item divide(const Call& c) {
  if (const Item& mode = c["rounding_mode"]; !mode.is_none()) {
    require(mode.text() == "floor" || mode.text() == "trunc", "the rounding mode is unknown");
    return divide_rounding(c, mode.text() == "floor");
  }
  const ElementType type = result_type({c[0], c[1]});
  const Operands x(c, is_float(type) ? type : F32);
  return x.finish(widen(x.a) / widen(x.b));
}

/// The exponent is rounded to the type. PyTorch has no special exponents for float16.
Item raise_to_number(const Call& c) {
  const ElementType type = result_type({c[0], c[1]});
  require(type != Bool, "it is not defined for bools");
  const Array base = c[0].array(c.scope, type);
  if (is_float(type) && c[1].has_value()) {
    const double exponent = c[1].real();
    if (type != F16) return power(base, exponent);
  }
  require(is_float(type) || c[1].integer() >= 0, "an integer cannot be raised to a negative power");
  return apply(Opcode::Power, base, c[1].scalar(c.scope, type));
}

/// It also serves `pow_.Scalar`, whose exponent is the number.
Item raise_number(const Call& c) {
  if (c[1].is_number()) return raise_to_number(c);
  const ElementType type = result_type({c[0], c[1]});
  require(type != Bool, "it is not defined for bools");
  return apply(Opcode::Power, c[0].array(c.scope, type), c[1].array(c.scope, type));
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
  const Array end = c.tensor("end");
  const Array is_small = abs(weight) < 0.5;
  return fma(end - c.self(), where(is_small, weight, weight - 1), where(is_small, c.self(), end));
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
  if (decimals < 0) return apply(Opcode::RoundEven, c.self() / scale) * scale;
  return apply(Opcode::RoundEven, c.self() * scale) / scale;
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

/// PyTorch rounds every step to a narrow type.
Item logit(const Call& c) {
  Array x = cast(c.self(), c.type());
  if (c["eps"].real_or(-1) >= 0) {
    const Array low = c["eps"].array(c.scope, c.type());
    x = where(x < low, low, minimum(x, 1 - low));
  }
  return log(x / (1 - x));
}

/// x * log(y), but 0 where x is, unless y is NaN.
Item times_logarithm(const Call& c) {
  const Array x = c.self();
  const Array y = c[1].tensor();
  return where(eq(x, 0) & ~is_nan(y), 0, x * widen(cast(log(y), c.type())));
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

template <Array (*function)(ArrayLike, ArrayLike)>
Item binary(const Call& c) {
  return function(c.self(), c[1].tensor());
}

template <Array (*function)(Array, Array)>
Item binary(const Call& c) {
  return function(c.self(), c[1].tensor());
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
constexpr unsigned kArithmetic = kRunTimeNumbers | kComplex;
constexpr unsigned kBitwise = kPointwise | kIntegral;
constexpr std::string_view kTwo = "$self $other";

constexpr Row kRows[] = {
    {"add.Tensor add.Scalar", "self other alpha=1", kArithmetic, add},
    {"sub.Tensor sub.Scalar subtract.Tensor subtract.Scalar", "self other alpha=1", kArithmetic,
     subtract<false>},
    {"rsub.Tensor rsub.Scalar", "self other alpha=1", kRunTimeNumbers, subtract<true>},
    {"mul.Tensor mul.Scalar multiply.Tensor multiply.Scalar", "self other", kArithmetic, multiply},
    {"div.Tensor div.Scalar divide.Tensor divide.Scalar true_divide.Tensor true_divide.Scalar", "self other",
     kRunTimeNumbers, divide},
    {"div.Tensor_mode div.Scalar_mode divide.Tensor_mode divide.Scalar_mode", "self other rounding_mode",
     kRunTimeNumbers, divide},
    {"floor_divide floor_divide.Scalar", "self other", kRunTimeNumbers,
     [](const Call& c) { return divide_rounding(c, true); }},
    {"remainder.Tensor remainder.Scalar remainder.Scalar_Tensor", kTwo, kPointwise | kWiden | kNumeric,
     binary<floor_remainder>},
    {"fmod.Tensor fmod.Scalar", kTwo, kPointwise | kWiden | kNumeric, binary<truncated_remainder>},
    {"pow.Tensor_Scalar", "self exponent", kPointwise, raise_to_number},
    {"pow.Tensor_Tensor", "$self $exponent", kPointwise | kWiden | kNumeric, binary<Opcode::Power>},
    {"pow.Scalar", "self exponent", kRunTimeNumbers, raise_number},
    {"square", "self", kPointwise | kWiden,
     [](const Call& c) -> Item { return square(c.type() == Bool ? cast(c.self(), I64) : c.self()); }},
    {"addcmul", "$self $tensor1 $tensor2 value=1", kPointwise | kWiden | kNumeric,
     [](const Call& c) -> Item {
       const Array scaled = c.scalar("value") * c[1].tensor();
       return is_float(c.type()) ? fma(scaled, c[2].tensor(), c.self()) : c.self() + scaled * c[2].tensor();
     }},
    {"addcdiv", "self tensor1 tensor2 value=1", kPointwise | kFloat,
     [](const Call& c) -> Item { return c.self() + c.scalar("value") * c[1].tensor() / c[2].tensor(); }},
    {"lerp.Scalar lerp.Tensor", "self end weight", kPointwise | kFloat, lerp},
    {"neg negative", "self", kPointwise | kNumeric | kComplex, unary<Opcode::Negate>},
    {"abs absolute prim::abs", "...", kPointwise | kNumeric | kComplex, unary<abs>},
    {"sign sgn", "self", kPointwise, unary<sign>},
    {"signbit", "self", kPointwise, unary<sign_bit>},
    {"copysign.Tensor copysign.Scalar", kTwo, kMath, binary<copy_sign>},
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
    {"hypot", kTwo, kPointwise | kFloat, binary<hypot>},
    {"logaddexp", kTwo, kPointwise | kFloat, log_add_exp},
    {"xlogy.Tensor xlogy.Scalar_Self xlogy.Scalar_Other", kTwo, kMath, times_logarithm},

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
    {"logical_and", kTwo, kPointwise, logical<Opcode::And>},
    {"logical_or", kTwo, kPointwise, logical<Opcode::Or>},
    {"logical_xor", kTwo, kPointwise, logical<Opcode::Xor>},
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
  if (exponent == -1) return 1 / base;
  if (exponent == -2) return 1 / (base * base);
  if (exponent == 2) return base * base;
  if (exponent == 3) return base * base * base;
  return apply(Opcode::Power, base, exponent);
}

ConverterRows pointwise_rows() { return kRows; }

}  // namespace ferrule::aten::converters
