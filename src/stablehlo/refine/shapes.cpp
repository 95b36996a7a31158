// The shapes of the results of ops, from those of their operands: StableHLO's attributes, put to ir/shapes.h.
#include <algorithm>

#include "ir/shapes.h"
#include "stablehlo/refine/target.h"

namespace ferrule::stablehlo {
namespace {

Shapes for_all_results(const PendingOp& step, const Dims& dims) { return {step.declared.size(), dims}; }

template <size_t position>
Shapes like_operand(const PendingOp& step) {
  return for_all_results(step, step.shape(position));
}

Shapes like_each_operand(const PendingOp& step) {
  Shapes shapes;
  for (size_t i = 0; i < step.declared.size(); ++i) shapes.push_back(step.shape(i));
  return shapes;
}

/// Scalars aside, the operands all have the shape of the result.
Shapes elementwise(const PendingOp& step) {
  Dims dims = step.shape(0);
  for (size_t i = 1; i < step.op.operands.size(); ++i) {
    if (dims.empty()) dims = step.shape(i);
    step.require(step.shape(i).empty() || step.shape(i) == dims, "expected operands of one shape, found ",
                 dims, " and ", step.shape(i));
  }
  return {dims};
}

/// As NumPy broadcasts.
Shapes broadcasting(const PendingOp& step) {
  Dims dims;
  for (size_t i = 0; i < step.op.operands.size(); ++i) dims = ir::broadcast_dims(dims, step.shape(i));
  return {dims};
}

Shapes batch_norm(const PendingOp& step) { return {step.shape(0), step.shape(1), step.shape(1)}; }

Shapes bitcast_convert(const PendingOp& step) {
  const std::optional<ElementType> from = step.target.type(step.operand(0)).element;
  const std::optional<ElementType> to = step.declared[0]->element;
  step.require(from && to, "expected arrays");
  return {ir::bitcast_dims(step.shape(0), bit_width(*from), bit_width(*to))};
}

Shapes broadcast(const PendingOp& step) { return {join(step.dims("broadcast_sizes"), step.shape(0))}; }

Shapes concatenate(const PendingOp& step) {
  Shapes pieces;
  for (size_t i = 0; i < step.op.operands.size(); ++i) pieces.push_back(step.shape(i));
  return {ir::concatenated_dims(pieces, step.integer("dimension"))};
}

/// The attributes that dilate have other names in a convolution.
ir::WindowGeometry geometry_of(const PendingOp& step, Dims sizes, std::string_view base_dilations,
                               std::string_view window_dilations) {
  ir::WindowGeometry geometry{.sizes = std::move(sizes),
                              .strides = step.dims("window_strides"),
                              .dilations = step.dims(window_dilations),
                              .base_dilations = step.dims(base_dilations)};
  const Dims padding = step.dims("padding");
  for (size_t i = 0; i < padding.size(); ++i)
    (i % 2 == 0 ? geometry.low : geometry.high).push_back(padding[i]);
  return geometry;
}

Shapes convolution(const PendingOp& step) {
  const auto layout = [&](std::string_view first, std::string_view second, std::string_view spatial) {
    return join({step.integer(first), step.integer(second)}, step.dims(spatial));
  };
  const Dims input = layout("input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions");
  const Dims kernel = layout("kernel_output_feature_dimension", "kernel_input_feature_dimension",
                             "kernel_spatial_dimensions");
  const Dims output =
      layout("output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions");
  return {ir::convolved_dims(step.pick(step.shape(0), input), step.pick(step.shape(1), kernel), output,
                             step.integer("batch_group_count"),
                             geometry_of(step, {}, "lhs_dilation", "rhs_dilation"))};
}

Shapes dot(const PendingOp& step) {
  return {ir::dot_dims(step.shape(0), step.shape(1), {}, {}, {std::ssize(step.shape(0)) - 1}, {0})};
}

Shapes dot_general(const PendingOp& step) {
  return {ir::dot_dims(step.shape(0), step.shape(1), step.dims("lhs_batching_dimensions"),
                       step.dims("rhs_batching_dimensions"), step.dims("lhs_contracting_dimensions"),
                       step.dims("rhs_contracting_dimensions"))};
}

Shapes dynamic_slice(const PendingOp& step) { return {step.dims("slice_sizes")}; }

Shapes fft(const PendingOp& step) {
  Dims dims = step.shape(0);
  const Dims lengths = step.dims("fft_length");
  step.require(!dims.empty() && !lengths.empty(), "expected an axis to transform");
  const std::string kind = step.text("fft_type");
  if (kind == "RFFT" || kind == "IRFFT") dims.back() = lengths.back();
  return {kind == "RFFT" ? ir::half_spectrum_dims(dims) : dims};
}

Shapes gather(const PendingOp& step) {
  return {ir::gathered_dims(step.shape(1), step.integer_or("index_vector_dim", 0), step.dims("slice_sizes"),
                            join(step.dims("collapsed_slice_dims"), step.dims("operand_batching_dims")),
                            step.dims("offset_dims"))};
}

Shapes pad(const PendingOp& step) {
  return {ir::padded_dims(step.shape(0), step.dims("edge_padding_low"), step.dims("edge_padding_high"),
                          step.dims("interior_padding"))};
}

Shapes reduce(const PendingOp& step) {
  return for_all_results(step, ir::reduced_dims(step.shape(0), step.dims("dimensions")));
}

Shapes reduce_window(const PendingOp& step) {
  const ir::WindowGeometry geometry =
      geometry_of(step, step.dims("window_dimensions"), "base_dilations", "window_dilations");
  return for_all_results(step, ir::window_counts(step.shape(0), geometry));
}

Shapes rng(const PendingOp& step) { return {step.need_operand(2)}; }

Shapes slice(const PendingOp& step) {
  return {ir::sliced_dims(step.shape(0), step.dims("start_indices"), step.dims("limit_indices"),
                          step.dims("strides"))};
}

Shapes top_k(const PendingOp& step) {
  const Dims& dims = step.shape(0);
  return for_all_results(step, join(ir::reduced_dims(dims, {std::ssize(dims) - 1}), {step.integer("k")}));
}

Shapes torch_index_select(const PendingOp& step) {
  const Dims& from = step.shape(0);
  const Dims& index = step.shape(1);
  const auto wrap = [](int64_t axis, const Dims& dims) { return axis < 0 ? axis + std::ssize(dims) : axis; };
  const int64_t axis = wrap(step.integer("dim"), from);
  const int64_t batch = wrap(step.integer("batch_dims"), index);
  step.require(axis >= 0 && axis < std::ssize(from) && batch >= 0 && batch <= std::ssize(index),
               "cannot select along axis ", axis, " of ", from, " with ", batch, " batch axes");
  Dims dims = ir::reduced_dims(from, {axis});
  dims.insert(dims.begin() + axis, index.begin() + batch, index.end());
  return {dims};
}

Shapes transpose(const PendingOp& step) {
  return {ir::transposed_dims(step.shape(0), step.dims("permutation"))};
}

/// A result that is the buffer of an operand has its shape.
Shapes custom_call(const PendingOp& step) {
  Shapes shapes;
  for (const syntax::Type* type : step.declared) shapes.push_back(type->dims);
  for (const syntax::Entry& alias : step.array("output_operand_aliases")) {
    const Dims path = step.to_dims(alias.value->find("output_tuple_indices"), "output_tuple_indices");
    const size_t result = path.empty() ? 0 : path[0];
    step.require(result < shapes.size(), "an alias names no result");
    shapes[result] = step.shape(step.to_integer(alias.value->find("operand_index"), "operand_index"));
  }
  if (std::ranges::any_of(shapes, [](const Dims& dims) { return contains(dims, syntax::kDynamic); })) {
    step.unsupported("nothing gives the shapes of the results of '", step.text("call_target_name"), "'");
  }
  return shapes;
}

/// Any other op of StableHLO or CHLO is elementwise, or never has a dynamic result. On one device,
/// collectives keep their shapes.
constexpr std::pair<std::string_view, Shapes (*)(const PendingOp&)> kRules[] = {
    {"all_gather", like_each_operand},
    {"all_reduce", like_each_operand},
    {"all_to_all", like_each_operand},
    {"batch_norm_grad", batch_norm},
    {"batch_norm_inference", like_operand<0>},
    {"batch_norm_training", batch_norm},
    {"bitcast_convert", bitcast_convert},
    {"broadcast", broadcast},
    {"chlo.top_k", top_k},
    {"concatenate", concatenate},
    {"convolution", convolution},
    {"custom_call", custom_call},
    {"dot", dot},
    {"dot_general", dot_general},
    {"dynamic_slice", dynamic_slice},
    {"dynamic_update_slice", like_operand<0>},
    {"fft", fft},
    {"gather", gather},
    {"pad", pad},
    {"reduce", reduce},
    {"reduce_window", reduce_window},
    {"rng", rng},
    {"scatter", like_operand<0>},
    {"select_and_scatter", like_operand<0>},
    {"slice", slice},
    {"sort", like_each_operand},
    {"torch_index_select", torch_index_select},
    {"transpose", transpose},
    {"triangular_solve", like_operand<1>},
};

}  // namespace

Shapes infer_shapes(const PendingOp& step) {
  const std::string_view name = step.name();
  for (const auto& [op, rule] : kRules) {
    if (op == name) return step.naming_op([&, infer = rule] { return infer(step); });
  }
  if (name.starts_with("chlo.broadcast_")) return step.naming_op([&] { return broadcasting(step); });
  const bool is_foreign = name.find('.') != std::string_view::npos && !name.starts_with("chlo.");
  if (is_foreign || name == "chlo.ragged_dot" || name == "chlo.scan" || name.ends_with("einsum")) {
    step.unsupported("this op is not supported with dynamic shapes");
  }
  return elementwise(step);
}

}  // namespace ferrule::stablehlo
