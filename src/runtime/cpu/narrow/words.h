// Narrow elements are moved as *words* of 32 bits, each of which holds neighbouring terms of one sum. So one
// transposition serves all widths, and leaves the layout that the processor's dot instructions take.
#pragma once

#include <cstddef>

#include "ferrule/element_type.h"
#include "runtime/cpu/gemm_kernels.h"

namespace ferrule::runtime::cpu {

using Word = uint32_t;

constexpr int elements_per_word(ElementType element) { return 32 / bit_width(element); }

/// Some terms of some columns. Positions count elements, of 4 bits too.
struct NarrowPart {
  const std::byte* data = nullptr;
  ElementType element{};
  int64_t offset = 0;
  /// Rows are terms.
  Strides strides;
  int64_t terms = 0;
  int64_t columns = 0;

  /// Whether each column is a run of whole words.
  bool lies_in_words() const;
  const std::byte* column(int64_t index) const {
    return data + (offset + index * strides.column) * bit_width(element) / 8;
  }
};

/// Writes a row of `width` words, which is whole vectors, for each word of a column. The rest is zeros.
void gather_words(const NarrowPart& part, Word* panel, int64_t width, Isa isa);

}  // namespace ferrule::runtime::cpu
