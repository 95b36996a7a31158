// Stable sorting of many short rows, or of their first few elements, with one row in each lane of a vector.
#pragma once

#include <cstdint>

namespace ferrule::runtime::cpu {

/// T is uint32_t or uint64_t.
template <typename T>
struct ShortSort {
  int64_t rows;
  int64_t length;
  /// How many of each row's first elements are wanted.
  int64_t kept;

  /// The time for a row grows with `length * kept`.
  bool is_faster() const { return rows >= 4 && length <= kMaxLength && length * kept * sizeof(T) <= 4096; }
  void sort(const T* keys, const T* values, T* sorted) const;
  void find_positions(const T* keys, uint32_t* positions) const;

  static constexpr int kMaxLength = 256;
};

}  // namespace ferrule::runtime::cpu
