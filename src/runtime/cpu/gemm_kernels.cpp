// This file is compiled with multiplications and additions contracted.
#include "runtime/cpu/gemm_kernels.h"

#include <algorithm>
#include <utility>

namespace ferrule::runtime::cpu {
namespace {

/// How many rows ahead of their use strided data are fetched.
constexpr int kPrefetchRows = 8;

/// Keeps the whole of c in registers: each step loads a row of b and broadcasts a column of a.
template <typename T, int Bytes, int Rows, int Vectors>
struct Multiply {
  using Vector = typename VectorOf<T, Bytes>::Type;
  static constexpr int kLanes = Bytes / sizeof(T);

  [[gnu::always_inline]] static void run(const Block<T>* pointer) {
    const Block<T> block = *pointer;
    Vector sums[Rows][Vectors];
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 8
      for (int j = 0; j < Vectors; ++j) {
        sums[i][j] = Vector{};
        if (j * Bytes % kCacheLine == 0) __builtin_prefetch(block.c + i * block.c_stride + j * kLanes, 1, 2);
      }
    }
    const T* a = block.a;
    const T* b = block.b;

    const auto step = [&]() __attribute__((always_inline)) {
      Vector row[Vectors];
#pragma GCC unroll 8
      for (int j = 0; j < Vectors; ++j) {
        row[j] = *reinterpret_cast<const Vector*>(b + j * kLanes);
        if (j * Bytes % kCacheLine == 0) __builtin_prefetch(b + kPrefetchRows * block.b_stride + j * kLanes);
      }
#pragma GCC unroll 8
      for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 8
        for (int j = 0; j < Vectors; ++j) sums[i][j] += a[i * block.a_stride] * row[j];
      }
      ++a;
      b += block.b_stride;
    };
    if (block.depth % 2 != 0) step();
    const char* ahead = block.ahead;
    for (int64_t pairs = block.depth / 2; pairs > 0; --pairs, ahead += 2 * block.ahead_step) {
      __builtin_prefetch(ahead, 0, 2);
      step();
      __builtin_prefetch(ahead + block.ahead_step, 0, 2);
      step();
    }
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 8
      for (int j = 0; j < Vectors; ++j) {
        Vector* c = reinterpret_cast<Vector*>(block.c + i * block.c_stride + j * kLanes);
        *c = block.accumulates ? *c + sums[i][j] : sums[i][j];
      }
    }
  }
};

template <typename T, int Bytes>
struct Pack {
  using Vector = typename VectorOf<T, Bytes>::Type;
  static constexpr int kLanes = Bytes / sizeof(T);

  [[gnu::always_inline]] static void run(const T* source, Strides strides, const Panels<T>* pointer) {
    const Panels<T> panels = *pointer;
    const int64_t whole_columns = panels.columns / kLanes * kLanes;
    int64_t rows_done = 0;
    if (strides.column == 1) {
      rows_done = panels.rows;
      copy_rows(source, strides.row, panels, whole_columns);
    } else if (strides.row == 1) {
      rows_done = panels.rows / kLanes * kLanes;
      for (int64_t j = 0; j < whole_columns; j += kLanes) {
        T* to = panels.at(0, j);
        for (int64_t i = 0; i < rows_done; i += kLanes) {
          transpose(source + j * strides.column + i, strides.column, to + i * panels.width, panels.width,
                    std::make_index_sequence<kLanes>());
        }
      }
    }
    for (int64_t j = 0; j < panels.columns; j += kLanes) {
      const int64_t count = std::min<int64_t>(kLanes, panels.columns - j);
      T* const first = panels.at(0, j);
      for (int64_t i = j < whole_columns ? rows_done : 0; i < panels.rows; ++i) {
        T* to = first + i * panels.width;
        *reinterpret_cast<Vector*>(to) = Vector{};
        for (int64_t l = 0; l < count; ++l) to[l] = source[i * strides.row + (j + l) * strides.column];
      }
    }
  }

  /// Reads each row from end to end, which the hardware's prefetcher follows better than a panel.
  [[gnu::always_inline]] static void copy_rows(const T* source, int64_t stride, const Panels<T>& panels,
                                               int64_t columns) {
    for (int64_t i = 0; i < panels.rows; ++i, source += stride) {
      T* to = panels.data + i * panels.width;
      for (int64_t j = 0, within = 0; j < columns; j += kLanes, within += kLanes) {
        if (within == panels.width) {
          within = 0;
          to += panels.rows * panels.width;
        }
        __builtin_prefetch(source + kPrefetchRows * stride + j, 0, 2);
        *reinterpret_cast<Vector*>(to + within) = *reinterpret_cast<const Vector*>(source + j);
      }
    }
  }

  /// A square of one vector a side. Interleaving the two halves of its rows log2(side) times transposes it.
  template <size_t... Lane>
  [[gnu::always_inline]] static void transpose(const T* from, int64_t from_stride, T* to, int64_t to_stride,
                                               std::index_sequence<Lane...>) {
    constexpr int kHalf = kLanes / 2;
    Vector rows[kLanes] = {*reinterpret_cast<const Vector*>(from + Lane * from_stride)...};
    (__builtin_prefetch(from + (Lane + kLanes) * from_stride, 0, 2), ...);
#pragma GCC unroll 4
    for (int round = 1; round < kLanes; round *= 2) {
      Vector next[kLanes];
#pragma GCC unroll 8
      for (int i = 0; i < kHalf; ++i) {
        next[2 * i] = __builtin_shufflevector(rows[i], rows[i + kHalf], (Lane / 2 + Lane % 2 * kLanes)...);
        next[2 * i + 1] =
            __builtin_shufflevector(rows[i], rows[i + kHalf], (kHalf + Lane / 2 + Lane % 2 * kLanes)...);
      }
      ((rows[Lane] = next[Lane]), ...);
    }
    ((*reinterpret_cast<Vector*>(to + Lane * to_stride) = rows[Lane]), ...);
  }
};

template <typename T, typename Target>
constexpr GemmKernels<T> make_kernels() {
  constexpr int kBytes = Target::kVectorBytes;
  // One register for each sum, for each vector of b's row, and for an element of a.
  constexpr int kVectors = (Target::kRegisters - 1) / (kBlockRows + 1);
  GemmKernels<T> kernels{kBytes / sizeof(T), kVectors, {}, &Target::template entry<Pack<T, kBytes>>};
  [&]<int... I>(std::integer_sequence<int, I...>) {
    ((kernels.multiply[I / kVectors][I % kVectors] =
          &Target::template entry<Multiply<T, kBytes, I / kVectors + 1, I % kVectors + 1>>),
     ...);
  }(std::make_integer_sequence<int, kBlockRows * kVectors>());
  return kernels;
}

}  // namespace

template <typename T>
const GemmKernels<T>& gemm_kernels(Isa isa) {
  return *with_isa(isa, []<typename Target>(Target) {
    static constexpr GemmKernels<T> kKernels = make_kernels<T, Target>();
    return &kKernels;
  });
}

template const GemmKernels<float>& gemm_kernels(Isa);
template const GemmKernels<double>& gemm_kernels(Isa);

}  // namespace ferrule::runtime::cpu
