// The types of PTX, and the bits of their values.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace mock {

struct Type {
  /// Brain is bf16.
  enum Kind : uint8_t { None, Unsigned, Signed, Float, Brain };

  bool is_real() const { return kind >= Float; }
  int bytes() const { return bits / 8; }

  Kind kind = None;
  int bits = 0;
};

inline uint64_t cut(uint64_t x, int bits) { return bits >= 64 ? x : x & ((uint64_t{1} << bits) - 1); }

inline uint64_t extend(uint64_t x, Type type) {
  const int spare = 64 - type.bits;
  return type.kind == Type::Signed ? static_cast<int64_t>(x << spare) >> spare : cut(x, type.bits);
}

inline float flushed(float x, bool flushes) {
  return flushes && std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0F, x) : x;
}

/// `flushes` makes the denormals of f32 zero.
inline double to_real(uint64_t x, Type type, bool flushes = false) {
  if (type.kind == Type::Brain) return std::bit_cast<float>(static_cast<uint32_t>(x << 16));
  if (type.bits == 16) return std::bit_cast<_Float16>(static_cast<uint16_t>(x));
  if (type.bits == 32) return flushed(std::bit_cast<float>(static_cast<uint32_t>(x)), flushes);
  return std::bit_cast<double>(x);
}

/// Rounds to nearest. A NaN narrower than f64 loses its sign and payload.
template <typename Real>
uint64_t from_real(Real x, Type type, bool flushes = false) {
  if (type.bits == 64) return std::bit_cast<uint64_t>(static_cast<double>(x));
  if (std::isnan(x)) return cut(~uint64_t{0}, type.bits - 1);
  if (type.bits == 32) return std::bit_cast<uint32_t>(flushed(static_cast<float>(x), flushes));
  if (type.kind == Type::Float) return std::bit_cast<uint16_t>(static_cast<_Float16>(x));
  if (std::isfinite(x) && x != 0) {
    const int last_place = std::max(std::ilogb(x), -126) - 7;
    x = std::ldexp(std::nearbyint(std::ldexp(x, -last_place)), last_place);
  }
  return std::bit_cast<uint32_t>(static_cast<float>(x)) >> 16;
}

}  // namespace mock
