// Type rules of the ops that have regions over scalars.
#include "ir/rules/rules.h"

namespace ferrule::ir::rules {
namespace {

const Type kPredicate{ElementType::Bool, {}};

void require_promotable(const Type& from, ElementType to) {
  const bool alike = kind(from.element) == kind(to) || (is_integer(from.element) && is_integer(to));
  require(alike && bit_width(from.element) <= bit_width(to), "the combiner works on ", to,
          ", which is not a promotion of ", from.element);
}

/// The region takes two scalars for each result, and returns one.
void check_combiner(const Subject& op, int64_t region) {
  std::vector<Type> scalars = op.results();
  for (Type& scalar : scalars) scalar.dims.clear();
  std::vector<Type> parameters = scalars;
  parameters.insert(parameters.end(), scalars.begin(), scalars.end());
  op.require_region(region, parameters, scalars);
}

/// One operand for each result, from `first` on, has this shape and can be promoted to the result's type.
void check_inputs(const Subject& op, int64_t first, const Dims& dims) {
  for (int64_t i = 0; i < op.result_count(); ++i) {
    require_equal("the shape of an operand", op.operand(first + i).dims, dims);
    require_promotable(op.operand(first + i), op.result(i).element);
  }
}

void check_result_shapes(const Subject& op, const Dims& dims) {
  for (int64_t i = 0; i < op.result_count(); ++i)
    require_equal("the shape of a result", op.result(i).dims, dims);
}

void check_reduction(const Subject& op, const Dims& result_dims) {
  op.require_counts(2 * op.result_count(), op.result_count(), 1);
  check_inputs(op, 0, op.operand(0).dims);
  check_inputs(op, op.result_count(), {});
  check_result_shapes(op, result_dims);
  check_combiner(op, 0);
}

Dims count_windows(const Subject& op, const Dims& base_dilations, const Dims& window_dilations) {
  const int64_t rank = op.operand(0).rank();
  return window_counts(
      op.operand(0).dims,
      {op.sizes(attr::window_dimensions, rank, 1), op.sizes(attr::window_strides, rank, 1), window_dilations,
       op.paddings(attr::low, rank), op.paddings(attr::high, rank), base_dilations});
}

void check_scatter(const Subject& op) {
  const int64_t count = op.result_count();
  op.require_counts(2 * count + 1, count, 1);
  const Type& input = op.operand(0);
  const Type& update = op.operand(count + 1);
  check_inputs(op, 0, input.dims);
  check_inputs(op, count + 1, update.dims);
  check_result_shapes(op, input.dims);
  check_combiner(op, 0);
  op.flag(attr::unique_indices);

  const IndexedShapes indexing =
      check_indexing(op, input, op.operand(count),
                     {attr::update_window_dims, attr::inserted_window_dims, attr::input_batching_dims,
                      attr::scatter_indices_batching_dims, attr::scatter_dims_to_operand_dims});
  require_equal("the rank of the updates", update.dims.size(),
                indexing.window_dims.size() + indexing.batch_sizes.size());
  require_equal("the sizes of the updates outside the window",
                pick(update.dims, other_axes(update.rank(), indexing.window_dims)), indexing.batch_sizes);
  for (size_t i = 0; i < indexing.window_dims.size(); ++i) {
    require(update.dims[indexing.window_dims[i]] <= input.dims[indexing.operand_window_dims[i]],
            "the windows of the updates ", update, " do not fit in ", input);
  }
}

void check_select_and_scatter(const Subject& op) {
  op.require_counts(3, 1, 2);
  const Type& operand = op.operand(0);
  const Dims ones(operand.rank(), 1);
  check_inputs(op, 0, op.result().dims);
  check_inputs(op, 1, count_windows(op, ones, ones));
  check_inputs(op, 2, {});
  op.require_region(0, {2, operand.with_dims({})}, {kPredicate});
  check_combiner(op, 1);
}

void check_sort(const Subject& op) {
  op.require_counts(op.operand_count(), op.operand_count(), 1);
  op.axis(attr::dimension, op.operand(0).rank());
  check_result_shapes(op, op.operand(0).dims);
  std::vector<Type> parameters;
  for (int64_t i = 0; i < op.operand_count(); ++i) {
    op.require_result(op.operand(i), i);
    parameters.insert(parameters.end(), 2, op.operand(i).with_dims({}));
  }
  op.require_region(0, parameters, {kPredicate});
}

}  // namespace

void check_combining(const Subject& op) {
  const Type& input = op.operand(0);
  const int64_t rank = input.rank();
  require(op.result_count() > 0, "expected at least one result");
  switch (op.opcode()) {
    case Opcode::Reduce:
      return check_reduction(op, reduced_dims(input.dims, op.ascending_axes(attr::dimensions, rank)));
    case Opcode::ReduceWindow:
      return check_reduction(op, count_windows(op, op.sizes(attr::base_dilations, rank, 1),
                                               op.sizes(attr::window_dilations, rank, 1)));
    case Opcode::Scan:
      op.axis(attr::dimension, rank);
      op.flag(attr::reverse);
      return check_reduction(op, input.dims);
    case Opcode::Scatter: return check_scatter(op);
    case Opcode::SelectAndScatter: return check_select_and_scatter(op);
    case Opcode::Sort: return check_sort(op);
    default: fail(Code::Internal, "internal error: no type rule");
  }
}

}  // namespace ferrule::ir::rules
