// What gather and scatter have in common.
#pragma once

#include "ir/builder.h"

namespace ferrule::passes {

/// A gather or a scatter, as a batch of index vectors that each address a window of the operand. The data are
/// the result of a gather, or the updates of a scatter.
struct Indexing {
  Indexing(const ir::Region& region, const ir::Op& op, const Type& result);

  /// The indices without their vector axis: for each index vector, one of its components.
  ir::Value component(ir::Builder& b, size_t which) const;
  /// For each index vector, whether its whole window lies in the operand.
  ir::Value in_bounds(ir::Builder& b) const;
  /// The axes of the operand that the data's window axes run along.
  Dims windowed_axes() const { return other_axes(operand_dims.size(), join(dropped_axes, batching_axes)); }
  /// The axes of the data that run over the index vectors.
  Dims data_batch_axes() const { return other_axes(data_dims.size(), data_window_axes); }

  ir::Value indices;
  int64_t vector_axis;
  /// The shape of the indices without their vector axis.
  Dims batch_dims;

  Dims operand_dims;
  /// The size of a window along each axis of the operand.
  Dims window;
  /// Axes of the operand: those that the components address, and those of size 1 that the data lack.
  Dims indexed_axes;
  Dims dropped_axes;
  /// Axes of the operand, and the positions in `batch_dims` that they follow.
  Dims batching_axes;
  Dims batching_positions;

  Dims data_dims;
  Dims data_window_axes;
};

}  // namespace ferrule::passes
