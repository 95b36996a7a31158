// Access patterns, written out as lists of flat positions in row-major order.
#pragma once

#include "base/tensor.h"

namespace ferrule::eval {

using Positions = std::vector<int64_t>;

/// Stands for padding, a hole, or a window that is dropped.
inline constexpr int64_t kNowhere = -1;

/// `start + sum(index[i] * strides[i])` for each index below `sizes`.
Positions strided_positions(const Dims& sizes, const Dims& strides, int64_t start = 0);
/// The elements of an array that have index 0 along all but these axes.
Positions positions_along(const Dims& dims, const Dims& axes);

/// How a window slides along one axis of an array that is dilated and padded.
struct Sliding {
  int64_t size, element_stride, base_dilation, low;
  int64_t window, stride, window_dilation;
};

/// The elements under one of the windows, which are numbered in row-major order below `counts`.
Positions window_positions(const std::vector<Sliding>& axes, const Dims& counts, int64_t window);

/// An element of an integer tensor, with those beyond the range of the result saturated.
int64_t index_at(const Tensor& indices, int64_t position);

/// The dimension numbers of a gather or a scatter.
struct IndexingAxes {
  Dims operand_batching, indices_batching, index_map;
  int64_t vector_axis;
};

enum class OutOfBounds : uint8_t { Clamp, Drop };

/// For each index vector, the first element of its window in an operand.
Positions window_starts(const Dims& operand, const Dims& window, const Tensor& indices,
                        const IndexingAxes& axes, OutOfBounds policy);

}  // namespace ferrule::eval
