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

/// The same for elements of 4 bits. A row may start in the middle of a byte.
int64_t interleave_nibbles(const NarrowPart& part, Word* panel, int64_t width) {
  constexpr int kCount = 8;
  constexpr int64_t kRun = 32;
  const auto* bytes = reinterpret_cast<const uint8_t*>(part.data);
  const int64_t stride = part.strides.row;
  with_vectors([&](auto) FERRULE_INLINED {
    for (int64_t word = 0; word < part.terms / kCount; ++word) {
      for (int64_t column = 0; column < part.columns; column += 2 * kRun) {
        const int64_t columns = std::min(2 * kRun, part.columns - column);
        uint8_t rows[kCount][kRun];
        for (int i = 0; i < kCount; ++i) {
          const int64_t first = part.offset + (word * kCount + i) * stride + column;
          __builtin_prefetch(bytes + (first + 16 * stride) / 2, 0, 2);
          if (first % 2 == 0 && columns == 2 * kRun) {
            std::memcpy(rows[i], bytes + first / 2, kRun);
            continue;
          }
          uint8_t given[kRun + 1] = {};
          std::memcpy(given, bytes + first / 2, (first % 2 + columns + 1) / 2);
          for (int64_t j = 0; j < kRun; ++j)
            rows[i][j] = first % 2 == 0 ? given[j] : given[j] >> 4 | given[j + 1] << 4;
        }
        Word made[2 * kRun];
        for (int64_t j = 0; j < kRun; ++j) {
          Word even = 0;
          Word odd = 0;
          for (int i = 0; i < kCount; i += 2) {
            even |= Word{rows[i][j]} << (4 * i);
            odd |= Word{rows[i + 1][j]} << (4 * i);
          }
          made[2 * j] = (even & 0x0f0f0f0f) | (odd << 4 & 0xf0f0f0f0);
          made[2 * j + 1] = (even >> 4 & 0x0f0f0f0f) | (odd & 0xf0f0f0f0);
        }
        std::copy_n(made, columns, panel + word * width + column);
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
  } else if (part.strides.column == 1) {
    done = (count == 2   ? interleave_rows<uint16_t>
            : count == 4 ? interleave_rows<uint8_t>
                         : interleave_nibbles)(part, panel, width);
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
