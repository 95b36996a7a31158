#include "runtime/cpu/narrow/words.h"

#include <algorithm>
#include <cstring>

#include "base/type.h"
#include "runtime/cpu/vectors.h"

namespace ferrule::runtime::cpu {
namespace {

Word element_at(const NarrowPart& part, int64_t term, int64_t column) {
  const int bits = bit_width(part.element);
  const int64_t bit = (part.offset + term * part.strides.row + column * part.strides.column) * bits;
  Word word = 0;
  std::memcpy(&word, part.data + bit / 8, bits == 16 ? 2 : 1);
  return word >> (bit % 8) & ((1U << bits) - 1);
}

/// For rows that are contiguous. Returns how many words of each column it has made.
template <typename Element>
int64_t interleave_rows(const NarrowPart& part, Word* panel, int64_t width) {
  constexpr int kCount = sizeof(Word) / sizeof(Element);
  const auto* first = reinterpret_cast<const Element*>(part.data) + part.offset;
  const int64_t stride = part.strides.row;
  const int64_t columns = part.columns;
  with_vectors([&](auto) FERRULE_INLINED {
    for (int64_t word = 0; word < part.terms / kCount; ++word) {
      const Element* __restrict from = first + word * kCount * stride;
      Word* __restrict to = panel + word * width;
      for (int i = 0; i < kCount; ++i) __builtin_prefetch(from + (i + 16) * stride, 0, 2);
      for (int64_t column = 0; column < columns; ++column) {
        Word together = 0;
        for (int i = 0; i < kCount; ++i) together |= Word{from[i * stride + column]} << (i * 32 / kCount);
        to[column] = together;
      }
    }
  });
  return part.terms / kCount;
}

}  // namespace

bool NarrowPart::lies_in_words() const {
  return strides.row == 1 && strides.column % elements_per_word(element) == 0 &&
         offset * bit_width(element) % 8 == 0;
}

void gather_words(const NarrowPart& part, Word* panel, int64_t width, Isa isa) {
  const int count = elements_per_word(part.element);
  const int64_t words = ceil_div(part.terms, count);
  if (part.columns < width) std::fill_n(panel, words * width, 0);
  int64_t done = 0;
  if (part.lies_in_words()) {
    done = part.terms / count;
    const Panels<float> to{reinterpret_cast<float*>(panel), done, part.columns, width};
    gemm_kernels<float>(isa).pack(reinterpret_cast<const float*>(part.column(0)),
                                  {1, part.strides.column / count}, &to);
  } else if (part.strides.column == 1 && count <= 4) {
    done = count == 2 ? interleave_rows<uint16_t>(part, panel, width)
                      : interleave_rows<uint8_t>(part, panel, width);
  }
  for (int64_t word = done; word < words; ++word) {
    for (int64_t column = 0; column < part.columns; ++column) {
      Word together = 0;
      for (int64_t i = 0; i < count && word * count + i < part.terms; ++i)
        together |= element_at(part, word * count + i, column) << (i * 32 / count);
      panel[word * width + column] = together;
    }
  }
}

}  // namespace ferrule::runtime::cpu
