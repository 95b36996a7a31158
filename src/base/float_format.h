// The bit layouts of the float types, and exact conversions between them and double.
#pragma once

#include <cstdint>

#include "ferrule/element_type.h"

namespace ferrule {

/// Which bit patterns are not finite numbers.
enum class NonFinite : uint8_t {
  /// The highest exponent holds the infinities and the NaNs.
  Ieee,
  /// No infinity; NaN has every exponent and mantissa bit set.
  NanIsAllOnes,
  /// No infinity and no negative zero; NaN has the sign bit alone.
  NanIsNegativeZero,
  /// Every pattern is finite.
  None,
};

struct FloatFormat {
  ElementType type;
  int exponent_bits;
  /// Without the implicit leading bit.
  int mantissa_bits;
  int bias;
  NonFinite non_finite;
  bool has_sign = true;
  /// Whether the lowest exponent holds zero and the subnormals, and not a normal number.
  bool has_zero = true;

  constexpr bool has_infinity() const { return non_finite == NonFinite::Ieee; }
  constexpr bool has_nan() const { return non_finite != NonFinite::None; }
  /// The exponent of the smallest normal number.
  constexpr int min_exponent() const { return (has_zero ? 1 : 0) - bias; }

  constexpr uint64_t magnitude_mask() const { return (uint64_t{1} << (exponent_bits + mantissa_bits)) - 1; }
  constexpr uint64_t mantissa_mask() const { return (uint64_t{1} << mantissa_bits) - 1; }
  constexpr uint64_t sign_mask() const { return has_sign ? magnitude_mask() + 1 : 0; }

  constexpr uint64_t max_finite_bits() const {
    if (has_infinity()) return magnitude_mask() - mantissa_mask() - 1;
    return non_finite == NonFinite::NanIsAllOnes ? magnitude_mask() - 1 : magnitude_mask();
  }

  /// What a positive NaN converts to: a quiet NaN, or negative zero in a format without one.
  constexpr uint64_t nan_bits() const {
    if (has_infinity()) return magnitude_mask() - (mantissa_mask() >> 1);
    return non_finite == NonFinite::NanIsAllOnes ? magnitude_mask() : sign_mask();
  }

  /// What a positive value too large for the format converts to: infinity, else NaN, else the largest number.
  constexpr uint64_t overflow_bits() const { return has_nan() ? max_finite_bits() + 1 : max_finite_bits(); }
};

/// In the order of ElementType.
inline constexpr FloatFormat kFloatFormats[] = {
    {ElementType::F4E2M1FN, 2, 1, 1, NonFinite::None},
    {ElementType::F6E2M3FN, 2, 3, 1, NonFinite::None},
    {ElementType::F6E3M2FN, 3, 2, 3, NonFinite::None},
    {ElementType::F8E3M4, 3, 4, 3, NonFinite::Ieee},
    {ElementType::F8E4M3, 4, 3, 7, NonFinite::Ieee},
    {ElementType::F8E4M3FN, 4, 3, 7, NonFinite::NanIsAllOnes},
    {ElementType::F8E4M3FNUZ, 4, 3, 8, NonFinite::NanIsNegativeZero},
    {ElementType::F8E4M3B11FNUZ, 4, 3, 11, NonFinite::NanIsNegativeZero},
    {ElementType::F8E5M2, 5, 2, 15, NonFinite::Ieee},
    {ElementType::F8E5M2FNUZ, 5, 2, 16, NonFinite::NanIsNegativeZero},
    {ElementType::F8E8M0FNU, 8, 0, 127, NonFinite::NanIsAllOnes, false, false},
    {ElementType::BF16, 8, 7, 127, NonFinite::Ieee},
    {ElementType::F16, 5, 10, 15, NonFinite::Ieee},
    {ElementType::F32, 8, 23, 127, NonFinite::Ieee},
    {ElementType::F64, 11, 52, 1023, NonFinite::Ieee},
};

/// `type` must be a float type, here and below.
constexpr const FloatFormat& float_format(ElementType type) {
  return kFloatFormats[static_cast<int>(type) - static_cast<int>(kFloatFormats[0].type)];
}

/// Exact, but for the payloads of NaNs. Bits above the type's width are ignored.
double decode(ElementType type, uint64_t bits);

/// Rounds once, to nearest and ties to even (upwards where there is no mantissa). A value that has the wrong
/// sign for the format, or is a zero that it lacks, becomes NaN.
uint64_t encode(ElementType type, double value);

/// The bits, sign-extended, of a value converted to an integer type: towards zero, saturating, NaN to zero.
uint64_t saturate(ElementType integer_type, double value);

}  // namespace ferrule
