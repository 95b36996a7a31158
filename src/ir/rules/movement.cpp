// Type rules of the ops that move elements.
#include "ir/rules/rules.h"

namespace ferrule::ir::rules {
namespace {

void check_broadcast(const Subject& op) {
  const Type& operand = op.operand(0);
  op.sizes(attr::dimensions, operand.rank(), 0);
  const Dims& dimensions = op.axes(attr::dimensions, op.result().rank());
  for (int64_t axis = 0; axis < operand.rank(); ++axis) {
    require(operand.dims[axis] == 1 || operand.dims[axis] == op.result().dims[dimensions[axis]],
            "cannot broadcast ", operand, " to ", op.result(), " along ", dimensions);
  }
}

void check_concatenate(const Subject& op) {
  std::vector<Dims> pieces;
  for (const Type& operand : op.operands()) {
    require_equal("an operand's element type", operand.element, op.result().element);
    pieces.push_back(operand.dims);
  }
  op.require_result(
      op.result().with_dims(concatenated_dims(pieces, op.axis(attr::dimension, op.operand(0).rank()))));
}

/// `part` fits within the first operand, at the start indices that follow the arrays.
void check_dynamic_window(const Subject& op, const Type& part, int64_t array_count) {
  const Type& whole = op.operand(0);
  op.require_counts(array_count + whole.rank(), 1);
  bool fits = part.element == whole.element && part.rank() == whole.rank();
  for (int64_t axis = 0; fits && axis < whole.rank(); ++axis) fits = part.dims[axis] <= whole.dims[axis];
  require(fits, "expected a slice that fits in ", whole, ", found ", part);
  for (int64_t i = array_count; i < op.operand_count(); ++i) {
    require_kind("a start index", op.operand(i), kIntegers);
    require(op.operand(i).rank() == 0, "expected a scalar start index, found ", op.operand(i));
  }
}

void check_gather(const Subject& op) {
  const Type& operand = op.operand(0);
  const IndexedShapes indexing =
      check_indexing(op, operand, op.operand(1),
                     {attr::offset_dims, attr::collapsed_slice_dims, attr::operand_batching_dims,
                      attr::start_indices_batching_dims, attr::start_index_map});
  const Dims& slice_sizes = op.sizes(attr::slice_sizes, operand.rank(), 0);
  // A slice of size zero along a dropped axis would yield elements that it does not hold. An empty operand is
  // the exception: it gives zeros.
  const bool reads = operand.size() > 0 && op.result().size() > 0;
  for (int64_t axis = 0; axis < operand.rank(); ++axis) {
    const int64_t size = slice_sizes[axis];
    require(size <= operand.dims[axis], "expected slice_sizes to fit in ", operand, ", found ", slice_sizes);
    require(contains(indexing.operand_window_dims, axis) || size == 1 || (size == 0 && !reads),
            "expected slice_sizes to be 1 along collapsed and batching axes, found ", slice_sizes);
  }
  const Attributes& axes = op.attributes();
  const Dims dropped = join(axes[attr::collapsed_slice_dims], axes[attr::operand_batching_dims]);
  op.require_result(operand.with_dims(gathered_dims(op.operand(1).dims, axes[attr::index_vector_dim],
                                                    slice_sizes, dropped, indexing.window_dims)));
}

void check_pad(const Subject& op) {
  Type expected = op.operand(0);
  require_equal("the padding value", op.operand(1), expected.with_dims({}));
  const Dims& low = op.paddings(attr::low, expected.rank());
  const Dims& high = op.paddings(attr::high, expected.rank());
  const Dims& interior = op.sizes(attr::interior, expected.rank(), 0);
  expected.dims = padded_dims(expected.dims, low, high, interior);
  op.require_result(expected);
}

void check_slice(const Subject& op) {
  const Type& operand = op.operand(0);
  require_equal("the result's rank", op.result().rank(), operand.rank());
  const Dims& starts = op.sizes(attr::starts, operand.rank(), 0);
  const Dims& strides = op.sizes(attr::strides, operand.rank(), 1);
  for (int64_t axis = 0; axis < operand.rank(); ++axis) {
    require(padded_size(op.result().dims[axis], strides[axis], starts[axis], 0) <= operand.dims[axis],
            "the slice ", op.result(), " from ", starts, " with strides ", strides, " does not fit in ",
            operand);
  }
}

void check_window(const Subject& op) {
  const Type& operand = op.operand(0);
  const Type& result = op.result();
  const int64_t rank = operand.rank();
  require_equal("the result's rank", result.rank(), 2 * rank);
  const Dims& strides = op.sizes(attr::strides, rank, 1);
  const Dims& dilations = op.sizes(attr::dilations, rank, 1);
  if (result.size() == 0) return;
  const Dims most =
      window_counts(operand.dims, {{result.dims.begin() + rank, result.dims.end()}, strides, dilations});
  for (int64_t axis = 0; axis < rank; ++axis) {
    require(result.dims[axis] <= most[axis], "the windows ", result, " with strides ", strides,
            " and dilations ", dilations, " do not fit in ", operand);
  }
}

}  // namespace

IndexedShapes check_indexing(const Subject& op, const Type& operand, const Type& indices,
                             const IndexingNames& names) {
  require_kind("indices", indices, kIntegers);
  const int64_t vector_axis = op.integer(attr::index_vector_dim, 0, indices.rank());
  const Dims& collapsed = op.ascending_axes(names.collapsed, operand.rank());
  const Dims& batching = op.ascending_axes(names.operand_batching, operand.rank());
  const Dims& indices_batching = op.axes(names.indices_batching, indices.rank());
  const Dims& index_map =
      op.sizes(names.index_map, vector_axis < indices.rank() ? indices.dims[vector_axis] : 1, 0);
  require_axes(cat(names.collapsed, " with ", names.operand_batching), join(collapsed, batching),
               operand.rank());
  require_axes(cat(names.index_map, " with ", names.operand_batching), join(index_map, batching),
               operand.rank());
  require(!contains(indices_batching, vector_axis), "index_vector_dim cannot be among ",
          names.indices_batching);
  require_equal("the batch sizes of the indices", pick(indices.dims, indices_batching),
                pick(operand.dims, batching));

  IndexedShapes indexing;
  indexing.operand_window_dims = other_axes(operand.rank(), join(collapsed, batching));
  indexing.batch_sizes = pick(indices.dims, other_axes(indices.rank(), {vector_axis}));
  const int64_t window_rank = std::ssize(indexing.operand_window_dims);
  op.sizes(names.window, window_rank, 0);
  indexing.window_dims = op.ascending_axes(names.window, window_rank + std::ssize(indexing.batch_sizes));
  return indexing;
}

void check_movement(const Subject& op) {
  using enum Opcode;
  const Type& operand = op.operand(0);
  require_equal("the result's element type", op.result().element, operand.element);
  if (op.opcode() == DynamicSlice) return check_dynamic_window(op, op.result(), 1);
  if (op.opcode() == DynamicUpdateSlice) {
    op.require_result(operand);
    return check_dynamic_window(op, op.operand(1), 2);
  }
  const bool binary = op.opcode() == Gather || op.opcode() == Pad;
  op.require_counts(op.opcode() == Concatenate ? op.operand_count() : 1 + binary, 1);
  switch (op.opcode()) {
    case Broadcast: return check_broadcast(op);
    case Concatenate: return check_concatenate(op);
    case Gather: return check_gather(op);
    case Pad: return check_pad(op);
    case Reshape:
      return require(op.result().size() == operand.size(), "cannot reshape ", operand, " to ", op.result());
    case Reverse: op.axes(attr::dimensions, operand.rank()); return op.require_result(operand);
    case Slice: return check_slice(op);
    case Transpose:
      return op.require_result(operand.with_dims(
          transposed_dims(operand.dims, op.permutation(attr::permutation, operand.rank()))));
    case Window: return check_window(op);
    default: fail(Code::Internal, "internal error: no type rule");
  }
}

}  // namespace ferrule::ir::rules
