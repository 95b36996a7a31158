// The table of weight formats: how each becomes f32, a panel at a time or in registers.
#pragma once

#include "base/calls/matmul.h"
#include "runtime/cpu/narrow/words.h"

namespace ferrule::runtime::cpu {

/// A panel of words, and one of floats with a row for each of `terms`. Both have the kernels' width.
struct Widening {
  const WeightFormat* format = nullptr;
  const Word* words = nullptr;
  float* floats = nullptr;
  int64_t first_term = 0;
  int64_t terms = 0;
  /// Panels too, with a row for each group of the whole sum.
  const float* scales = nullptr;
  const float* zero_points = nullptr;
  const float* offsets = nullptr;
};

/// The most rows of a that one pass over b in registers serves.
inline constexpr int kRowsInRegisters = 4;

/// A product with few rows, whose b is read once, column by column, and never stored widened.
struct Streaming {
  const WeightFormat* format = nullptr;
  /// In words, and so are its groups.
  NarrowPart b;
  /// By [column, group].
  const float* scales = nullptr;
  const float* zero_points = nullptr;
  const float* offsets = nullptr;
  /// For each word of a column, up to a whole vector of them, its group.
  const int32_t* groups = nullptr;
  int64_t rows = 0;
  /// As `spread` leaves them, one after the other: one, or else kRowsInRegisters.
  const float* a = nullptr;
  int64_t a_stride = 0;
  float* c[kRowsInRegisters] = {};
};

struct WideningKernels {
  void (*widen)(const Widening* panel);
  void (*stream)(const Streaming* product);
};

const WideningKernels& widening_kernels(ElementType element, Isa isa);

/// From contiguous rows of bf16 or f16 to dense ones.
void widen_rows(ElementType element, const uint16_t* from, int64_t stride, float* to, int64_t rows,
                int64_t length, Isa isa);

/// Where a term of a row of a must lie, to meet its element of b as that comes out of a vector of words.
/// It takes the logarithms of the elements in a word and of the lanes.
constexpr int64_t spread(int64_t term, int word_shift, int lane_shift) {
  const int64_t within = term & ((1 << (word_shift + lane_shift)) - 1);
  return term - within + ((within & ((1 << word_shift) - 1)) << lane_shift) + (within >> word_shift);
}

}  // namespace ferrule::runtime::cpu
