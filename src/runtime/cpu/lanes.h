// Accesses to all or part of a vector, for kernels as isa.h describes them.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#include "runtime/cpu/isa.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace ferrule::runtime::cpu {

template <typename T, int Bytes>
struct AllLanes {
  using Vector = typename VectorOf<T, Bytes>::Type;

  [[gnu::always_inline]] void load(void* vector, const T* from) const {
    *static_cast<Vector*>(vector) = *reinterpret_cast<const Vector*>(from);
  }
  [[gnu::always_inline]] void store(T* to, const void* vector) const {
    *reinterpret_cast<Vector*>(to) = *static_cast<const Vector*>(vector);
  }
};

/// Reads and writes the first `count` lanes of a vector, and touches no memory beyond. Other lanes read zero.
template <typename T, int Bytes>
class FirstLanes {
 public:
  explicit FirstLanes(int64_t count) : count_(count) {}

  void load(void* vector, const T* from) const {
    std::memset(vector, 0, Bytes);
    std::memcpy(vector, from, count_ * sizeof(T));
  }
  void store(T* to, const void* vector) const { std::memcpy(to, vector, count_ * sizeof(T)); }

 private:
  size_t count_;
};

#ifdef __x86_64__

template <typename T>
class FirstLanes<T, Avx2::kVectorBytes> {
 public:
  [[gnu::target("avx2")]] explicit FirstLanes(int64_t count)
      : mask_(_mm256_cmpgt_epi32(_mm256_set1_epi32(count * sizeof(T) / sizeof(float)),
                                 _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))) {}

  [[gnu::target("avx2")]] void load(void* vector, const T* from) const {
    _mm256_storeu_ps(static_cast<float*>(vector),
                     _mm256_maskload_ps(reinterpret_cast<const float*>(from), mask_));
  }
  [[gnu::target("avx2")]] void store(T* to, const void* vector) const {
    _mm256_maskstore_ps(reinterpret_cast<float*>(to), mask_,
                        _mm256_loadu_ps(static_cast<const float*>(vector)));
  }

 private:
  __m256i_u mask_;
};

template <typename T>
class FirstLanes<T, Avx512::kVectorBytes> {
 public:
  explicit FirstLanes(int64_t count) : mask_((1U << (count * sizeof(T) / sizeof(float))) - 1) {}

  [[gnu::target("avx512f")]] void load(void* vector, const T* from) const {
    _mm512_storeu_ps(vector, _mm512_maskz_loadu_ps(mask_, from));
  }
  [[gnu::target("avx512f")]] void store(T* to, const void* vector) const {
    _mm512_mask_storeu_ps(to, mask_, _mm512_loadu_ps(vector));
  }

 private:
  __mmask16 mask_;
};

#endif

/// Adds up the lanes of each of `Count` vectors, and writes whole vectors of totals. Each round adds
/// neighbouring lanes, which halves the vectors, until a sum has one lane of the `Width` that it had.
template <int Count, int Width, typename Vector, typename T, size_t... Lane>
[[gnu::always_inline]] inline void add_lanes(const Vector* sums, T* totals,
                                             std::index_sequence<Lane...> lanes) {
  using Unaligned = typename VectorOf<T, sizeof(Vector)>::Type;
  const auto* vectors = reinterpret_cast<const Unaligned*>(sums);
  if constexpr (Width == 1) {
#pragma GCC unroll 8
    for (int i = 0; i < Count; ++i) reinterpret_cast<Unaligned*>(totals)[i] = vectors[i];
  } else {
    Unaligned halved[(Count + 1) / 2];
#pragma GCC unroll 16
    for (int i = 0; i < Count; i += 2) {
      const Unaligned x = vectors[i];
      const Unaligned y = vectors[i + 1 < Count ? i + 1 : i];
      halved[i / 2] =
          __builtin_shufflevector(x, y, (2 * Lane)...) + __builtin_shufflevector(x, y, (2 * Lane + 1)...);
    }
    add_lanes<(Count + 1) / 2, Width / 2>(halved, totals, lanes);
  }
}

}  // namespace ferrule::runtime::cpu
