// Products by the processor's dot instructions, which multiply two words element by element and add up.
#pragma once

#include "runtime/cpu/narrow/words.h"

namespace ferrule::runtime::cpu {

/// What a word holds, and the type of the sums.
enum class Dots : uint8_t {
  /// Two i16, to i32. Every processor has these.
  Shorts,
  /// Four u8 in a and four i8 in b, to i32: VNNI.
  Bytes,
  /// Two bf16, to f32. Denormals count as zero, in the sums too.
  Halves,
};

/// c[rows, columns] = a * b, for one panel.
struct WordProduct {
  int64_t rows = 0;
  int64_t columns = 0;
  /// In words.
  int64_t depth = 0;
  const Word* a = nullptr;
  int64_t a_stride = 0;
  const Word* b = nullptr;
  Word* c = nullptr;
  RowStarts c_rows;
  bool accumulates = false;
  /// Integers that are added to each row, where they are not null.
  const Word* column_terms = nullptr;
};

using WordKernel = void (*)(const WordProduct& product);

/// Null where the processor lacks the instructions. Panels are as wide as those of floats.
WordKernel word_kernel(Dots dots, Isa isa);

}  // namespace ferrule::runtime::cpu
