// This file is compiled with multiplications and additions contracted.
#include "runtime/cpu/gemm_kernels.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/type.h"
#include "runtime/cpu/epilogue.h"
#include "runtime/cpu/lanes.h"

namespace ferrule::runtime::cpu {
namespace {

/// How many rows ahead of their use strided data are fetched.
constexpr int kPrefetchRows = 8;

/// The rows of a and c that a kernel works on. Kernels have even heights, so the last row may be a spare,
/// whose c is null.
template <typename T>
struct Block {
  const T* a[kBlockRows];
  T* c[kBlockRows];
  /// Each step fetches a line and moves on by the first of these many bytes, and each run then by the second.
  int64_t ahead_step;
  int64_t ahead_jump;
};

/// Hides a value's history from the compiler, which would otherwise give each address derived from it a
/// register of its own, and run out of them.
[[gnu::always_inline]] inline void conceal(auto& value) { __asm__("" : "+r"(value)); }

/// Keeps a block of c in registers. Each step loads a row of b, and broadcasts a column of a or, columnwise,
/// loads vectors of it.
template <typename T, int Bytes, int Height, int Vectors, bool IsColumnwise>
struct Multiply {
  using Vector = typename VectorOf<T, Bytes>::Type;
  using Sums = Vector[Height][Vectors];
  static constexpr int kLanes = Bytes / sizeof(T);

  [[gnu::always_inline]] static void run(const Product<T>* product, const Block<T>* block, int64_t column,
                                         const T* b, const char* ahead) {
    Sums sums;
#pragma GCC unroll 8
    for (int i = 0; i < Height; ++i) {
      const T* c = block->c[i + 1 < Height || block->c[i] ? i : 0] + column;
#pragma GCC unroll 8
      for (int j = 0; j < Vectors; ++j) {
        sums[i][j] = Vector{};
        if (j * Bytes % kCacheLine == 0) __builtin_prefetch(c + j * kLanes, 1, 2);
      }
    }
    const int64_t last_lanes = product->columns - column - (Vectors - 1) * kLanes;
    if (last_lanes >= kLanes || (product->panel_stride != 0 && !IsColumnwise)) {
      add_up(sums, *product, *block, column, b, ahead, AllLanes<T, Bytes>());
    } else {
      add_up(sums, *product, *block, column, b, nullptr, FirstLanes<T, Bytes>(last_lanes));
    }
    if (last_lanes >= kLanes) {
      store(sums, *block, column, product->accumulates, AllLanes<T, Bytes>());
    } else {
      store(sums, *block, column, product->accumulates, FirstLanes<T, Bytes>(last_lanes));
    }
  }

  [[gnu::always_inline]] static void load(Vector& to, const T* row, int j, const auto& last) {
    if (j + 1 == Vectors) return last.load(&to, row + j * kLanes);
    to = *reinterpret_cast<const Vector*>(row + j * kLanes);
  }

  [[gnu::always_inline]] static void step(Sums& sums, const T* const* a, int64_t at, const char* b,
                                          int64_t b_bytes, const auto& last) {
    Vector factors[Vectors];
#pragma GCC unroll 8
    for (int j = 0; j < Vectors; ++j) {
      load(factors[j], reinterpret_cast<const T*>(b), j, last);
      if (j * Bytes % kCacheLine == 0 && !IsColumnwise)
        __builtin_prefetch(b + kPrefetchRows * b_bytes + j * Bytes);
    }
#pragma GCC unroll 8
    for (int i = 0; i < Height; ++i) {
#pragma GCC unroll 8
      for (int j = 0; j < Vectors; ++j) {
        if constexpr (IsColumnwise) {
          Vector elements;
          load(elements, a[i] + at, j, last);
          sums[i][j] += elements * factors[j];
        } else {
          sums[i][j] += a[i][at] * factors[j];
        }
      }
    }
  }

