// Ops that have a counterpart in the graph, and differ from it in little but the names of attributes.
#include <algorithm>

#include "ir/shapes.h"
#include "stablehlo/import/source_op.h"

namespace ferrule::stablehlo {
namespace {

using ir::Opcode;
using ir::Value;
using ir::Values;

/// The predicate of a select and the bounds of a clamp may be scalars.
template <Opcode opcode, size_t... positions>
Values with_scalars(SourceOp& op) {
  for (size_t position : {positions...}) {
    if (op.operand_type(position).rank() == 0) {
      op.operands[position] = op.builder.broadcast(op.operands[position], op.result_type().dims);
    }
  }
  return op.emit(opcode);
}

Values bitcast_convert(SourceOp& op) {
  const ElementType from = op.operand_type(0).element;
  const ElementType to = op.result_type().element;
  const bool elementwise = bit_width(from) == bit_width(to) && !is_complex(from) && !is_complex(to);
  return op.emit(elementwise ? Opcode::Bitcast : Opcode::Repack);
}

Values compare(SourceOp& op) {
  Attributes attributes{{attr::direction, op.text("comparison_direction")}};
  if (op.text_or("compare_type", "") == "TOTALORDER" && is_float(op.operand_type(0).element)) {
    attributes.set(attr::total_order, true);
  }
  return op.emit(Opcode::Compare, std::move(attributes));
}

Values reduce_precision(SourceOp& op) {
  return op.emit(Opcode::ReducePrecision, {{attr::exponent_bits, op.integer("exponent_bits")},
                                           {attr::mantissa_bits, op.integer("mantissa_bits")}});
}

Values iota(SourceOp& op) { return op.emit(Opcode::Iota, {{attr::dimension, op.integer("iota_dimension")}}); }

Values broadcast_in_dim(SourceOp& op) {
  return op.emit(Opcode::Broadcast, {{attr::dimensions, op.dims("broadcast_dimensions")}});
}

/// The last operand gives the result's shape, which is in the result's type too.
template <ImportRule rule>
Values with_shape_operand(SourceOp& op) {
  op.require(!op.operands.empty(), "expected an operand that holds the shape");
  op.operands.pop_back();
  return rule(op);
}

Values concatenate(SourceOp& op) {
  return op.emit(Opcode::Concatenate, {{attr::dimension, op.integer("dimension")}});
}

Values dynamic_slice(SourceOp& op) {
  const Dims sizes = op.dims("slice_sizes");
  op.require(sizes == op.result_type().dims, "expected a result of shape ", sizes, ", found ",
             op.result_type());
  return op.emit(Opcode::DynamicSlice);
}

Values gather(SourceOp& op) { return import_gather(op, op.dims("slice_sizes")); }

Values pad(SourceOp& op) {
  return op.emit(Opcode::Pad, {{attr::low, op.dims("edge_padding_low")},
                               {attr::high, op.dims("edge_padding_high")},
                               {attr::interior, op.dims("interior_padding")}});
}

Values reverse(SourceOp& op) { return op.emit(Opcode::Reverse, {{attr::dimensions, op.dims("dimensions")}}); }

Values slice(SourceOp& op) {
  const Dims starts = op.dims("start_indices");
  const Dims limits = op.dims("limit_indices");
  const Dims strides = op.dims("strides");
  const Dims from = op.operand_type(0).dims;
  const Dims sizes = op.naming_op([&] { return ir::sliced_dims(from, starts, limits, strides); });
  op.require(sizes == op.result_type().dims, "expected a result of shape ", sizes, ", found ",
             op.result_type());
  return op.emit(Opcode::Slice, {{attr::starts, starts}, {attr::strides, strides}});
}

Values transpose(SourceOp& op) {
  return op.emit(Opcode::Transpose, {{attr::permutation, op.dims("permutation")}});
}

/// Sets `low` and `high` from a pair for each axis, or from none at all.
void set_padding(const SourceOp& op, Attributes& attributes, const Dims& padding, size_t rank) {
  op.require(padding.empty() || padding.size() == 2 * rank, "expected padding for ", rank, " axes, found ",
             padding);
  Dims low(rank);
  Dims high(rank);
  for (size_t i = 0; i < padding.size() / 2; ++i) {
    low[i] = padding[2 * i];
    high[i] = padding[2 * i + 1];
  }
  attributes.set(attr::low, std::move(low));
  attributes.set(attr::high, std::move(high));
}

/// A combiner may work in wider types than its inputs have; in the graph they are converted first.
/// Converts the operands from `first` on to the types of the results of the last region.
void promote(SourceOp& op, size_t first) {
  op.require(!op.regions.empty(), "expected a region");
  const ir::Region& combiner = op.regions.back();
  for (Value result : combiner.results()) {
    const ElementType from = op.operand_type(first).element;
    const ElementType to = combiner.type(result).element;
    if (bit_width(from) <= bit_width(to) &&
        (kind(from) == kind(to) || (is_integer(from) && is_integer(to)))) {
      op.operands[first] = op.builder.convert(op.operands[first], to);
    }
    ++first;
  }
}

Values reduce(SourceOp& op) {
  promote(op, 0);
  promote(op, op.operands.size() / 2);
  Dims dimensions = op.dims("dimensions");
  std::ranges::sort(dimensions);
  return op.emit(Opcode::Reduce, {{attr::dimensions, std::move(dimensions)}});
}

Values reduce_window(SourceOp& op) {
  promote(op, 0);
  promote(op, op.operands.size() / 2);
  const size_t rank = op.operand_type(0).rank();
  Attributes attributes{{attr::window_dimensions, op.dims("window_dimensions")}};
  for (const Key<Dims> key : {attr::window_strides, attr::base_dilations, attr::window_dilations}) {
    attributes.set(key, op.dims_or(key.name, rank, 1));
  }
  set_padding(op, attributes, op.dims("padding"), rank);
  return op.emit(Opcode::ReduceWindow, std::move(attributes));
}

Values select_and_scatter(SourceOp& op) {
  const Type narrow{op.operand_type(0).element, {}};
  for (size_t position : {0, 1, 2}) promote(op, position);
  // The selection still works in the original type.
  if (const Type wide{op.operand_type(0).element, {}}; wide != narrow) {
    ir::Region& select = op.regions[0];
    op.require(select.types(select.parameters()) == std::vector{narrow, narrow},
               "expected a selection between two values of type ", narrow);
    select = op.builder.make_region({wide, wide}, [&](ir::Builder& builder, const Values& pair) {
      return builder.inline_region(
          select, {builder.convert(pair[0], narrow.element), builder.convert(pair[1], narrow.element)});
    });
  }
  const size_t rank = op.operand_type(0).rank();
  Attributes attributes{{attr::window_dimensions, op.dims_or("window_dimensions", rank, 1)},
                        {attr::window_strides, op.dims_or("window_strides", rank, 1)}};
  set_padding(op, attributes, op.dims("padding"), rank);
  return op.emit(Opcode::SelectAndScatter, std::move(attributes));
}

Values scatter(SourceOp& op) {
  promote(op, 0);
  promote(op, op.operands.size() / 2 + 1);
  Attributes attributes{{attr::index_vector_dim, op.integer_or("index_vector_dim", 0)},
                        {attr::unique_indices, op.flag("unique_indices")}};
  for (const Key<Dims> key : {attr::update_window_dims, attr::inserted_window_dims, attr::input_batching_dims,
                              attr::scatter_indices_batching_dims, attr::scatter_dims_to_operand_dims}) {
    attributes.set(key, op.dims(key.name));
  }
  return op.emit(Opcode::Scatter, std::move(attributes));
}

Values sort(SourceOp& op) {
  const int64_t dimension = op.integer_or("dimension", -1);
  return op.emit(Opcode::Sort,
                 {{attr::dimension, dimension < 0 ? dimension + op.operand_type(0).rank() : dimension}});
}

Values cholesky(SourceOp& op) { return op.emit(Opcode::Cholesky, {{attr::lower, op.flag("lower")}}); }

Values convolution(SourceOp& op) { return import_convolution(op, op.dims("padding")); }

/// Precisions and algorithms only allow a product to be less exact than Ferrule's.
Values dot_general(SourceOp& op) {
  return op.emit(Opcode::Dot, {{attr::lhs_batch, op.dims("lhs_batching_dimensions")},
                               {attr::rhs_batch, op.dims("rhs_batching_dimensions")},
                               {attr::lhs_contracting, op.dims("lhs_contracting_dimensions")},
                               {attr::rhs_contracting, op.dims("rhs_contracting_dimensions")}});
}

Values fft(SourceOp& op) {
  return op.emit(Opcode::Fft, {{attr::kind, op.text("fft_type")}, {attr::lengths, op.dims("fft_length")}});
}

Values rng(SourceOp& op) { return op.emit(Opcode::Rng, {{attr::distribution, op.text("rng_distribution")}}); }

Values rng_bit_generator(SourceOp& op) {
  return op.emit(Opcode::RngBitGenerator, {{attr::algorithm, op.text("rng_algorithm")}});
}

Values triangular_solve(SourceOp& op) {
  return op.emit(Opcode::TriangularSolve, {{attr::left_side, op.flag("left_side")},
                                           {attr::lower, op.flag("lower")},
                                           {attr::unit_diagonal, op.flag("unit_diagonal")},
                                           {attr::transpose_a, op.text("transpose_a")}});
}

Values optimization_barrier(SourceOp& op) {
  return op.operands.empty() ? Values{} : op.emit(Opcode::Barrier);
}

constexpr NamedRule kRules[] = {
    {"abs", plain<Opcode::Abs>},
    {"add", plain<Opcode::Add>},
    {"after_all", plain<Opcode::AfterAll>},
    {"and", plain<Opcode::And>},
    {"atan2", plain<Opcode::Atan2>},
    {"bitcast_convert", bitcast_convert},
    {"broadcast_in_dim", broadcast_in_dim},
    {"cbrt", plain<Opcode::Cbrt>},
    {"ceil", plain<Opcode::Ceil>},
    {"cholesky", cholesky},
    {"clamp", with_scalars<Opcode::Clamp, 0, 2>},
    {"compare", compare},
    {"complex", plain<Opcode::Complex>},
    {"concatenate", concatenate},
    {"convert", plain<Opcode::Convert>},
    {"convolution", convolution},
    {"cosine", plain<Opcode::Cos>},
    {"count_leading_zeros", plain<Opcode::Clz>},
    {"create_token", plain<Opcode::AfterAll>},
    {"divide", plain<Opcode::Divide>},
    {"dot_general", dot_general},
    {"dynamic_broadcast_in_dim", with_shape_operand<broadcast_in_dim>},
    {"dynamic_iota", with_shape_operand<iota>},
    {"dynamic_reshape", with_shape_operand<plain<Opcode::Reshape>>},
    {"dynamic_slice", dynamic_slice},
    {"dynamic_update_slice", plain<Opcode::DynamicUpdateSlice>},
    {"exp2", plain<Opcode::Exp2>},
    {"exponential", plain<Opcode::Exp>},
    {"exponential_minus_one", plain<Opcode::Expm1>},
    {"fft", fft},
    {"floor", plain<Opcode::Floor>},
    {"fma", plain<Opcode::Fma>},
    {"gather", gather},
    {"imag", plain<Opcode::Imag>},
    {"iota", iota},
    {"is_finite", plain<Opcode::IsFinite>},
    {"log", plain<Opcode::Log>},
    {"log2", plain<Opcode::Log2>},
    {"log_plus_one", plain<Opcode::Log1p>},
    {"logistic", plain<Opcode::Logistic>},
    {"maximum", plain<Opcode::Maximum>},
    {"minimum", plain<Opcode::Minimum>},
    {"multiply", plain<Opcode::Multiply>},
    {"negate", plain<Opcode::Negate>},
    {"not", plain<Opcode::Not>},
    {"optimization_barrier", optimization_barrier},
    {"or", plain<Opcode::Or>},
    {"pad", pad},
    {"popcnt", plain<Opcode::Popcnt>},
    {"power", plain<Opcode::Power>},
    {"real", plain<Opcode::Real>},
    {"reduce", reduce},
    {"reduce_precision", reduce_precision},
    {"reduce_window", reduce_window},
    {"remainder", plain<Opcode::Remainder>},
    {"reshape", plain<Opcode::Reshape>},
    {"reverse", reverse},
    {"rng", with_shape_operand<rng>},
    {"rng_bit_generator", rng_bit_generator},
    {"round_nearest_afz", plain<Opcode::RoundAway>},
    {"round_nearest_even", plain<Opcode::RoundEven>},
    {"rsqrt", plain<Opcode::Rsqrt>},
    {"scatter", scatter},
    {"select", with_scalars<Opcode::Select, 0>},
    {"select_and_scatter", select_and_scatter},
    {"shift_left", plain<Opcode::ShiftLeft>},
    {"shift_right_arithmetic", plain<Opcode::ShiftRightArithmetic>},
    {"shift_right_logical", plain<Opcode::ShiftRightLogical>},
    {"sign", plain<Opcode::Sign>},
    {"sine", plain<Opcode::Sin>},
    {"slice", slice},
    {"sort", sort},
    {"sqrt", plain<Opcode::Sqrt>},
    {"subtract", plain<Opcode::Subtract>},
    {"tan", plain<Opcode::Tan>},
    {"tanh", plain<Opcode::Tanh>},
    {"transpose", transpose},
    {"triangular_solve", triangular_solve},
    {"xor", plain<Opcode::Xor>},
};

}  // namespace

std::span<const NamedRule> tensor_rules() { return kRules; }

Values import_gather(SourceOp& op, Dims slice_sizes) {
  Attributes attributes{{attr::slice_sizes, std::move(slice_sizes)},
                        {attr::index_vector_dim, op.integer_or("index_vector_dim", 0)}};
  for (const Key<Dims> key : {attr::offset_dims, attr::collapsed_slice_dims, attr::operand_batching_dims,
                              attr::start_indices_batching_dims, attr::start_index_map}) {
    attributes.set(key, op.dims(key.name));
  }
  return op.emit(Opcode::Gather, std::move(attributes));
}

Values import_convolution(SourceOp& op, const Dims& padding) {
  const auto layout = [&](std::string_view first, std::string_view second, std::string_view spatial) {
    return join({op.integer(first), op.integer(second)}, op.dims(spatial));
  };
  const Dims kernel_axes = op.dims("kernel_spatial_dimensions");
  const size_t count = kernel_axes.size();
  Attributes attributes{
      {attr::input_layout,
       layout("input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions")},
      {attr::kernel_layout, layout("kernel_output_feature_dimension", "kernel_input_feature_dimension",
                                   "kernel_spatial_dimensions")},
      {attr::output_layout,
       layout("output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions")},
      {attr::feature_group_count, op.integer("feature_group_count")},
      {attr::batch_group_count, op.integer("batch_group_count")}};
  for (const Key<Dims> key : {attr::window_strides, attr::lhs_dilation, attr::rhs_dilation}) {
    attributes.set(key, op.dims_or(key.name, count, 1));
  }
  set_padding(op, attributes, padding, count);

  // Reversing each window of the input is the same as reversing the kernel.
  const Dims reversal = op.dims_or("window_reversal", count, 0);
  op.require(reversal.size() == count, "expected window_reversal for ", count, " axes, found ", reversal);
  Dims reversed;
  for (size_t i = 0; i < count; ++i) {
    if (reversal[i]) reversed.push_back(kernel_axes[i]);
  }
  op.require_operands(2);
  op.operands[1] = op.builder.reverse(op.operands[1], std::move(reversed));
  return op.emit(Opcode::Convolution, std::move(attributes));
}

}  // namespace ferrule::stablehlo
