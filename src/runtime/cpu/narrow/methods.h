// The ways to compute a product whose b is narrow. None keeps a copy of b, and how each orders its sums
// depends on the shape alone.
#pragma once

#include <bit>

#include "base/calls/matmul.h"
#include "runtime/abi.h"
#include "runtime/cpu/narrow/word_products.h"

namespace ferrule::runtime::cpu {

/// Some products of one shape. Positions count elements from the start of a buffer.
struct NarrowProducts {
  int64_t count() const { return std::ssize(b_starts); }
  NarrowPart part_of_b(const void* b, int64_t product, int64_t term, int64_t terms, int64_t column,
                       int64_t columns) const {
    return {static_cast<const std::byte*>(b),
            format.element,
            b_starts[product] + term * b_strides.row + column * b_strides.column,
            b_strides,
            terms,
            columns};
  }

  Isa isa{};
  ElementType a_element{};
  WeightFormat format;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  /// The distance between the terms in a row of a.
  int64_t a_step = 0;
  Strides b_strides;
  /// These two are by [product, row].
  Dims a_rows;
  Dims c_rows;
  Dims b_starts;
};

struct NarrowBuffers {
  const void* a = nullptr;
  const void* b = nullptr;
  const float* scales = nullptr;
  const float* zero_points = nullptr;
  const float* offsets = nullptr;
  void* c = nullptr;
  /// For each tile of a product of integers, or null.
  const abi::Epilogue* epilogue = nullptr;
};

/// Calls `store` with each term of a row of floats in a, and its position.
template <typename Store>
[[gnu::always_inline]] inline void read_row(const NarrowProducts& products, const void* a, int64_t row,
                                            const Store& store) {
  const int64_t step = products.a_step;
  const int64_t terms = products.k;
  if (products.a_element == ElementType::F32) {
    const float* from = static_cast<const float*>(a) + products.a_rows[row];
    for (int64_t term = 0; term < terms; ++term) store(from[term * step], term);
  } else {
    const uint16_t* from = static_cast<const uint16_t*>(a) + products.a_rows[row];
    for (int64_t term = 0; term < terms; ++term)
      store(std::bit_cast<float>(Word{from[term * step]} << 16), term);
  }
}

/// Whether `multiply_streaming` can take them, and is the fastest.
bool suits_streaming(const NarrowProducts& products);
/// For few rows: b is widened in registers.
void multiply_streaming(const NarrowProducts& products, const NarrowBuffers& buffers);
/// For many: each panel of b is widened into working memory.
void multiply_widening(const NarrowProducts& products, const NarrowBuffers& buffers);
/// With instructions that `word_kernel` has. Returns false where they could lose a denormal, and c then means
/// nothing.
bool multiply_words(const NarrowProducts& products, const NarrowBuffers& buffers, Dots dots);

}  // namespace ferrule::runtime::cpu
