// Convolutions and their gradients, which are convolutions too, in the forms that back ends recognise.
#include <algorithm>

#include "aten/convert/functions.h"
#include "aten/convert/operators/images.h"

namespace ferrule::aten::converters {
namespace {

Dims spatial(Array x) { return pick(x.dims(), sequence(2, x.rank())); }

/// The settings of a forward convolution from an image to its features. A transposed one runs it backwards.
struct Geometry {
  Dims strides;
  Dims padding;
  Dims dilations;
  int64_t groups = 1;

  Geometry(const Call& c, Array weight) : groups(c["groups"].integer()) {
    const int64_t rank = weight.rank() - 2;
    require(rank >= 1 && rank <= 3 && weight.count() > 0, "expected a kernel of one to three dimensions");
    strides = c["stride"].integers(rank);
    dilations = c["dilation"].integers(rank);
    padding = c["padding"].is_text() ? Dims(rank) : c["padding"].integers(rank);
    require(std::ranges::min(join(strides, dilations)) > 0 && std::ranges::min(padding) >= 0,
            "a stride, dilation or padding is out of range");
    require(groups > 0 && weight.size(0) % groups == 0, "the groups do not divide the weight");
  }

  /// How far a kernel's last tap lies from its first.
  int64_t reach(Array weight, size_t axis) const {
    return product({weight.size(axis + 2) - 1, dilations[axis]});
  }
};

struct Convolution {
  Dims strides;
  Dims low;
  Dims input_dilations;
  Dims kernel_dilations;
  int64_t feature_groups = 1;
  int64_t batch_groups = 1;
  /// Whether the first two axes of the operands and the result all trade roles.
  bool is_swapped = false;

