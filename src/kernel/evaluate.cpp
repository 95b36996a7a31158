// The meaning of each kernel operation. Every one is defined for all inputs.
#include <algorithm>
#include <cmath>

#include "kernel/bits.h"
#include "kernel/dag.h"

namespace ferrule::kernel {
namespace {

using Operands = std::array<uint64_t, 4>;

float half_to_float(uint64_t half) {
  const int exponent = static_cast<int>(half >> 10 & 31);
  const uint64_t fraction = half & 1023;
  float magnitude = 0;
  if (exponent == 31) {
    magnitude = from_bits<float>(0x7f800000 | fraction << 13 | (fraction != 0 ? 0x400000 : 0));
  } else if (exponent == 0) {
    magnitude = std::ldexp(static_cast<float>(fraction), -24);
  } else {
    magnitude = std::ldexp(static_cast<float>(fraction + 1024), exponent - 25);
  }
  return (half & 0x8000) != 0 ? -magnitude : magnitude;
}

uint64_t float_to_half(float value) {
  const uint64_t sign = bits_of(value) >> 16 & 0x8000;
  if (std::isnan(value)) return sign | 0x7e00 | (bits_of(value) >> 13 & 1023);
  const float magnitude = std::min(std::fabs(value), 65536.0F);
  const int exponent = std::ilogb(std::max(magnitude, 0x1p-14F));
  const auto steps = static_cast<uint64_t>(std::nearbyint(std::ldexp(magnitude, 10 - exponent)));
  return sign | ((static_cast<uint64_t>(exponent + 14) << 10) + steps);
}

template <typename T>
uint64_t call_libm(LibmFunction function, T x, T y) {
  const uint8_t needed = 1;
  T result = 0;
  if constexpr (sizeof(T) == 4) {
    libm_f32(function, &needed, &x, &y, &result, 1);
  } else {
    libm_f64(function, &needed, &x, &y, &result, 1);
  }
  return bits_of(result);
}

/// Operations whose first operand is a float.
template <typename T>
uint64_t evaluate_float(const Node& node, const Operands& operands) {
  const T a = from_bits<T>(operands[0]);
  const T b = from_bits<T>(operands[1]);
  const T c = from_bits<T>(operands[2]);
  switch (node.op) {
    case Op::Add: return bits_of(a + b);
    case Op::Sub: return bits_of(a - b);
    case Op::Mul: return bits_of(a * b);
    case Op::Div: return bits_of(a / b);
    case Op::Neg: return bits_of(-a);
    case Op::Abs: return bits_of(std::fabs(a));
    case Op::Sqrt: return bits_of(std::sqrt(a));
    case Op::Floor: return bits_of(std::floor(a));
    case Op::Ceil: return bits_of(std::ceil(a));
    case Op::Trunc: return bits_of(std::trunc(a));
    case Op::RoundEven: return bits_of(std::nearbyint(a));
    case Op::CopySign: return bits_of(std::copysign(a, b));
    case Op::Fma: return bits_of(std::fma(a, b, c));
    case Op::Min:
    case Op::Max: {
      if (std::isnan(a) || std::isnan(b)) return bits_of(a + b);
      const bool a_is_lower = a == b ? std::signbit(a) : a < b;
      return a_is_lower == (node.op == Op::Min) ? operands[0] : operands[1];
    }
    case Op::Eq: return a == b;
    case Op::Ne: return a != b;
    case Op::Lt: return a < b;
    case Op::Le: return a <= b;
    case Op::FloatCast:
      return node.type == Scalar::F32 ? bits_of(static_cast<float>(a)) : bits_of(static_cast<double>(a));
    case Op::FloatToSigned: return a >= T{-0x1p63} && a < T{0x1p63} ? static_cast<int64_t>(a) : 0;
    case Op::FloatToUnsigned: return a > -1 && a < T{0x1p64} ? static_cast<uint64_t>(a) : 0;
    case Op::FloatToHalf: return float_to_half(static_cast<float>(a));
    default: return 0;
  }
}

template <typename Integer>
uint64_t to_float(Scalar type, Integer value) {
  return type == Scalar::F32 ? bits_of(static_cast<float>(value)) : bits_of(static_cast<double>(value));
}

/// Operations whose first operand is an integer or a bool. The caller drops the excess bits.
uint64_t evaluate_integer(const Node& node, Scalar type, uint64_t a, uint64_t b) {
  const int64_t signed_a = signed_value(type, a);
  const int64_t signed_b = signed_value(type, b);
  const int width = bit_width(type);
  switch (node.op) {
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Neg: return -a;
    case Op::Abs: return signed_a < 0 ? -a : a;
    case Op::SMin: return std::min(signed_a, signed_b);
    case Op::SMax: return std::max(signed_a, signed_b);
    case Op::UMin: return std::min(a, b);
    case Op::UMax: return std::max(a, b);
    case Op::SDiv: return b == 0 || signed_b == -1 ? -a : signed_a / signed_b;
    case Op::SRem: return b == 0 || signed_b == -1 ? 0 : signed_a % signed_b;
    case Op::UDiv: return b == 0 ? 0 : a / b;
    case Op::URem: return b == 0 ? 0 : a % b;
    case Op::And: return a & b;
    case Op::Or: return a | b;
    case Op::Xor: return a ^ b;
    case Op::Not: return ~a;
    case Op::Shl: return a << b % width;
    case Op::LShr: return a >> b % width;
    case Op::AShr: return signed_a >> b % width;
    case Op::Clz: return width - std::bit_width(a);
    case Op::Popcnt: return std::popcount(a);
    case Op::Eq: return a == b;
    case Op::Ne: return a != b;
    case Op::Lt: return signed_a < signed_b;
    case Op::Le: return signed_a <= signed_b;
    case Op::ULt: return a < b;
    case Op::ULe: return a <= b;
    case Op::ZeroExtend:
    case Op::Truncate: return a;
    case Op::SignExtend: return signed_a;
    case Op::SignedToFloat: return to_float(node.type, signed_a);
    case Op::UnsignedToFloat: return to_float(node.type, a);
    case Op::HalfToFloat: return bits_of(half_to_float(a));
    default: return 0;
  }
}

}  // namespace

uint64_t evaluate(const Node& node, Scalar operand_type, const Operands& operands) {
  const auto [a, b, c, d] = operands;
  if (node.op == Op::Constant) return node.payload;
  if (node.op == Op::Bitcast) return a;
  if (node.op == Op::Select) return a != 0 ? b : c;
  if (node.op == Op::Libm) {
    if (a == 0) return d;
    const auto function = static_cast<LibmFunction>(node.payload);
    return node.type == Scalar::F32 ? call_libm(function, from_bits<float>(b), from_bits<float>(c))
                                    : call_libm(function, from_bits<double>(b), from_bits<double>(c));
  }
  const uint64_t result = operand_type == Scalar::F32   ? evaluate_float<float>(node, operands)
                          : operand_type == Scalar::F64 ? evaluate_float<double>(node, operands)
                                                        : evaluate_integer(node, operand_type, a, b);
  return result & all_ones(node.type);
}

}  // namespace ferrule::kernel
