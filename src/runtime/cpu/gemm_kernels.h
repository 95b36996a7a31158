// The inner loops of the matrix product.
#pragma once

#include <cstdint>

#include "runtime/cpu/isa.h"

namespace ferrule::runtime::cpu {

/// The distances between a matrix's rows and between its columns, in elements.
struct Strides {
  int64_t row = 0;
  int64_t column = 0;

  Strides transposed() const { return {column, row}; }
};

/// The product of `a`, a few rows by `depth`, and `b`, `depth` by a few vectors. Rows are contiguous, and
/// these strides separate them.
template <typename T>
struct Block {
  int64_t depth;
  const T* a;
  int64_t a_stride;
  const T* b;
  int64_t b_stride;
  T* c;
  int64_t c_stride;
  /// Whether the product is added to c, rather than stored.
  bool accumulates;
  /// Memory that a later block needs. Each step fetches a line of it into the level-2 cache, and moves on by
  /// this many bytes.
  const char* ahead = nullptr;
  int64_t ahead_step = 0;
};

/// A matrix cut into panels of `width` columns, each row-major, one after another. The last is filled with
/// zeros up to a whole vector.
template <typename T>
struct Panels {
  T* data;
  int64_t rows;
  int64_t columns;
  int64_t width;

  T* at(int64_t row, int64_t column) const {
    return data + (column / width * rows + row) * width + column % width;
  }
};

inline constexpr int kCacheLine = 64;
inline constexpr int kBlockRows = 6;
inline constexpr int kMaxBlockVectors = 4;

template <typename T>
struct GemmKernels {
  int lanes;
  /// The widest block that fits the registers.
  int vectors;
  /// By rows - 1 and vectors - 1.
  void (*multiply[kBlockRows][kMaxBlockVectors])(const Block<T>* block);
  /// The width of the panels must be whole vectors.
  void (*pack)(const T* source, Strides strides, const Panels<T>* panels);
};

/// For float and double.
template <typename T>
const GemmKernels<T>& gemm_kernels(Isa isa);

}  // namespace ferrule::runtime::cpu