  /// The padding at the end is whatever gives the result these dimensions.
  Array operator()(Array x, Array kernel, const Dims& dims) const {
    require(x.element() == kernel.element(), "the tensors differ in type");
    Dims high;
    for (size_t i = 0; i < strides.size(); ++i) {
      require(dims[i + 2] > 0 && x.size(i + 2) > 0, "the image is too small");
      const int64_t covered =
          product({dims[i + 2] - 1, strides[i]}) + product({kernel.size(i + 2) - 1, kernel_dilations[i]});
      const int64_t needed = covered - product({x.size(i + 2) - 1, input_dilations[i]}) - low[i];
      high.push_back(needed < 0 && -needed < strides[i] ? 0 : needed);
    }
    Dims layout = sequence(0, x.rank());
    if (is_swapped) std::swap(layout[0], layout[1]);
    const ferrule::Attributes attributes{{attr::input_layout, layout},
                                         {attr::kernel_layout, layout},
                                         {attr::output_layout, layout},
                                         {attr::window_strides, strides},
                                         {attr::low, low},
                                         {attr::high, high},
                                         {attr::lhs_dilation, input_dilations},
                                         {attr::rhs_dilation, kernel_dilations},
                                         {attr::feature_group_count, feature_groups},
                                         {attr::batch_group_count, batch_groups}};
    return x.scope().append({Opcode::Convolution, {}, {}, attributes}, {x, kernel}, {{x.element(), dims}})[0];
  }
};

Array to_features(Array image, Array weight, const Geometry& g, const Dims& sizes) {
  require(image.size(1) == weight.size(1) * g.groups,
          "the input has another number of channels than the weight");
  const Convolution convolve{g.strides, g.padding, Dims(sizes.size(), 1), g.dilations, g.groups};
  return convolve(image, weight, join({image.size(0), weight.size(0)}, sizes));
}

Array to_image(Array features, Array weight, const Geometry& g, const Dims& sizes) {
  require(features.size(1) == weight.size(0), "the input has another number of channels than the weight");
  const int64_t outputs = weight.size(0) / g.groups;
  const int64_t channels = weight.size(1) * g.groups;
  const Array grouped = reshape(weight, join({g.groups, outputs, weight.size(1)}, spatial(weight)));
  const Array swapped = g.groups == 1
                            ? move_axis(weight, 0, 1)
                            : reshape(move_axis(grouped, 1, 2), join({channels, outputs}, spatial(weight)));
  Convolution convolve{Dims(sizes.size(), 1), {}, g.strides, g.dilations, g.groups};
  for (size_t i = 0; i < sizes.size(); ++i) convolve.low.push_back(g.reach(weight, i) - g.padding[i]);
  return convolve(features, reverse(swapped, sequence(2, weight.rank())),
                  join({features.size(0), channels}, sizes));
}

Array to_weight(Array image, Array features, const Geometry& g, const Dims& dims) {
  const Convolution convolve{g.dilations, g.padding, Dims(g.strides.size(), 1), g.strides, 1, g.groups, true};
  return convolve(image, features, dims);
}

/// Whether PyTorch gives a convolution of volumes to oneDNN. Its other kernels have no channels last.
bool uses_onednn(const Call& c, Array input, Array weight) {
  constexpr int64_t kLargeInput = 20480;
  if (!c["output_padding"].is_none() &&
      !std::ranges::equal(c["output_padding"].integers(3), c["stride"].integers(3), std::less()))
    return false;
  if (c.type() != F32) return c.type() == BF16;
  return c["groups"].integer() > 1 || std::min(weight.size(-1), weight.size(-2)) > 3 || input.size(0) > 1 ||
         input.count() > kLargeInput * input.size(-1);
}

Array in_format_of(const Call& c, Array result, Array input, Array weight) {
  if (input.rank() == 5 && !uses_onednn(c, input, weight)) return result;
  return in_format_of_batch(result, suggests_channels_last(input) ? input : weight);
}

Array forward(const Call& c, Array x, bool is_transposed) {
  const Array weight = c.tensor("weight");
  require(x.rank() == weight.rank(), "the input has another number of dimensions than the weight");
  Geometry g(c, weight);
  Dims sizes = spatial(x);
  const bool is_same = c["padding"].is_text() && c["padding"].text() == "same";
  require(!c["padding"].is_text() || is_same || c["padding"].text() == "valid", "the padding is unknown");
  if (!is_transposed && !is_same) {
    sizes = ir::window_counts(sizes, {spatial(weight), g.strides, g.dilations, g.padding, g.padding});
    require(!contains(sizes, 0), "the kernel is larger than the padded input");
  }
  for (size_t i = 0; i < sizes.size(); ++i) {
    const int64_t reach = g.reach(weight, i);
    if (is_transposed) {
      const int64_t extra = c["output_padding"].integers(std::ssize(sizes))[i];
      require(extra >= 0 && extra < std::max(g.strides[i], g.dilations[i]),
              "the output padding is out of range");
      sizes[i] = ir::padded_size(sizes[i], g.strides[i], -g.padding[i], reach + extra - g.padding[i]);
    } else if (is_same) {
      require(g.strides[i] == 1, "padding 'same' takes no stride");
      g.padding[i] = reach / 2;
    }
  }
  Array result = is_transposed ? to_image(x, weight, g, sizes) : to_features(x, weight, g, sizes);
  if (const Array bias = c["bias"].optional_tensor()) {
    require(bias.dims() == Dims{result.size(1)}, "expected one bias for each channel");
    result = result + broadcast(bias, result.dims(), {1});
  }
  return in_format_of(c, result, x, weight);
}

Item general(const Call& c) { return forward(c, c.self(), c["transposed"].flag()); }

/// These also take an image without a batch.
template <int rank, bool is_transposed>
Item of_rank(const Call& c) {
  const Array x = c.self();
  require(c.tensor("weight").rank() == rank + 2, "the weight has another number of dimensions");
  if (x.rank() != rank + 1) return forward(c, x, is_transposed);
  const Array result = forward(
      c, unsqueeze(x, 0).with_strides(join({x.size(0) * x.strides()[0]}, x.strides())), is_transposed);
  return squeeze(result, 0).with_strides(pick(result.strides(), sequence(1, result.rank())));
}

Item backward(const Call& c) {
  const Array grad = c.self();
  const Array x = c.tensor("input");
  const Array weight = c.tensor("weight");
  const Geometry g(c, weight);
  const bool is_transposed = c["transposed"].flag();
  const Dims wanted = c["output_mask"].integers(3);
  require(x.rank() == weight.rank() && grad.rank() == x.rank(),
          "the tensors differ in their number of dimensions");
  Arrays results(3);
  if (wanted[0])
    results[0] =
        in_format_of(c, (is_transposed ? to_features : to_image)(grad, weight, g, spatial(x)), x, weight);
  if (wanted[1])
    results[1] = in_format_of(
        c, to_weight(is_transposed ? grad : x, is_transposed ? x : grad, g, weight.dims()), x, weight);
  if (wanted[2]) results[2] = sum(grad, other_axes(grad.rank(), {1}));
  return results;
}

constexpr unsigned kTraits = kHeavy | kFloat;
constexpr std::string_view kPlain = "input weight bias? stride=1 padding=0 dilation=1 groups=1";
constexpr std::string_view kNamedPadding = "input weight bias? stride=1 padding=valid dilation=1 groups=1";
constexpr std::string_view kTransposed =
    "input weight bias? stride=1 padding=0 output_padding=0 groups=1 dilation=1";

constexpr Row kRows[] = {
    {"convolution", "input weight bias stride padding dilation transposed output_padding groups", kTraits,
     general},
    {"_convolution",
     "input weight bias stride padding dilation transposed output_padding groups benchmark deterministic "
     "cudnn_enabled allow_tf32",
     kTraits, general},
    {"_convolution_mode", "input weight bias stride padding dilation groups", kTraits,
     [](const Call& c) -> Item { return forward(c, c.self(), false); }},
    {"conv1d", kPlain, kTraits, of_rank<1, false>},
    {"conv2d", kPlain, kTraits, of_rank<2, false>},
    {"conv3d", kPlain, kTraits, of_rank<3, false>},
    {"conv1d.padding", kNamedPadding, kTraits, of_rank<1, false>},
    {"conv2d.padding", kNamedPadding, kTraits, of_rank<2, false>},
    {"conv3d.padding", kNamedPadding, kTraits, of_rank<3, false>},
    {"conv_transpose1d", kTransposed, kTraits, of_rank<1, true>},
    {"conv_transpose2d.input", kTransposed, kTraits, of_rank<2, true>},
    {"conv_transpose3d.input", kTransposed, kTraits, of_rank<3, true>},
    {"convolution_backward",
     "grad_output input weight bias_sizes stride padding dilation transposed output_padding groups "
     "output_mask",
     kTraits, backward},
};

}  // namespace

ConverterRows convolution_rows() { return kRows; }

}  // namespace ferrule::aten::converters
