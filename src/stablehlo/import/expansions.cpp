// Ops that the graph lacks, in terms of those that it has.
#include <algorithm>
#include <limits>

#include "stablehlo/import/source_op.h"

namespace ferrule::stablehlo {
namespace {

using ir::Opcode;
using ir::Value;
using ir::Values;

/// Arithmetic between an array and vectors along its feature axis.
class BatchNorm {
 public:
  BatchNorm(SourceOp& op, size_t operand_count)
      : builder_(op.builder), type_(op.operand_type(0)), axis_(op.integer("feature_index")) {
    op.require_operands(operand_count);
    op.require(is_float(type_.element) && axis_ >= 0 && axis_ < type_.rank(), "expected floats with an axis ",
               axis_, ", found ", type_);
    const Type vector = type_.with_dims({type_.dims[axis_]});
    op.require(op.operand_type(1) == vector && op.operand_type(2) == vector, "expected operands of type ",
               vector);
    epsilon_ = op.real("epsilon");
  }

  Value apply(Opcode opcode, Value a, Value b) { return builder_.apply(opcode, {a, b}); }
  Value with_features(Opcode opcode, Value array, Value vector) {
    return apply(opcode, array,
                 builder_.add(Opcode::Broadcast, {vector}, type_, {{attr::dimensions, Dims{axis_}}}));
  }
  Value sum(Value array) {
    const Value zero = builder_.full(type_.with_dims({}), 0);
    return builder_.reduce(Opcode::Add, array, zero, other_axes(type_.rank(), {axis_}));
  }
  /// Divides a sum by the number of its terms.
  Value average(Value sum) {
    const auto count = static_cast<double>(product(pick(type_.dims, other_axes(type_.rank(), {axis_}))));
    return apply(Opcode::Divide, sum, builder_.full(type_.with_dims({}), count));
  }
  Value deviation(Value variance) {
    const Value epsilon = builder_.full(type_.with_dims({}), epsilon_);
    return builder_.apply(Opcode::Sqrt, {apply(Opcode::Add, variance, epsilon)});
  }
  Value normalise(Value centred, Value variance, Value scale, Value offset) {
    const Value unit = with_features(Opcode::Divide, centred, deviation(variance));
    return with_features(Opcode::Add, with_features(Opcode::Multiply, unit, scale), offset);
  }

