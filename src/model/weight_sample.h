// Notices changes to a weight that PyTorch does not announce.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/hash.h"

namespace ferrule::model {

/// A hash of eight evenly spaced words. PyTorch's version counter misses writes through `.data` and NumPy,
/// but those mostly replace a whole tensor, and so change these.
inline uint64_t sample_weight(const void* data, size_t bytes) {
  constexpr size_t kWords = 8;
  constexpr size_t kWidth = sizeof(uint64_t);
  if (bytes <= kWords * kWidth) return hash_bytes(data, bytes);
  uint64_t hash = 0;
  for (size_t i = 0; i < kWords; ++i) {
    uint64_t word = 0;
    std::memcpy(&word, static_cast<const std::byte*>(data) + (bytes - kWidth) * i / (kWords - 1), kWidth);
    hash = hash_combine(hash, word);
  }
  return hash;
}

}  // namespace ferrule::model
