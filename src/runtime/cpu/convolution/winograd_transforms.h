// The changes of basis of Winograd's F(2x2, 3x3). Each turns a square of cells into another, for many
// features at once.
#pragma once

#include "runtime/cpu/gemm_kernels.h"

namespace ferrule::runtime::cpu {

/// Squares whose cells are each a row of features.
template <typename T>
struct Squares {
  T* data;
  RowStarts origins;
  /// Where the cells are from an origin, row by row.
  const int64_t* cells;
  /// From one square's list of cells to the next one's. Cells that coincide take the first one's value.
  int64_t cells_step = 0;
};

template <typename T>
struct WinogradTransforms {
  /// Returns whether all results are finite, if it leads out of the transformed basis. `from_weights`
  /// returns false for masked weights, where a square has both taps that are zero and taps that are not.
  using Transform = bool (*)(const Squares<const T>* from, const Squares<T>* to, int64_t count,
                             int64_t features);

  /// From 4x4, 3x3 and 2x2 to the 4x4 of the transformed basis.
  Transform from_source;
  Transform from_weights;
  Transform from_destination;
  /// The transposes of the last two.
  Transform to_weights;
  Transform to_destination;
};

/// For float and double.
template <typename T>
const WinogradTransforms<T>& winograd_transforms(Isa isa);

}  // namespace ferrule::runtime::cpu