  [[gnu::always_inline]] static void add_up(Sums& sums, const Product<T>& product, const Block<T>& block,
                                            int64_t column, const T* b, auto ahead, const auto& last) {
    constexpr bool kFetches = !IsColumnwise && !std::is_null_pointer_v<decltype(ahead)>;
    const T* a[Height];
#pragma GCC unroll 8
    for (int i = 0; i < Height; ++i) a[i] = block.a[i];
    const int64_t a_step = product.a_step;
    const int64_t b_bytes = product.b_stride * sizeof(T);
    const auto* row = reinterpret_cast<const char*>(b);
    for (const TermRun& run : product.runs) {
      int64_t at = run.offset + (IsColumnwise ? column : 0);
      const char* const end = row + run.depth * b_bytes;
      // Most of the time goes here. With strides that are known, four steps share their bookkeeping, for
      // which a processor that starts four instructions in a cycle has no room.
      if constexpr (kFetches && Height == kBlockRows && Vectors > 1) {
        constexpr int64_t kRowBytes = int64_t{Vectors} * Bytes;
        if (a_step == 1 && b_bytes == kRowBytes && block.ahead_step <= Bytes / 2) {
          for (; end - row >= 4 * kRowBytes; conceal(at += 4), conceal(row += 4 * kRowBytes)) {
#pragma GCC unroll 4
            for (int i = 0; i < 4; ++i) step(sums, a, at + i, row + i * kRowBytes, kRowBytes, last);
            __builtin_prefetch(ahead, 0, 2);
            if (Bytes == kCacheLine) __builtin_prefetch(ahead + 2 * block.ahead_step, 0, 2);
            ahead += 4 * block.ahead_step;
          }
        }
      }
      for (; row != end; conceal(at += a_step), conceal(row += b_bytes)) {
        step(sums, a, at, row, b_bytes, last);
        if constexpr (kFetches) {
          __builtin_prefetch(ahead, 0, 2);
          ahead += block.ahead_step;
        }
      }
      if constexpr (kFetches) ahead += block.ahead_jump;
    }
  }

  [[gnu::always_inline]] static void store(Sums& sums, const Block<T>& block, int64_t column,
                                           bool accumulates, const auto& last) {
#pragma GCC unroll 8
    for (int i = 0; i < Height; ++i) {
      if (i + 1 == Height && !block.c[i]) break;
      T* const c = block.c[i] + column;
      if (accumulates) {
#pragma GCC unroll 8
        for (int j = 0; j < Vectors; ++j) {
          Vector before;
          load(before, c, j, last);
          sums[i][j] += before;
        }
      }
#pragma GCC unroll 8
      for (int j = 0; j + 1 < Vectors; ++j) *reinterpret_cast<Vector*>(c + j * kLanes) = sums[i][j];
      const Vector sum = sums[i][Vectors - 1];
      last.store(c + (Vectors - 1) * kLanes, &sum);
    }
  }
};

/// Keeps a vector of partial sums in a register for each element of a block of c.
template <typename T, int Bytes, int Height, int Columns>
struct MultiplyTransposed {
  using Vector = typename VectorOf<T, Bytes>::Type;
  static constexpr int kLanes = Bytes / sizeof(T);

  [[gnu::always_inline]] static void run(const Product<T>* product, const Block<T>* block, int64_t column,
                                         const T* b, const char* /*ahead*/) {
    Vector sums[Height * Columns];
#pragma GCC unroll 32
    for (Vector& sum : sums) sum = Vector{};
    const int64_t b_stride = product->b_stride;
    const int64_t next_block = kBlockRows * product->a_rows.stride;

    const auto step = [&](int64_t at, const auto& lanes) __attribute__((always_inline)) {
      Vector factors[Columns];
#pragma GCC unroll 8
      for (int j = 0; j < Columns; ++j) lanes.load(&factors[j], b + j * b_stride);
      int64_t later = at + next_block;
      conceal(later);
#pragma GCC unroll 8
      for (int i = 0; i < Height; ++i) {
        Vector elements;
        lanes.load(&elements, block->a[i] + at);
        __builtin_prefetch(block->a[i] + later, 0, 2);
#pragma GCC unroll 8
        for (int j = 0; j < Columns; ++j) sums[i * Columns + j] += elements * factors[j];
      }
    };
    for (const TermRun& run : product->runs) {
      int64_t at = run.offset;
      for (const int64_t end = at + (run.depth & -kLanes); at < end;
           conceal(at += kLanes), conceal(b += kLanes))
        step(at, AllLanes<T, Bytes>());
      if (const int64_t rest = run.depth & (kLanes - 1); rest > 0) {
        step(at, FirstLanes<T, Bytes>(rest));
        b += rest;
      }
    }

    alignas(Bytes) T totals[Height * Columns + kLanes];
    add_lanes<Height * Columns, kLanes>(sums, totals, std::make_index_sequence<kLanes>());
    for (int i = 0; i < Height && block->c[i]; ++i) {
      T* c = block->c[i] + column;
#pragma GCC unroll 8
      for (int j = 0; j < Columns; ++j) c[j] = (product->accumulates ? c[j] : 0) + totals[i * Columns + j];
    }
  }
};

template <typename T, int Bytes>
struct Pack {
  using Vector = typename VectorOf<T, Bytes>::Type;
  static constexpr int kLanes = Bytes / sizeof(T);

