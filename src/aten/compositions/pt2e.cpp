// The `quantized_decomposed` operators, which PT2E and ExecuTorch leave in a program.
#include <limits>

#include "aten/compositions/terms.h"

namespace ferrule::aten::terms {
namespace {

/// A number, or the one element of a tensor as `item` gives it.
Term item(const Term& x) { return x.composer ? reshape(to(x, is_float(element(x)) ? F64 : I64), {}) : x; }

Term to_bounds(Composer& c, const Term& x) {
  return saturate(x, item(c["quant_min"]), item(c["quant_max"]), dtype_or(c["dtype"], F32));
}

Term in_float32(const Term& input) {
  require(is_float(element(input)) && element(input) != F64, "expected float32, found ", input.type);
  return to(input, F32);
}

Term quantised_input(Composer& c) {
  Term input = c["input"];
  require(element(input) == dtype_or(c["dtype"], F32), "the input is not of the type that is named");
  return input;
}

Terms quantise_tensor(Composer& c) {
  const Term scale = item(c["scale"]);
  const Term inverse = scale.composer ? to(reciprocal(scale), F32) : 1 / real(scale);
  return {to_bounds(c, round(in_float32(c["input"]) * inverse) + item(c["zero_point"]))};
}

Terms dequantise_tensor(Composer& c) {
  const ElementType type = dtype_or(c["out_dtype"], F32);
  Term values = to(quantised_input(c), type);
  if (const Term zero_point = c["zero_point"]; zero_point.composer || integer(zero_point) != 0)
    values = values - item(zero_point);
  return {to(values * item(c["scale"]), type)};
}

/// Shapes a vector to run along the call's axis.
Term along_axis(Composer& c, const Term& x) {
  Dims shape(dims(c["input"]).size(), 1);
  const int64_t rank = std::ssize(shape);
  const int64_t axis = integer(c["axis"]);
  require(axis >= -rank && axis < rank, "dimension ", axis, " is out of range");
  shape[axis < 0 ? axis + rank : axis] = -1;
  return reshape(x, shape);
}

/// (input - zero points) * scales, where the zero points may be None.
Term rescaled(const Term& input, const Term& zero_points, const Term& scales) {
  if (is_none(zero_points)) return input * scales;
  // Wide integers would hold the same differences as floats do.
  if (is_byte(input) && element(scales) == F32 &&
      (element(zero_points) == I32 || element(zero_points) == I64))
    return (to(input, F32) - to(zero_points, F32)) * scales;
  return (input - zero_points) * scales;
}

Terms quantise_channels(Composer& c) {
  const Term steps = round(in_float32(c["input"]) * reciprocal(along_axis(c, c["scales"])));
  return {to_bounds(c, steps + along_axis(c, c["zero_points"]))};
}

Terms dequantise_channels(Composer& c) {
  const Term zero_points = is_none(c["zero_points"]) ? Term() : along_axis(c, c["zero_points"]);
  return {to(rescaled(quantised_input(c), zero_points, along_axis(c, c["scales"])),
             dtype_or(c["out_dtype"], F32))};
}

Terms quantise_tokens(Composer& c) {
  return {to_bounds(c, round(c["input"] * reciprocal(c["scales"]) + c["zero_points"]))};
}

Terms dequantise_tokens(Composer& c) {
  return {to(rescaled(c["input"], c["zero_points"], c["scales"]), dtype_or(c["output_dtype"], F32))};
}

/// A matrix's shape with the groups of each row on an axis of their own, and that of their scales.
std::pair<Dims, Dims> grouped(const Dims& shape, int64_t size, const Term& scales) {
  require(shape.size() == 2 && !dims(scales).empty(), "expected a matrix and its scales");
  if (size > shape[1] && dims(scales).back() == 1) size = shape[1];
  require(size > 0 && shape[1] % size == 0, "groups of ", size, " do not divide the shape ", shape);
  const Dims split{shape[0], shape[1] / size, size};
  return {split, scales.type.size() == 1 ? Dims{1, 1, 1} : Dims{split[0], split[1], 1}};
}

Terms quantise_groups(Composer& c) {
  const Term input = c["input"];
  const auto [split, outer] = grouped(dims(input), integer(c["group_size"]), c["scales"]);
  const Term steps = reshape(input, split) * reciprocal(reshape(c["scales"], outer));
  return {reshape(to_bounds(c, round(steps + reshape(c["zero_points"], outer))), dims(input))};
}

Term dequantised_groups(const Term& input, const Term& scales, const Term& zero_points, int64_t size,
                        ElementType type) {
  const auto [split, outer] = grouped(dims(input), size, scales);
  const Term offsets = is_none(zero_points) ? Term() : reshape(zero_points, outer);
  return reshape(to(rescaled(reshape(input, split), offsets, reshape(scales, outer)), type), dims(input));
}

Terms dequantise_groups(Composer& c) {
  return {dequantised_groups(c["input"], c["scales"], c["zero_points"], integer(c["group_size"]),
                             dtype_or(c["output_dtype"], F32))};
}

template <bool is_symmetric>
Terms choose_for_tensor(Composer& c) {
  const auto [least, most] = range_with_zero(reshape(c["input"], {1, -1}), {1}, false);
  const int64_t low = integer(c["quant_min"]);
  const int64_t high = integer(c["quant_max"]);
  const double steps = static_cast<double>(high) - static_cast<double>(low);
  const Term scale = clamp(
      to(is_symmetric ? maximum(-least, most) / (steps / 2) : (most - least) / steps, F32), real(c["eps"]));
  const Term zero_point = is_symmetric ? full_like(scale, dtype_or(c["dtype"], F32) == U8 ? 128 : 0)
                                       : clamp(-round(to(least, F32) / scale) + low, low, high);
  return {to(scale, F64), to(zero_point, I64)};
}

Terms choose_for_tokens(Composer& c) {
  require(dtype_or(c["dtype"], F32) == I8, "it is only defined for int8");
  Term most = call("aten::amax", {call("aten::abs", {c["input"]}), Dims{-1}, true});
  if (element(most) == F16) most = to(most, F32);
  const Term scales = clamp(most, 1e-5) / 127;
  return {scales, full_like(scales, 0)};
}

Terms choose_asymmetric_for_tokens(Composer& c) {
  const auto [least, most] = range_with_zero(c["input"], {-1}, true);
  const Term scale = clamp((most - least) / 255.0, double{std::numeric_limits<float>::epsilon()});
  const Term below = least / scale;
  const Term above = most / scale;
  const Term zero_point = where((below + -128) + (above + 127) > 0, -below + -128, -above + 127);
  return {to(scale, F64), to(round(clamp(zero_point, -128, 127)), I64)};
}

/// With four bits, a byte holds its first value in the high half, and each is 8 too large.
template <int bits>
Terms embed(Composer& c) {
  const Term indices = c["indices"];
  const int64_t count = product(dims(indices));
  const auto rows_of = [&](const Term& table) {
    if (is_none(table)) return table;
    require(!dims(table).empty(), "a table has no rows");
    return call("aten::embedding", {reshape(table, {dims(table)[0], -1}), reshape(indices, {count})});
  };
  Term rows = rows_of(c["weight"]);
  if (bits == 4) {
    const Term pairs = to(reshape(rows, join(dims(rows), {1})), I32);
    const Term high = call("aten::bitwise_right_shift.Tensor_Scalar", {pairs, 4});
    const Term low = call("aten::bitwise_and.Scalar", {pairs, 15});
    const Term halves =
        call("aten::constant_pad_nd", {high, Dims{0, 1}}) + call("aten::constant_pad_nd", {low, Dims{1, 0}});
    rows = reshape(to(halves - 8, I8), {count, 2 * dims(rows)[1]});
  }
  const Term scales = rows_of(c["weight_scales"]);
  const int64_t columns = dims(rows)[1];
  require(dims(scales)[1] > 0, "the table has no scales");
  const Term values = dequantised_groups(rows, scales, rows_of(c["weight_zero_points"]),
                                         columns / dims(scales)[1], dtype_or(c["dtype"], element(scales)));
  return {reshape(values, join(dims(indices), {columns}))};
}

Terms integer_linear(Composer& c) {
  const Term input = c["input"];
  const Term weight = c["weight"];
  Dims shape = dims(input);
  require(!shape.empty() && dims(weight).size() == 2,
          "expected a matrix of weights and an input with features");
  Term sums = call("aten::_int_mm", {reshape(input, {-1, shape.back()}), call("aten::t", {weight})});
  if (const Term zero_point = c["zero_point"]; zero_point.composer || integer(zero_point) != 0)
    sums = sums - call("aten::sum.dim_IntList", {weight, Dims{1}, false, I32}) * item(zero_point);
  const Term scales = c["weight_scale"];
  shape.back() = dims(weight)[0];
  const Term result = reshape(
      to(sums, F32) * item(c["scale"]) * (scales.composer ? reshape(to(scales, F32), {-1}) : scales), shape);
  return {is_none(c["bias"]) ? result : result + c["bias"]};
}

constexpr std::string_view kQuantise = "input scale zero_point quant_min quant_max dtype";
constexpr std::string_view kDequantise = "input scale zero_point quant_min quant_max dtype out_dtype?";
constexpr std::string_view kChoose = "input quant_min quant_max eps dtype";
constexpr std::string_view kEmbed =
    "weight weight_scales weight_zero_points weight_quant_min weight_quant_max indices dtype?";

constexpr Composition kCompositions[] = {
    {"quantized_decomposed::quantize_per_tensor", kQuantise, false, quantise_tensor},
    {"quantized_decomposed::quantize_per_tensor.tensor", kQuantise, false, quantise_tensor},
    {"quantized_decomposed::quantize_per_tensor.tensor2", kQuantise, false, quantise_tensor},
    {"quantized_decomposed::dequantize_per_tensor", kDequantise, false, dequantise_tensor},
    {"quantized_decomposed::dequantize_per_tensor.tensor", kDequantise, false, dequantise_tensor},
    {"quantized_decomposed::dequantize_per_tensor.tensor2", kDequantise, false, dequantise_tensor},
    {"quantized_decomposed::quantize_per_channel", "input scales zero_points axis quant_min quant_max dtype",
     false, quantise_channels},
    {"quantized_decomposed::dequantize_per_channel",
     "input scales zero_points axis quant_min quant_max dtype out_dtype?", false, dequantise_channels},
    {"quantized_decomposed::quantize_per_token", "input scales zero_points quant_min quant_max dtype", false,
     quantise_tokens},
    {"quantized_decomposed::dequantize_per_token",
     "input scales zero_points quant_min quant_max dtype output_dtype", false, dequantise_tokens},
    {"quantized_decomposed::quantize_per_channel_group",
     "input scales zero_points quant_min quant_max dtype group_size", false, quantise_groups},
    {"quantized_decomposed::dequantize_per_channel_group",
     "input scales zero_points quant_min quant_max dtype group_size output_dtype", false, dequantise_groups},
    {"quantized_decomposed::choose_qparams.tensor", kChoose, false, choose_for_tensor<false>},
    {"quantized_decomposed::choose_qparams_symmetric.tensor", kChoose, false, choose_for_tensor<true>},
    {"quantized_decomposed::choose_qparams_per_token", "input dtype", false, choose_for_tokens},
    {"quantized_decomposed::choose_qparams_per_token_asymmetric", "input dtype", false,
     choose_asymmetric_for_tokens},
    {"quantized_decomposed::_choose_qparams_per_token_asymmetric_impl", "input dtype", false,
     choose_asymmetric_for_tokens},
    {"quantized_decomposed::embedding_byte", kEmbed, false, embed<8>},
    {"quantized_decomposed::embedding_byte.dtype", kEmbed, false, embed<8>},
    {"quantized_decomposed::embedding_4bit", kEmbed, false, embed<4>},
    {"quantized_decomposed::embedding_4bit.dtype", kEmbed, false, embed<4>},
    {kIntegerLinear, "input scale zero_point weight weight_scale bias", true, integer_linear},
};

}  // namespace

std::span<const Composition> pt2e_compositions() { return kCompositions; }

}  // namespace ferrule::aten::terms