 private:
  ir::Builder& builder_;
  Type type_;
  int64_t axis_;
  double epsilon_ = 0;
};

Values batch_norm_inference(SourceOp& op) {
  BatchNorm norm(op, 5);
  const Value centred = norm.with_features(Opcode::Subtract, op.operand(0), op.operand(3));
  return {norm.normalise(centred, op.operand(4), op.operand(1), op.operand(2))};
}

Values batch_norm_training(SourceOp& op) {
  BatchNorm norm(op, 3);
  const Value mean = norm.average(norm.sum(op.operand(0)));
  const Value centred = norm.with_features(Opcode::Subtract, op.operand(0), mean);
  const Value variance = norm.average(norm.sum(norm.apply(Opcode::Multiply, centred, centred)));
  return {norm.normalise(centred, variance, op.operand(1), op.operand(2)), mean, variance};
}

Values batch_norm_grad(SourceOp& op) {
  BatchNorm norm(op, 5);
  const Value gradient = op.operand(4);
  op.require(op.operand_type(4) == op.operand_type(0), "expected a gradient of type ", op.operand_type(0));
  const Value deviation = norm.deviation(op.operand(3));
  const Value centred = norm.with_features(Opcode::Subtract, op.operand(0), op.operand(2));
  const Value unit = norm.with_features(Opcode::Divide, centred, deviation);
  const Value offset_gradient = norm.sum(gradient);
  const Value scale_gradient = norm.sum(norm.apply(Opcode::Multiply, gradient, unit));
  // What is left of the gradient without its parts along the constant and along the normalised input.
  Value rest = norm.with_features(Opcode::Subtract, gradient, norm.average(offset_gradient));
  rest = norm.apply(Opcode::Subtract, rest,
                    norm.with_features(Opcode::Multiply, unit, norm.average(scale_gradient)));
  const Value factor = norm.apply(Opcode::Divide, op.operand(1), deviation);
  return {norm.with_features(Opcode::Multiply, rest, factor), scale_gradient, offset_gradient};
}

Values map(SourceOp& op) {
  op.require(op.regions.size() == 1, "expected one region");
  const ir::Region& region = op.regions[0];
  const Dims dims = op.operand_type(0).dims;
  op.require_operands(region.parameters().size());
  for (size_t i = 0; i < op.operands.size(); ++i) {
    const Type& scalar = region.type(region.parameters()[i]);
    op.require(scalar.rank() == 0 && op.operand_type(i) == scalar.with_dims(dims),
               "the region's parameter of type ", scalar, " is not an element of the operand of type ",
               op.operand_type(i));
  }
  for (const ir::Op& inner : region.ops()) {
    if (inner.opcode == Opcode::Call || !inner.regions.empty()) {
      op.unsupported(ir::describe(inner), " is not supported in its region");
    }
  }
  ir::verify(region);
  return op.builder.map_region(region, op.operands);
}

Values broadcast(SourceOp& op) {
  const int64_t added = std::ssize(op.dims("broadcast_sizes"));
  return op.emit(Opcode::Broadcast, {{attr::dimensions, sequence(added, added + op.operand_type(0).rank())}});
}

Values dot(SourceOp& op) {
  return op.emit(Opcode::Dot, {{attr::lhs_batch, Dims{}},
                               {attr::rhs_batch, Dims{}},
                               {attr::lhs_contracting, Dims{op.operand_type(0).rank() - 1}},
                               {attr::rhs_contracting, Dims{0}}});
}

Values get_dimension_size(SourceOp& op) {
  const Type type = op.operand_type(0);
  const int64_t axis = op.integer("dimension");
  op.require(axis >= 0 && axis < type.rank(), type, " has no axis ", axis);
  op.require(type.dims[axis] <= std::numeric_limits<int32_t>::max(), "an axis of ", type,
             " is too long for i32");
  return {op.builder.full_integer({ElementType::I32, {}}, type.dims[axis])};
}

Values set_dimension_size(SourceOp& op) {
  const Type type = op.operand_type(0);
  const int64_t axis = op.integer("dimension");
  op.require(axis >= 0 && axis < type.rank(), type, " has no axis ", axis);
  if (op.constant_operand(1) != Dims{type.dims[axis]}) op.unsupported("dynamic shapes are not supported");
  return {op.operand(0)};
}

Values torch_index_select(SourceOp& op) {
  const Type from = op.operand_type(0);
  const int64_t index_rank = op.operand_type(1).rank();
  int64_t axis = op.integer("dim");
  int64_t batch = op.integer("batch_dims");
  if (axis < 0) axis += from.rank();
  if (batch < 0) batch += index_rank;
  op.require(batch >= 0 && batch <= axis && batch <= index_rank && axis < from.rank(),
             "cannot select along axis ", axis, " of ", from, " with ", batch, " batch axes");
  // The result's axes are the operand's, with those of the index that follow the batch in place of `axis`.
  const int64_t rank = from.rank() - 1 + index_rank - batch;
  Dims sizes = from.dims;
  for (int64_t single : join(sequence(0, batch), {axis})) sizes[single] = std::min<int64_t>(sizes[single], 1);
  return op.emit(Opcode::Gather,
                 {{attr::offset_dims, join(sequence(batch, axis), sequence(axis + index_rank - batch, rank))},
                  {attr::collapsed_slice_dims, Dims{axis}},
                  {attr::slice_sizes, sizes},
                  {attr::operand_batching_dims, sequence(0, batch)},
                  {attr::start_indices_batching_dims, sequence(0, batch)},
                  {attr::start_index_map, Dims{axis}},
                  {attr::index_vector_dim, index_rank}});
}

/// The result's type gives the sizes, so only the strides need be constant.
Values real_dynamic_slice(SourceOp& op) {
  op.require_operands(4);
  const Type from = op.operand_type(0);
  const Dims& sizes = op.result_type().dims;
  const Dims strides = op.constant_operand(3);
  op.require(sizes.size() == from.rank() && strides.size() == from.rank() &&
                 op.operand_type(1).dims == Dims{from.rank()},
             "expected a start, a stride and a size for each axis of ", from);
  Values starts;
  Dims spans;
  for (int64_t i = 0; i < from.rank(); ++i) {
    op.require(strides[i] > 0 &&
                   (sizes[i] == 0 || (from.dims[i] > 0 && sizes[i] - 1 <= (from.dims[i] - 1) / strides[i])),
               "a slice of shape ", sizes, " with strides ", strides, " does not fit ", from);
    spans.push_back(sizes[i] == 0 ? 0 : (sizes[i] - 1) * strides[i] + 1);
    starts.push_back(op.builder.reshape(op.builder.slice_axis(op.operand(1), 0, i, 1), {}));
  }
  return {op.builder.slice(op.builder.dynamic_slice(op.operand(0), starts, spans), Dims(from.rank()), sizes,
                           strides)};
}

Values dynamic_pad(SourceOp& op) {
  op.require_operands(5);
  Attributes attributes{{attr::low, op.constant_operand(2)},
                        {attr::high, op.constant_operand(3)},
                        {attr::interior, op.constant_operand(4)}};
  op.operands.resize(2);
  return op.emit(Opcode::Pad, std::move(attributes));
}

Values dynamic_gather(SourceOp& op) {
  Dims slice_sizes = op.constant_operand(2);
  op.operands.pop_back();
  return import_gather(op, std::move(slice_sizes));
}

Values dynamic_conv(SourceOp& op) {
  const Dims padding = op.constant_operand(2);
  op.operands.pop_back();
  return import_convolution(op, padding);
}

constexpr NamedRule kRules[] = {
    {"batch_norm_grad", batch_norm_grad},
    {"batch_norm_inference", batch_norm_inference},
    {"batch_norm_training", batch_norm_training},
    {"broadcast", broadcast},
    {"dot", dot},
    {"dynamic_conv", dynamic_conv},
    {"dynamic_gather", dynamic_gather},
    {"dynamic_pad", dynamic_pad},
    {"get_dimension_size", get_dimension_size},
    {"map", map},
    {"real_dynamic_slice", real_dynamic_slice},
    {"set_dimension_size", set_dimension_size},
    {"torch_index_select", torch_index_select},
};

}  // namespace

std::span<const NamedRule> expansion_rules() { return kRules; }

}  // namespace ferrule::stablehlo
