// Hashing that gives the same values in every process.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace ferrule {

constexpr uint64_t hash_combine(uint64_t seed, uint64_t value) {
  const __uint128_t wide = static_cast<__uint128_t>(seed ^ value ^ 0x2d358dccaa6c78a5) * 0x9e3779b97f4a7c15;
  return (static_cast<uint64_t>(wide) ^ static_cast<uint64_t>(wide >> 64)) + (seed << 7);
}

inline uint64_t hash_bytes(const void* data, size_t size, uint64_t seed = 0) {
  const auto* bytes = static_cast<const char*>(data);
  seed = hash_combine(seed, size);
  uint64_t word = 0;
  for (; size >= 8; bytes += 8, size -= 8) {
    std::memcpy(&word, bytes, 8);
    seed = hash_combine(seed, word);
  }
  word = 0;
  if (size > 0) std::memcpy(&word, bytes, size);
  return hash_combine(seed, word);
}

}  // namespace ferrule
