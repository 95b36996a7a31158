#include "eval/positions.h"

#include <algorithm>
#include <limits>

namespace ferrule::eval {

Positions strided_positions(const Dims& sizes, const Dims& strides, int64_t start) {
  Positions positions(product(sizes), start);
  if (positions.empty()) return positions;
  int64_t filled = 1;
  for (size_t axis = sizes.size(); axis-- > 0; filled *= sizes[axis]) {
    for (int64_t i = filled; i < filled * sizes[axis]; ++i)
      positions[i] = positions[i - filled] + strides[axis];
  }
  return positions;
}

Positions positions_along(const Dims& dims, const Dims& axes) {
  return strided_positions(pick(dims, axes), pick(strides_of(dims), axes));
}

Positions window_positions(const std::vector<Sliding>& axes, const Dims& counts, int64_t window) {
  Positions positions{0};
  for (size_t i = axes.size(); i-- > 0; window /= counts[i]) {
    const Sliding& axis = axes[i];
    Positions longer;
    for (int64_t k = 0; k < axis.window; ++k) {
      const int64_t dilated = window % counts[i] * axis.stride + k * axis.window_dilation - axis.low;
      const int64_t index = dilated / axis.base_dilation;
      const bool inside = dilated >= 0 && dilated % axis.base_dilation == 0 && index < axis.size;
      for (int64_t inner : positions) {
        longer.push_back(inside && inner != kNowhere ? index * axis.element_stride + inner : kNowhere);
      }
    }
    positions = std::move(longer);
  }
  return positions;
}

int64_t index_at(const Tensor& indices, int64_t position) {
  const int64_t index = indices.integer(position);
  return index < 0 && !is_signed(indices.type().element) ? std::numeric_limits<int64_t>::max() : index;
}

Positions window_starts(const Dims& operand, const Dims& window, const Tensor& indices,
                        const IndexingAxes& axes, OutOfBounds policy) {
  const Dims& dims = indices.type().dims;
  const Dims strides = strides_of(operand);
  const Dims batch_axes = other_axes(indices.type().rank(), {axes.vector_axis});
  Dims batching_strides(dims.size());
  for (size_t i = 0; i < axes.indices_batching.size(); ++i) {
    batching_strides[axes.indices_batching[i]] = strides[axes.operand_batching[i]];
  }
  Positions starts = strided_positions(pick(dims, batch_axes), pick(batching_strides, batch_axes));
  const Positions vectors = positions_along(dims, batch_axes);
  const int64_t step = axes.vector_axis < std::ssize(dims) ? strides_of(dims)[axes.vector_axis] : 0;
  for (size_t i = 0; i < starts.size(); ++i) {
    for (size_t k = 0; k < axes.index_map.size() && starts[i] != kNowhere; ++k) {
      const int64_t axis = axes.index_map[k];
      const int64_t index = index_at(indices, vectors[i] + k * step);
      const int64_t clamped = std::clamp<int64_t>(index, 0, operand[axis] - window[axis]);
      starts[i] =
          clamped != index && policy == OutOfBounds::Drop ? kNowhere : starts[i] + clamped * strides[axis];
    }
  }
  return starts;
}

}  // namespace ferrule::eval
