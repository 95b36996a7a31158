#include "base/float_format.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace ferrule {
namespace {

static_assert(std::ranges::all_of(kElementTypes, [](const ElementInfo& info) {
  if (info.kind != Kind::Float) return true;
  const FloatFormat& format = float_format(info.type);
  return format.type == info.type &&
         format.has_sign + format.exponent_bits + format.mantissa_bits == info.bits;
}));

constexpr FloatFormat kDouble = float_format(ElementType::F64);
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

double decode_magnitude(const FloatFormat& format, uint64_t magnitude) {
  if (magnitude > format.max_finite_bits()) {
    const bool infinite = format.has_infinity() && magnitude == format.overflow_bits();
    return infinite ? std::numeric_limits<double>::infinity() : kNan;
  }
  const int exponent = static_cast<int>(magnitude >> format.mantissa_bits) - format.bias;
  const bool normal = exponent >= format.min_exponent();
  const uint64_t significand =
      (magnitude & format.mantissa_mask()) + (normal ? format.mantissa_mask() + 1 : 0);
  const uint64_t scale = std::max(exponent, format.min_exponent()) - format.mantissa_bits + kDouble.bias;
  return static_cast<double>(significand) * std::bit_cast<double>(scale << kDouble.mantissa_bits);
}

/// Works on the bits of a double, so that the processor's rounding and flushing modes do not matter.
uint64_t encode_magnitude(const FloatFormat& format, uint64_t magnitude) {
  const int exponent = static_cast<int>(magnitude >> kDouble.mantissa_bits) - kDouble.bias;
  const int kept_exponent = std::max(exponent, format.min_exponent());
  const int dropped = kDouble.mantissa_bits - format.mantissa_bits + kept_exponent - exponent;
  if (dropped > kDouble.mantissa_bits + 1) return 0;
  const uint64_t significand = (magnitude & kDouble.mantissa_mask()) + kDouble.mantissa_mask() + 1;
  const uint64_t below_half = (uint64_t{1} << (dropped - 1)) - 1;
  const uint64_t rounded = (significand + below_half + (significand >> dropped & 1)) >> dropped;
  // The leading bit of a normal significand adds one to the exponent field.
  const int64_t bits = (int64_t{kept_exponent + format.bias - 1} << format.mantissa_bits) + rounded;
  if (bits < 0) return 0;
  return bits > format.max_finite_bits() ? format.overflow_bits() : bits;
}

}  // namespace

double decode(ElementType type, uint64_t bits) {
  if (type == ElementType::F64) return std::bit_cast<double>(bits);
  const FloatFormat& format = float_format(type);
  const uint64_t magnitude = bits & format.magnitude_mask();
  const bool negative = (bits & format.sign_mask()) != 0;
  const bool nan = format.non_finite == NonFinite::NanIsNegativeZero && negative && magnitude == 0;
  return std::copysign(nan ? kNan : decode_magnitude(format, magnitude), negative ? -1.0 : 1.0);
}

uint64_t encode(ElementType type, double value) {
  const auto bits = std::bit_cast<uint64_t>(value);
  if (type == ElementType::F64) return bits;
  const FloatFormat& format = float_format(type);
  const bool negative = std::signbit(value);
  const bool unsigned_zero = format.non_finite == NonFinite::NanIsNegativeZero;
  const uint64_t sign = negative ? format.sign_mask() : 0;
  if (std::isnan(value)) return unsigned_zero ? format.nan_bits() : format.nan_bits() ^ sign;
  if ((negative && !format.has_sign) || (bits == 0 && !format.has_zero)) return format.nan_bits();
  const uint64_t magnitude = encode_magnitude(format, bits & kDouble.magnitude_mask());
  return unsigned_zero && magnitude == 0 ? 0 : magnitude | sign;
}

uint64_t saturate(ElementType integer_type, double value) {
  if (std::isnan(value)) return 0;
  const bool has_sign = is_signed(integer_type);
  const int digits = bit_width(integer_type) - has_sign;
  const uint64_t highest = ~uint64_t{0} >> (64 - digits);
  const double limit = 2 * static_cast<double>(uint64_t{1} << (digits - 1));
  if (value >= limit) return highest;
  if (value >= 0) return static_cast<uint64_t>(value);
  if (!has_sign) return 0;
  return value <= -limit ? ~highest : static_cast<int64_t>(value);
}

}  // namespace ferrule
