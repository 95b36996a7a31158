#include "passes/indexing.h"

#include <algorithm>

#include "passes/induction.h"

namespace ferrule::passes {

using namespace ir;

Indexing::Indexing(const Region& region, const Op& op, const Type& result) {
  const bool gather = op.opcode == Opcode::Gather;
  const auto dims = [&](Key<Dims> of_gather, Key<Dims> of_scatter) {
    return op.attributes[gather ? of_gather : of_scatter];
  };
  indices = op.operands[op.operands.size() / 2];
  vector_axis = op.attributes[attr::index_vector_dim];
  const Type& index_type = region.type(indices);
  batch_dims = pick(index_type.dims, other_axes(index_type.rank(), {vector_axis}));
  operand_dims = region.type(op.operands[0]).dims;
  indexed_axes = dims(attr::start_index_map, attr::scatter_dims_to_operand_dims);
  dropped_axes = dims(attr::collapsed_slice_dims, attr::inserted_window_dims);
  batching_axes = dims(attr::operand_batching_dims, attr::input_batching_dims);
  batching_positions = dims(attr::start_indices_batching_dims, attr::scatter_indices_batching_dims);
  for (int64_t& position : batching_positions) position -= position > vector_axis;
  data_dims = gather ? result.dims : region.type(op.operands.back()).dims;
  data_window_axes = dims(attr::offset_dims, attr::update_window_dims);
  window.assign(operand_dims.size(), 1);
  const Dims windowed = windowed_axes();
  for (size_t i = 0; i < windowed.size(); ++i) window[windowed[i]] = data_dims[data_window_axes[i]];
}

Value Indexing::component(Builder& b, size_t which) const {
  return b.reshape(indexed_axes.size() == 1 ? indices : b.slice_axis(indices, vector_axis, which, 1),
                   batch_dims);
}

Value Indexing::in_bounds(Builder& b) const {
  const Type type = b.type(indices).with_dims(batch_dims);
  Value result = b.full({ElementType::Bool, batch_dims}, 1);
  for (size_t i = 0; i < indexed_axes.size(); ++i) {
    const int64_t axis = indexed_axes[i];
    const Wide last = std::min<Wide>(operand_dims[axis] - window[axis], ValueRange::of(type.element).high);
    const Value index = component(b, i);
    result = b.apply(Opcode::And, {result, b.compare("GE", index, b.full_integer(type, 0))});
    result = b.apply(Opcode::And, {result, b.compare("LE", index, b.full_integer(type, last))});
  }
  return result;
}

}  // namespace ferrule::passes
