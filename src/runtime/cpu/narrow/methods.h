// The ways to compute a product whose b is narrow. None keeps a copy of b, and how each orders its sums
// depends on the shape alone.
#pragma once

#include <vector>

#include "base/calls/matmul.h"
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
  void* c = nullptr;
};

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