  [[gnu::always_inline]] static void run(const T* source, Strides strides, const Panels<T>* pointer) {
    const Panels<T> panels = *pointer;
    if (strides.column == 1) return copy_rows(source, strides.row, panels);
    for (int64_t first = 0, start = 0; first < panels.columns;
         first += panels.width, start += panels.stride) {
      for (int64_t j = first; j < std::min(panels.columns, first + panels.width); j += kLanes) {
        const int64_t count = std::min<int64_t>(kLanes, panels.columns - j);
        const T* from = source + j * strides.column;
        T* to = panels.data + start + (j - first);
        int64_t i = 0;
        if (strides.row == 1) {
          for (; count == kLanes && i + kLanes <= panels.rows; i += kLanes)
            transpose<false>(from + i, strides.column, to + i * panels.width, panels.width, kLanes, kLanes);
          for (; std::min(count, panels.rows - i) > 2; i += kLanes) {
            transpose<true>(from + i, strides.column, to + i * panels.width, panels.width,
                            std::min<int64_t>(kLanes, panels.rows - i), count);
          }
        }
        for (; i < panels.rows; ++i) {
          *reinterpret_cast<Vector*>(to + i * panels.width) = Vector{};
          for (int64_t l = 0; l < count; ++l)
            to[i * panels.width + l] = from[i * strides.row + l * strides.column];
        }
      }
    }
  }

  /// Reads each row from end to end, which the hardware's prefetcher follows better than a panel.
  [[gnu::always_inline]] static void copy_rows(const T* source, int64_t stride, const Panels<T>& panels) {
    const FirstLanes<T, Bytes> last(panels.columns & (kLanes - 1));
    for (int64_t i = 0; i < panels.rows; ++i, source += stride) {
      T* to = panels.data + i * panels.width;
      for (int64_t j = 0, within = 0; j < panels.columns; j += kLanes, within += kLanes) {
        if (within == panels.width) {
          within = 0;
          to += panels.stride;
        }
        __builtin_prefetch(source + kPrefetchRows * stride + j, 0, 2);
        Vector elements;
        if (j + kLanes <= panels.columns) {
          elements = *reinterpret_cast<const Vector*>(source + j);
        } else {
          last.load(&elements, source + j);
        }
        *reinterpret_cast<Vector*>(to + within) = elements;
      }
    }
  }

  /// A square of one vector a side, or the part of it that gives these rows and columns.
  template <bool IsPart>
  [[gnu::always_inline]] static void transpose(const T* from, int64_t from_stride, T* to, int64_t to_stride,
                                               int64_t rows, int64_t columns) {
    Vector square[kLanes];
    const FirstLanes<T, Bytes> lanes(rows);
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) {
      square[i] = IsPart ? Vector{} : *reinterpret_cast<const Vector*>(from + i * from_stride);
      if (IsPart && i < columns) lanes.load(&square[i], from + i * from_stride);
      if (!IsPart) __builtin_prefetch(from + (i + kLanes) * from_stride, 0, 2);
    }
#pragma GCC unroll 4
    for (int round = 1; round < kLanes; round *= 2) interleave(square, std::make_index_sequence<kLanes>());
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) {
      if (i < rows) *reinterpret_cast<Vector*>(to + i * to_stride) = square[i];
    }
  }

  /// Interleaving the two halves of its rows log2(side) times transposes a square.
  template <size_t... Lane>
  [[gnu::always_inline]] static void interleave(Vector* rows, std::index_sequence<Lane...>) {
    constexpr int kHalf = kLanes / 2;
    Vector next[kLanes];
#pragma GCC unroll 8
    for (int i = 0; i < kHalf; ++i) {
      next[2 * i] = __builtin_shufflevector(rows[i], rows[i + kHalf], (Lane / 2 + Lane % 2 * kLanes)...);
      next[2 * i + 1] =
          __builtin_shufflevector(rows[i], rows[i + kHalf], (kHalf + Lane / 2 + Lane % 2 * kLanes)...);
    }
    ((rows[Lane] = next[Lane]), ...);
  }
};

enum class Method : uint8_t { Plain, Transposed, Columnwise };

template <typename Pointer>
[[gnu::always_inline]] inline void locate(Pointer* pointers, Pointer data, RowStarts rows, int64_t first,
                                          int64_t count) {
  if (rows.offsets) {
#pragma GCC unroll 8
    for (int i = 0; i < kBlockRows; ++i)
      pointers[i] = data + rows.offsets[first + std::min<int64_t>(i, count - 1)];
  } else {
#pragma GCC unroll 8
    for (int i = 0; i < kBlockRows; ++i) pointers[i] = data + (first + i) * rows.stride;
  }
}

