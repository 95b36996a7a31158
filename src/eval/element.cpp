#include "eval/element.h"

#include <cmath>
#include <compare>
#include <cstring>

#include "base/float_format.h"
#include "eval/arithmetic.h"

namespace ferrule::eval {
namespace {

using ir::Opcode;

template <typename T>
T load(const std::byte* data) {
  T value;
  std::memcpy(&value, data, sizeof(T));
  return value;
}

template <typename T>
void store(std::byte* data, T value) {
  std::memcpy(data, &value, sizeof(T));
}

/// Rounds the mantissa to nearest even, then takes exponents out of range to infinity or to zero.
uint64_t reduce_bits(const FloatFormat& format, uint64_t bits, int64_t exponent_bits, int64_t mantissa_bits) {
  uint64_t magnitude = bits & format.magnitude_mask();
  if (magnitude > format.overflow_bits()) return mantissa_bits > 0 ? bits : format.overflow_bits();
  if (const int64_t dropped = format.mantissa_bits - mantissa_bits; dropped > 0) {
    magnitude += (uint64_t{1} << (dropped - 1)) - 1 + (magnitude >> dropped & 1);
    magnitude = magnitude >> dropped << dropped;
  }
  if (exponent_bits < format.exponent_bits) {
    const int64_t highest = (int64_t{1} << (exponent_bits - 1)) - 1;
    const int64_t exponent = static_cast<int64_t>(magnitude >> format.mantissa_bits) - format.bias;
    if (exponent > highest) magnitude = format.overflow_bits();
    if (exponent <= -highest) magnitude = 0;
  }
  return magnitude | (bits & format.sign_mask());
}

}  // namespace

uint64_t load_bits(ElementType type, const std::byte* data) {
  switch (bit_width(type)) {
    case 64: return load<uint64_t>(data);
    case 32: return load<uint32_t>(data);
    case 16: return load<uint16_t>(data);
    default: return load<uint8_t>(data) & ((1U << bit_width(type)) - 1);
  }
}

void store_bits(ElementType type, std::byte* data, uint64_t bits) {
  switch (bit_width(type)) {
    case 64: return store<uint64_t>(data, bits);
    case 32: return store<uint32_t>(data, bits);
    case 16: return store<uint16_t>(data, bits);
    default: return store<uint8_t>(data, bits & ((1U << bit_width(type)) - 1));
  }
}

int64_t load_integer(ElementType type, const std::byte* data) {
  const int spare = is_signed(type) ? 64 - bit_width(type) : 0;
  return static_cast<int64_t>(load_bits(type, data) << spare) >> spare;
}

double load_real(ElementType type, const std::byte* data) {
  if (type == ElementType::F32) return load<float>(data);
  if (is_float(type)) return decode(type, load_bits(type, data));
  if (is_complex(type)) return load_real(part_type(type), data);
  return is_signed(type) ? static_cast<double>(load_integer(type, data))
                         : static_cast<double>(load_bits(type, data));
}

Complex load_complex(ElementType type, const std::byte* data) {
  return {load_real(type, data), is_complex(type) ? load_real(type, data + byte_width(type) / 2) : 0.0};
}

void store_real(ElementType type, std::byte* data, double value) {
  if (type == ElementType::F32) return store(data, static_cast<float>(value));
  if (is_complex(type)) return store_complex(type, data, value);
  if (is_float(type)) return store_bits(type, data, encode(type, value));
  store_bits(type, data, is_integer(type) ? saturate(type, value) : value != 0);
}

void store_complex(ElementType type, std::byte* data, Complex value) {
  store_real(part_type(type), data, value.real());
  if (is_complex(type)) store_real(part_type(type), data + byte_width(type) / 2, value.imag());
}

void convert_element(ElementType from, const std::byte* source, ElementType to, std::byte* target) {
  if (from == to) {
    std::memcpy(target, source, byte_width(to));
  } else if (is_float(from) || is_complex(from) || part_type(to) == ElementType::F64) {
    store_complex(to, target, load_complex(from, source));
  } else if (const int64_t value = load_integer(from, source); is_float(part_type(to))) {
    // Bits that a double cannot hold leave a sticky bit, so that the result is rounded once.
    const bool negative = is_signed(from) && value < 0;
    uint64_t magnitude = negative ? -static_cast<uint64_t>(value) : value;
    if (magnitude >> 53 != 0) magnitude = (magnitude | ((magnitude & 0x7ff) + 0x7ff)) >> 11 << 11;
    store_real(to, target, negative ? -static_cast<double>(magnitude) : static_cast<double>(magnitude));
  } else {
    store_bits(to, target, to == ElementType::Bool ? value != 0 : value);
  }
}

uint64_t total_order_key(ElementType type, const std::byte* data) {
  const uint64_t bits = load_bits(type, data);
  if (is_signed(type)) return bits ^ uint64_t{1} << (bit_width(type) - 1);
  if (!is_float(type)) return bits;
  const FloatFormat& format = float_format(type);
  if (format.non_finite == NonFinite::NanIsNegativeZero && (bits & format.sign_mask()) != 0) {
    return -bits & format.magnitude_mask();  // The NaN comes first.
  }
  return bits & format.sign_mask() ? ~bits & format.magnitude_mask() : bits | format.sign_mask();
}

ElementFunction::ElementFunction(const ir::Op& op, ElementType type, ElementType result_type)
    : opcode_(op.opcode),
      type_(type),
      result_type_(result_type),
      negates_product_(op.attributes[attr::negates_product]),
      negates_addend_(op.attributes[attr::negates_addend]) {
  if (opcode_ == Opcode::Compare) {
    const std::string& direction = op.attributes[attr::direction];
    if_unordered_ = direction == "NE";
    if_less_ = if_unordered_ || direction[0] == 'L';
    if_greater_ = if_unordered_ || direction[0] == 'G';
    if_equal_ = !if_unordered_ && direction[1] != 'T';
    total_order_ = !is_complex(type) && (!is_float(type) || op.attributes[attr::total_order]);
  } else if (opcode_ == Opcode::ReducePrecision) {
    exponent_bits_ = op.attributes[attr::exponent_bits];
    mantissa_bits_ = op.attributes[attr::mantissa_bits];
  }
}

bool ElementFunction::compare(const std::byte* a, const std::byte* b) const {
  const std::partial_ordering order =
      total_order_ ? total_order_key(type_, a) <=> total_order_key(type_, b)
                   : lexicographic_order(load_complex(type_, a), load_complex(type_, b));
  if (order == 0) return if_equal_;
  if (order < 0) return if_less_;
  return order > 0 ? if_greater_ : if_unordered_;
}

void ElementFunction::reduce_precision(const std::byte* operand, std::byte* result) const {
  if (const FloatFormat& format = float_format(type_); format.has_infinity()) {
    return store_bits(type_, result,
                      reduce_bits(format, load_bits(type_, operand), exponent_bits_, mantissa_bits_));
  }
  const uint64_t wide = encode(ElementType::F32, load_real(type_, operand));
  const uint64_t reduced = reduce_bits(float_format(ElementType::F32), wide, exponent_bits_, mantissa_bits_);
  store_real(type_, result, decode(ElementType::F32, reduced));
}

void ElementFunction::apply_to_floats(const Operands& operands, std::byte* result) const {
  const FloatFormat& format = float_format(type_);
  if ((opcode_ == Opcode::Abs || opcode_ == Opcode::Negate) && format.has_infinity()) {
    const uint64_t bits = load_bits(type_, operands[0]);
    return store_bits(type_, result,
                      opcode_ == Opcode::Abs ? bits & ~format.sign_mask() : bits ^ format.sign_mask());
  }
  const auto load = [&](int i, bool negates) {
    return negates ? -load_real(type_, operands[i]) : load_real(type_, operands[i]);
  };
  const double a = load(0, negates_product_);
  const double b = load(1, false);
  const double c = load(2, negates_addend_);
  if (type_ == ElementType::F64) return store_real(result_type_, result, apply_to_reals(opcode_, a, b, c));
  // Rounding twice is harmless for the basic operations, as a double has over twice the digits, but not for
  // fma.
  const float value =
      opcode_ == Opcode::Fma ? std::fmaf(a, b, c) : static_cast<float>(apply_to_reals(opcode_, a, b, c));
  store_real(result_type_, result, value);
}

void ElementFunction::operator()(const Operands& operands, std::byte* result) const {
  const auto [a, b, c] = operands;
  const ElementType part = part_type(type_);
  const auto copy = [&](const std::byte* source) { std::memcpy(result, source, byte_width(result_type_)); };
  switch (opcode_) {
    case Opcode::Bitcast:
    case Opcode::Real: return copy(a);
    case Opcode::Imag: return is_complex(type_) ? copy(a + byte_width(part)) : store_real(type_, result, 0);
    case Opcode::Select: return copy(load_bits(ElementType::Bool, a) ? b : c);
    case Opcode::Convert: return convert_element(type_, a, result_type_, result);
    case Opcode::Compare: return store_bits(result_type_, result, compare(a, b));
    case Opcode::ReducePrecision: return reduce_precision(a, result);
    case Opcode::Complex:
      store_bits(part, result, load_bits(part, a));
      return store_bits(part, result + byte_width(part), load_bits(part, b));
    default: break;
  }
  if (is_float(type_)) return apply_to_floats(operands, result);
  if (is_complex(type_)) {
    return store_complex(
        result_type_, result,
        apply_to_complex(opcode_, load_complex(type_, a), load_complex(type_, b), load_complex(type_, c)));
  }
  store_bits(type_, result,
             apply_to_integers(opcode_, type_, load_integer(type_, a), load_integer(type_, b),
                               load_integer(type_, c)));
}

}  // namespace ferrule::eval
