// Scalar values as the zero-extended bits that constants hold.
#pragma once

#include <bit>
#include <cstdint>

#include "kernel/scalar.h"

namespace ferrule::kernel {

/// The lowest `count` bits, for a count from 0 to 64.
constexpr uint64_t low_bits(int count) { return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1; }
constexpr uint64_t all_ones(Scalar type) { return low_bits(bit_width(type)); }
constexpr uint64_t sign_bit(Scalar type) { return uint64_t{1} << (bit_width(type) - 1); }

constexpr int64_t signed_value(Scalar type, uint64_t bits) {
  const int spare = 64 - bit_width(type);
  return static_cast<int64_t>(bits << spare) >> spare;
}

constexpr uint64_t bits_of(float value) { return std::bit_cast<uint32_t>(value); }
constexpr uint64_t bits_of(double value) { return std::bit_cast<uint64_t>(value); }

/// T is float or double.
template <typename T>
constexpr T from_bits(uint64_t bits) {
  if constexpr (sizeof(T) == 4) {
    return std::bit_cast<T>(static_cast<uint32_t>(bits));
  } else {
    return std::bit_cast<T>(bits);
  }
}

}  // namespace ferrule::kernel
