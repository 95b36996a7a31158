// The inner loops of matrix products and convolutions.
#pragma once

#include <cstdint>
#include <span>

#include "runtime/abi.h"
#include "runtime/cpu/isa.h"

namespace ferrule::runtime::cpu {

inline constexpr int kCacheLine = 64;
template <typename T>
inline constexpr int64_t kLineElements = kCacheLine / sizeof(T);
/// The rows of c that the kernels hold in registers together.
inline constexpr int kBlockRows = 6;

/// The vectors in a row of a panel. There is a register for each sum, for each of these, and for an element
/// of a.
template <typename Target>
constexpr int kPanelVectors = (Target::kRegisters - 1) / (kBlockRows + 1);

/// The distances between a matrix's rows and between its columns, in elements.
struct Strides {
  int64_t row = 0;
  int64_t column = 0;

  Strides transposed() const { return {column, row}; }
};

/// Where a matrix's rows begin: evenly spaced, or as listed.
struct RowStarts {
  int64_t stride = 0;
  const int64_t* offsets = nullptr;

  int64_t operator[](int64_t row) const { return offsets ? offsets[row] : row * stride; }
};

/// `depth` evenly spaced elements, at least one, from `offset` into a row.
struct TermRun {
  int64_t offset = 0;
  int64_t depth = 0;
};

/// c[rows, columns] = a * b, for one thread and with b in the level-2 cache. A row of a is made of runs, so
/// it can be a window of an image. Rows of b and c are contiguous.
template <typename T>
struct Product {
  int64_t rows = 0;
  int64_t columns = 0;

  const T* a = nullptr;
  RowStarts a_rows;
  std::span<const TermRun> runs;
  /// The distance between the elements of a run.
  int64_t a_step = 1;

  const T* b = nullptr;
  /// Not zero.
  int64_t b_stride = 0;
  /// Zero for a plain matrix. Otherwise b is in panels, as `Panels` describes them, this far apart.
  int64_t panel_stride = 0;

  T* c = nullptr;
  RowStarts c_rows;
  /// Whether the product is added to c, rather than stored.
  bool accumulates = false;
  /// If given, it runs on each row of blocks while that is in the level-1 cache.
  const abi::Epilogue* epilogue = nullptr;

  /// What the next product needs, to be fetched into the level-2 cache meanwhile. Without `ahead_rows`, it is
  /// panels like those of b.
  const T* ahead = nullptr;
  /// Otherwise each run of each block fetches one of these, while any are left.
  struct {
    int64_t count = 0;
    int64_t length = 0;
    int64_t stride = 0;
  } ahead_rows{};
};

/// A matrix cut into panels of `width` columns, each row-major. The last is filled with zeros up to a whole
/// vector.
template <typename T>
struct Panels {
  T* data;
  int64_t rows;
  int64_t columns;
  int64_t width;
  /// The distance between panels.
  int64_t stride = rows * width;

  T* at(int64_t row, int64_t column) const {
    return data + column / width * stride + row * width + column % width;
  }
};

template <typename T>
struct GemmKernels {
  int64_t lanes;
  /// The columns of a panel: the most that fit the registers.
  int64_t panel;
  void (*multiply)(const Product<T>& product);
  /// For few columns: vectors run along the sum. b is plain and transposed, and `a_step` is 1.
  void (*multiply_transposed)(const Product<T>& product);
  /// Each column has its own a, one element after that of the column before.
  void (*multiply_columnwise)(const Product<T>& product);
  /// The width of the panels must be whole vectors.
  void (*pack)(const T* source, Strides strides, const Panels<T>* panels);

  /// The width of the panels of a matrix, which is less where it has few columns.
  int64_t width(int64_t columns) const { return columns < panel ? (columns + lanes - 1) & -lanes : panel; }
};

/// For float and double.
template <typename T>
const GemmKernels<T>& gemm_kernels(Isa isa);

/// Whether `multiply_transposed` is the faster for a result of this many columns, with runs of this depth.
constexpr bool are_few_columns(int64_t columns, int64_t depth, int64_t lanes) {
  return 2 * columns <= lanes && columns * (depth + 4 * lanes) * 4 < depth * lanes * 3;
}

/// The instruction set whose vectors waste the fewest lanes on rows of this length.
constexpr Isa narrowest_isa(Isa isa, int64_t row_bytes) {
  return isa == Isa::Avx512 && row_bytes <= Avx2::kVectorBytes ? Isa::Avx2 : isa;
}

/// The bytes of the level-2 cache, within the bounds that blocking is tuned for.
int64_t level2_bytes();

}  // namespace ferrule::runtime::cpu
