// Vector loops for library calls that are bound by memory or by latency, and so gain nothing from vectors
// wider than AVX2's.
#pragma once

#include <algorithm>
#include <utility>

#include "runtime/cpu/isa.h"

namespace ferrule::runtime::cpu {

template <typename Set>
struct Flattened {
  template <typename Body>
  [[gnu::always_inline]] static void run(const Body* body) {
    (*body)(std::integral_constant<int, Set::kVectorBytes>{});
  }
};

/// Compiles `body` for each instruction set and runs the best. Its argument is a constant, the bytes of a
/// vector. It must be always inlined, as must all that it calls with vectors.
template <typename Body>
void with_vectors(const Body& body) {
#ifdef __x86_64__
  if (host_isa() != Isa::Portable) return Avx2::entry<Flattened<Avx2>>(&body);
#endif
  Portable::entry<Flattened<Portable>>(&body);
}

#define FERRULE_INLINED __attribute__((always_inline))

/// A square of elements, a vector for each row.
template <typename T, int Bytes>
struct Tile {
  static constexpr int kSize = Bytes / sizeof(T);
  using Unaligned = typename VectorOf<T, Bytes>::Type;
  typedef T Vector __attribute__((vector_size(Bytes)));  // NOLINT(modernize-use-using)

  Vector rows[kSize];

  [[gnu::always_inline]] void load(int row, const T* from) {
    rows[row] = *reinterpret_cast<const Unaligned*>(from);
  }
  [[gnu::always_inline]] void store(int row, T* to) const { *reinterpret_cast<Unaligned*>(to) = rows[row]; }
  [[gnu::always_inline]] void transpose() { swap_blocks<kSize / 2>(std::make_index_sequence<kSize>{}); }

 private:
  template <int Block, size_t... Lane>
  [[gnu::always_inline]] void swap_blocks(std::index_sequence<Lane...> lanes) {
#pragma GCC unroll 16
    for (int upper = 0; upper < kSize; ++upper) {
      if ((upper & Block) != 0) continue;
      const Vector a = rows[upper];
      const Vector b = rows[upper + Block];
      rows[upper] = __builtin_shufflevector(a, b, ((Lane & Block) == 0 ? Lane : kSize + Lane - Block)...);
      rows[upper + Block] =
          __builtin_shufflevector(a, b, ((Lane & Block) == 0 ? Lane + Block : kSize + Lane)...);
    }
    if constexpr (Block > 1) swap_blocks<Block / 2>(lanes);
  }
};

/// to(j)[i] = from(i)[j], for functions that give the start of a row. The two arrays are apart.
template <int Bytes, typename From, typename To>
[[gnu::always_inline]] inline void transpose(int64_t rows, int64_t columns, const From& from, const To& to) {
  using Square = Tile<std::remove_pointer_t<decltype(to(0))>, Bytes>;
  constexpr int kSize = Square::kSize;
  if (rows < kSize || columns < kSize) {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) to(j)[i] = from(i)[j];
    }
    return;
  }
  // The last tiles overlap the ones before.
  for (int64_t next_i = 0; next_i < rows; next_i += kSize) {
    const int64_t i = std::min(next_i, rows - kSize);
    for (int64_t next_j = 0; next_j < columns; next_j += kSize) {
      const int64_t j = std::min(next_j, columns - kSize);
      Square tile;
#pragma GCC unroll 16
      for (int k = 0; k < kSize; ++k) tile.load(k, from(i + k) + j);
      tile.transpose();
#pragma GCC unroll 16
      for (int k = 0; k < kSize; ++k) tile.store(k, to(j + k) + i);
    }
  }
}

}  // namespace ferrule::runtime::cpu
