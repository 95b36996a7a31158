// The shapes of the results of ops, from those of their operands.
#include <algorithm>

#include "stablehlo/refine/target.h"

namespace ferrule::stablehlo {
namespace {

using Wide = __int128_t;

Dims without(const Dims& dims, const Dims& axes) { return pick(dims, other_axes(std::ssize(dims), axes)); }

Shapes for_all_results(const Step& step, const Dims& dims) { return {step.declared.size(), dims}; }

template <size_t position>
Shapes like_operand(const Step& step) {
  return for_all_results(step, step.shape(position));
}

Shapes like_each_operand(const Step& step) {
  Shapes shapes;
  for (size_t i = 0; i < step.declared.size(); ++i) shapes.push_back(step.shape(i));
  return shapes;
}

/// Scalars aside, the operands all have the shape of the result.
Shapes elementwise(const Step& step) {
  Dims dims = step.shape(0);
  for (size_t i = 1; i < step.op.operands.size(); ++i) {
    if (dims.empty()) dims = step.shape(i);
    step.require(step.shape(i).empty() || step.shape(i) == dims, "expected operands of one shape, found ",
                 dims, " and ", step.shape(i));
  }
  return {dims};
}

/// As NumPy broadcasts.
Shapes broadcasting(const Step& step) {
  Dims dims;
  for (size_t i = 0; i < step.op.operands.size(); ++i) {
    const Dims& next = step.shape(i);
    if (next.size() > dims.size()) dims.insert(dims.begin(), next.size() - dims.size(), 1);
    for (size_t back = 1; back <= next.size(); ++back) {
      if (dims[dims.size() - back] == 1) dims[dims.size() - back] = next[next.size() - back];
    }
  }
  return {dims};
}

Shapes batch_norm(const Step& step) { return {step.shape(0), step.shape(1), step.shape(1)}; }

Shapes bitcast_convert(const Step& step) {
  const std::optional<ElementType> from = step.target.type(step.operand(0)).element;
  const std::optional<ElementType> to = step.declared[0]->element;
  step.require(from && to && bit_width(*from) > 0 && bit_width(*to) > 0, "expected arrays");
  Dims dims = step.shape(0);
  if (bit_width(*from) > bit_width(*to)) dims.push_back(bit_width(*from) / bit_width(*to));
  if (bit_width(*from) < bit_width(*to)) dims = without(dims, {std::ssize(dims) - 1});
  return {dims};
}

Shapes broadcast(const Step& step) { return {join(step.dims("broadcast_sizes"), step.shape(0))}; }

Shapes concatenate(const Step& step) {
  const int64_t axis = step.integer("dimension");
  Wide total = 0;
  for (size_t i = 0; i < step.op.operands.size(); ++i) total += step.at(step.shape(i), axis);
  Dims dims = step.shape(0);
  dims[axis] = step.extent(total);
  return {dims};
}

/// The extent that `count` elements cover when they are `step_size` apart.
Wide span_of(const Step& step, int64_t count, int64_t step_size) {
  return count == 0 ? 0 : step.extent(Wide{step.extent(count) - 1} * step_size + 1);
}

/// How many windows fit along each axis. The attributes that dilate have other names in a convolution.
Dims count_windows(const Step& step, Dims dims, const Dims& window, std::string_view base_dilations,
                   std::string_view window_dilations) {
  const size_t rank = dims.size();
  const Dims padding = step.dims_or("padding", 2 * rank, 0);
  const Dims strides = step.dims_or("window_strides", rank, 1);
  const Dims base = step.dims_or(base_dilations, rank, 1);
  const Dims dilations = step.dims_or(window_dilations, rank, 1);
  for (size_t i = 0; i < rank; ++i) {
    step.require(step.at(strides, i) > 0, "the strides ", strides, " are not positive");
    const Wide size =
        span_of(step, dims[i], step.at(base, i)) + step.at(padding, 2 * i) + step.at(padding, 2 * i + 1);
    const Wide span = span_of(step, step.at(window, i), step.at(dilations, i));
    dims[i] = size <= 0 || size < span ? 0 : step.extent((size - span) / strides[i] + 1);
  }
  return dims;
}

Shapes convolution(const Step& step) {
  const int64_t groups = step.integer("batch_group_count");
  step.require(groups > 0, "batch_group_count is ", groups);
  const Dims sizes = join({step.at(step.shape(0), step.integer("input_batch_dimension")) / groups,
                           step.at(step.shape(1), step.integer("kernel_output_feature_dimension"))},
                          count_windows(step, step.pick(step.shape(0), step.dims("input_spatial_dimensions")),
                                        step.pick(step.shape(1), step.dims("kernel_spatial_dimensions")),
                                        "lhs_dilation", "rhs_dilation"));
  const Dims axes = join({step.integer("output_batch_dimension"), step.integer("output_feature_dimension")},
                         step.dims("output_spatial_dimensions"));
  Dims dims;
  for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
    dims.push_back(step.at(sizes, std::ranges::find(axes, axis) - axes.begin()));
  }
  return {dims};
}

Shapes dot(const Step& step) {
  return {join(without(step.shape(0), {std::ssize(step.shape(0)) - 1}), without(step.shape(1), {0}))};
}

Shapes dot_general(const Step& step) {
  const Dims batch = step.dims("lhs_batching_dimensions");
  const Dims left = without(step.shape(0), join(batch, step.dims("lhs_contracting_dimensions")));
  const Dims right = without(
      step.shape(1), join(step.dims("rhs_batching_dimensions"), step.dims("rhs_contracting_dimensions")));
  return {join(join(step.pick(step.shape(0), batch), left), right)};
}

Shapes dynamic_slice(const Step& step) { return {step.dims("slice_sizes")}; }

Shapes fft(const Step& step) {
  Dims dims = step.shape(0);
  const Dims lengths = step.dims("fft_length");
  step.require(!dims.empty() && !lengths.empty(), "expected an axis to transform");
  const std::string kind = step.text("fft_type");
  if (kind == "RFFT") dims.back() = lengths.back() == 0 ? 0 : lengths.back() / 2 + 1;
  if (kind == "IRFFT") dims.back() = lengths.back();
  return {dims};
}

Shapes gather(const Step& step) {
  const Dims offset_axes = step.dims("offset_dims");
  const Dims batch = without(step.shape(1), {step.integer_or("index_vector_dim", 0)});
  const Dims offsets = without(step.dims("slice_sizes"),
                               join(step.dims("collapsed_slice_dims"), step.dims("operand_batching_dims")));
  Dims dims;
  int64_t taken = 0;
  for (int64_t axis = 0; axis < std::ssize(batch) + std::ssize(offsets); ++axis) {
    dims.push_back(contains(offset_axes, axis) ? step.at(offsets, taken++) : step.at(batch, axis - taken));
  }
  return {dims};
}

Shapes pad(const Step& step) {
  const Dims low = step.dims("edge_padding_low");
  const Dims high = step.dims("edge_padding_high");
  const Dims interior = step.dims("interior_padding");
  Dims dims = step.shape(0);
  for (size_t i = 0; i < dims.size(); ++i) {
    const Wide span = span_of(step, dims[i], step.extent(step.at(interior, i)) + 1);
    dims[i] = step.extent(span + step.at(low, i) + step.at(high, i));
  }
  return {dims};
}

Shapes reduce(const Step& step) {
  return for_all_results(step, without(step.shape(0), step.dims("dimensions")));
}

Shapes reduce_window(const Step& step) {
  return for_all_results(step, count_windows(step, step.shape(0), step.dims("window_dimensions"),
                                             "base_dilations", "window_dilations"));
}

Shapes rng(const Step& step) { return {step.need_operand(2)}; }

Shapes slice(const Step& step) {
  const Dims starts = step.dims("start_indices");
  const Dims limits = step.dims("limit_indices");
  const Dims strides = step.dims("strides");
  Dims dims = step.shape(0);
  for (size_t i = 0; i < dims.size(); ++i) {
    step.require(step.at(starts, i) >= 0 && starts[i] <= step.at(limits, i) && limits[i] <= dims[i] &&
                     step.at(strides, i) > 0,
                 "the range from ", starts, " to ", limits, " by ", strides, " does not lie in the shape ",
                 step.shape(0));
    dims[i] = limits[i] == starts[i] ? 0 : (limits[i] - starts[i] - 1) / strides[i] + 1;
  }
  return {dims};
}

Shapes top_k(const Step& step) {
  const Dims& dims = step.shape(0);
  return for_all_results(step, join(without(dims, {std::ssize(dims) - 1}), {step.integer("k")}));
}

Shapes torch_index_select(const Step& step) {
  const Dims& from = step.shape(0);
  const Dims& index = step.shape(1);
  const auto wrap = [](int64_t axis, const Dims& dims) { return axis < 0 ? axis + std::ssize(dims) : axis; };
  const int64_t axis = wrap(step.integer("dim"), from);
  const int64_t batch = wrap(step.integer("batch_dims"), index);
  step.require(axis >= 0 && axis < std::ssize(from) && batch >= 0 && batch <= std::ssize(index),
               "cannot select along axis ", axis, " of ", from, " with ", batch, " batch axes");
  Dims dims = without(from, {axis});
  dims.insert(dims.begin() + axis, index.begin() + batch, index.end());
  return {dims};
}

Shapes transpose(const Step& step) { return {step.pick(step.shape(0), step.dims("permutation"))}; }

/// A result that is the buffer of an operand has its shape.
Shapes custom_call(const Step& step) {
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
constexpr std::pair<std::string_view, Shapes (*)(const Step&)> kRules[] = {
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

Shapes infer_shapes(const Step& step) {
  const std::string_view name = step.name();
  for (const auto& [op, rule] : kRules) {
    if (op == name) return rule(step);
  }
  if (name.starts_with("chlo.broadcast_")) return broadcasting(step);
  const bool is_foreign = name.find('.') != std::string_view::npos && !name.starts_with("chlo.");
  if (is_foreign || name == "chlo.ragged_dot" || name == "chlo.scan" || name.ends_with("einsum")) {
    step.unsupported("this op is not supported with dynamic shapes");
  }
  return elementwise(step);
}

}  // namespace ferrule::stablehlo