/// Covers c with blocks, a row of them at a time, so that their rows of a stay in the level-1 cache.
template <typename T, typename Target, Method How>
void multiply(const Product<T>& product) {
  constexpr int kBytes = Target::kVectorBytes;
  constexpr int64_t kPanel = kPanelVectors<Target> * kBytes / sizeof(T);
  // A block is up to kMost units wide.
  constexpr int kMost = kPanelVectors<Target>;
  constexpr int64_t kUnit = How == Method::Transposed ? 1 : kBytes / sizeof(T);
  using Kernel = void (*)(const Product<T>*, const Block<T>*, int64_t, const T*, const char*);
  static constexpr auto kKernels = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array<Kernel, sizeof...(I)>{&Target::template entry<std::conditional_t<
        How == Method::Transposed, MultiplyTransposed<T, kBytes, I / kMost * 2 + 2, I % kMost + 1>,
        Multiply<T, kBytes, I / kMost * 2 + 2, I % kMost + 1, How == Method::Columnwise>>>...};
  }(std::make_integer_sequence<int, kBlockRows / 2 * kMost>());

  const int64_t panel_stride = product.panel_stride != 0 ? product.panel_stride : kPanel;
  const char* ahead = reinterpret_cast<const char*>(product.ahead);
  Block<T> block;
  block.ahead_step = block.ahead_jump = 0;
  int64_t ahead_bytes = 0;
  int64_t rows_to_fetch = product.ahead ? product.ahead_rows.count : 0;
  if (rows_to_fetch > 0) {
    const int64_t depth = product.runs[0].depth;
    block.ahead_step = std::min<int64_t>(kCacheLine, ceil_div(product.ahead_rows.length * sizeof(T), depth));
    block.ahead_jump = product.ahead_rows.stride * sizeof(T) - depth * block.ahead_step;
  } else if (product.ahead) {
    // The rows of blocks share out the fetching.
    block.ahead_step = std::min<int64_t>(
        kCacheLine, ceil_div(product.b_stride * sizeof(T), ceil_div(product.rows, kBlockRows)));
    for (const TermRun& run : product.runs) ahead_bytes += run.depth * block.ahead_step;
  }
  for (int64_t row = 0, height = 0; row < product.rows; row += height, ahead += ahead_bytes) {
    // A block of two rows would wait for its sums, so the one before leaves it more.
    const int64_t left = product.rows - row;
    height = left <= kBlockRows ? left : left <= kBlockRows + 2 ? kBlockRows - 2 : kBlockRows;
    locate(block.a, product.a, product.a_rows, row, height);
    locate(block.c, product.c, product.c_rows, row, height);
    if (height % 2 != 0) {
      block.a[height] = block.a[0];
      block.c[height] = nullptr;
    }
    const Kernel* const kernels = &kKernels[(height - 1) / 2 * kMost];
    for (uint64_t column = 0; column < product.columns; column += kMost * kUnit) {
      const uint64_t units = std::min<uint64_t>(kMost, (product.columns - column + kUnit - 1) / kUnit);
      const int64_t start = How == Method::Transposed ? column * product.b_stride
                                                      : column / kPanel * panel_stride + column % kPanel;
      const T* const b = product.b + start;
      kernels[units - 1](&product, &block, column, b,
                         rows_to_fetch > 0 ? ahead
                         : ahead_bytes > 0 ? ahead + start * sizeof(T)
                                           : reinterpret_cast<const char*>(b));
      if (rows_to_fetch <= 0) continue;
      ahead += product.runs.size() * product.ahead_rows.stride * sizeof(T);
      rows_to_fetch -= product.runs.size();
      if (rows_to_fetch <= 0) block.ahead_step = block.ahead_jump = 0;
    }
    if (!product.epilogue) continue;
    const RowStarts& starts = product.c_rows;
    finish(product.epilogue, starts.offsets
                                 ? ResultPart{product.c, {0, starts.offsets + row}, height, product.columns}
                                 : ResultPart{block.c[0], starts, height, product.columns});
  }
}

}  // namespace

template <typename T>
const GemmKernels<T>& gemm_kernels(Isa isa) {
  return *with_isa(isa, []<typename Target>(Target) {
    constexpr int64_t kLanes = Target::kVectorBytes / sizeof(T);
    static constexpr GemmKernels<T> kKernels{kLanes,
                                             kLanes * kPanelVectors<Target>,
                                             multiply<T, Target, Method::Plain>,
                                             multiply<T, Target, Method::Transposed>,
                                             multiply<T, Target, Method::Columnwise>,
                                             &Target::template entry<Pack<T, Target::kVectorBytes>>};
    return &kKernels;
  });
}

template const GemmKernels<float>& gemm_kernels(Isa);
template const GemmKernels<double>& gemm_kernels(Isa);

int64_t level2_bytes() {
  static const int64_t bytes = [] {
    int64_t cache = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
    cache = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    return std::clamp<int64_t>(cache, 512 << 10, 2 << 20);
  }();
  return bytes;
}

}  // namespace ferrule::runtime::cpu
