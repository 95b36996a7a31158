// torchao's affine quantisation, in which each block of a tensor has a scale and a zero point.
#include <cmath>
#include <limits>

#include "aten/compositions/terms.h"

namespace ferrule::aten::terms {
namespace {

/// A tensor's shape with an axis for the blocks and one for their elements, wherever it needs both.
struct Blocks {
  Dims split;
  /// The axes within a block.
  Dims inner;
  /// `split`, with one element along those.
  Dims outer;
  /// The number of blocks along each of the tensor's axes.
  Dims counts;

  Blocks(const Dims& shape, const Dims& block) {
    require(block.size() == shape.size(), "the block ", block, " does not fit the shape ", shape);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const int64_t size = block[axis];
      require(size > 0 ? shape[axis] % size == 0 : size == shape[axis], "the block ", block,
              " does not divide the shape ", shape);
      counts.push_back(size > 0 ? shape[axis] / size : 1);
      if (size == 1 || size != shape[axis]) {
        split.push_back(counts.back());
        outer.push_back(counts.back());
      }
      if (size == 1) continue;
      inner.push_back(std::ssize(split));
      split.push_back(size);
      outer.push_back(1);
    }
  }
};

/// The bounds that the call gives, or else those of the type.
std::pair<Term, Term> bounds(Composer& c, ElementType type) {
  require(is_integer(type) && bit_width(type) <= 32, "values cannot be quantised to ", type);
  const int64_t count = int64_t{1} << bit_width(type);
  const int64_t least = is_signed(type) ? -count / 2 : 0;
  const Term low = is_none(c["quant_min"]) ? least : c["quant_min"];
  const Term high = is_none(c["quant_max"]) ? least + count - 1 : c["quant_max"];
  require(real(low) >= static_cast<double>(least) && real(high) < static_cast<double>(least + count),
          "the bounds do not fit ", type);
  return {low, high};
}

Terms quantise(Composer& c) {
  const Term input = c["input"];
  const ElementType type = dtype_or(c["output_dtype"], F32);
  const auto [low, high] = bounds(c, type);
  const Blocks blocks(dims(input), integers(c["block_size"]));
  const Term steps = round(reshape(input, blocks.split) * reciprocal(reshape(c["scale"], blocks.outer)));
  return {reshape(saturate(steps + reshape(c["zero_point"], blocks.outer), low, high, type), dims(input))};
}

Terms dequantise(Composer& c) {
  const Term input = c["input"];
  const Term zero_point = c["zero_point"];
  const Term scale = c["scale"];
  const ElementType type = dtype_or(c["output_dtype"], F32);
  require(is_float(type), "values cannot be dequantised to ", type);
  const Blocks blocks(dims(input), integers(c["block_size"]));
  // Differences of bytes are exact in every float type, so only the product is rounded.
  const bool is_exact = is_byte(input) &&
                        (is_none(zero_point) || zero_point.type.element == element(input)) &&
                        (element(scale) == type || element(scale) == F32);
  const ElementType working = is_exact && type != F64 ? F32 : type;
  Term values = reshape(to(input, working), blocks.split);
  if (!is_none(zero_point)) values = values - to(reshape(zero_point, blocks.outer), working);
  return {reshape(to(values * reshape(scale, blocks.outer), type), dims(input))};
}

Terms choose_parameters(Composer& c) {
  const Term input = c["input"];
  const std::string mapping = text(c["mapping_type"]);
  const auto [low, high] = bounds(c, dtype_or(c["target_dtype"], F32));
  const Blocks blocks(dims(input), integers(c["block_size"]));
  const bool keeps_axes = c["keepdim"].literal == Literal{true};
  const double smallest = element(input) == F16   ? 0x1p-14
                          : element(input) == F64 ? std::numeric_limits<double>::min()
                                                  : std::numeric_limits<float>::min();
  const double eps = is_none(c["eps"]) ? smallest : real(c["eps"]);
  const auto [least, most] = range_with_zero(reshape(input, blocks.split), blocks.inner, keeps_axes);
  const double steps = real(high) - real(low);

  Term scale;
  Term zero_point;
  if (mapping == "ASYMMETRIC") {
    scale = clamp((most - least) / steps, eps);
    zero_point = to(clamp(-round(least / scale) + low, low, high), dtype_or(c["zero_point_dtype"], I32));
  } else {
    if (mapping == "SYMMETRIC") {
      scale = maximum(-least, most) / (steps / 2);
    } else {
      require(mapping == "SYMMETRIC_NO_CLIPPING_ERR", "the mapping ", mapping, " is unknown");
      const Term below = least / real(low);
      const Term above = most / real(high);
      scale = where(below > above, below, above);
    }
    zero_point = to(full_like(scale, std::trunc((real(high) + real(low) + 1) / 2)),
                    dtype_or(c["zero_point_dtype"], element(scale)));
    scale = clamp(scale, eps);
  }
  scale = to(scale, dtype_or(c["scale_dtype"], element(input)));
  if (!keeps_axes) return {scale, zero_point};
  return {reshape(scale, blocks.counts), reshape(zero_point, blocks.counts)};
}

constexpr Composition kCompositions[] = {
    {"torchao::quantize_affine", "input block_size scale zero_point output_dtype quant_min? quant_max?",
     false, quantise},
    {kDequantiseAffine, "input block_size scale zero_point input_dtype quant_min? quant_max? output_dtype?",
     false, dequantise},
    {"torchao::choose_qparams_affine",
     "input mapping_type block_size target_dtype quant_min? quant_max? eps? scale_dtype? zero_point_dtype? "
     "keepdim?",
     false, choose_parameters},
};

}  // namespace

std::span<const Composition> torchao_compositions() { return kCompositions; }

}  // namespace ferrule::aten::terms
