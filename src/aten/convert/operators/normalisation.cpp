// Batch, layer, group, instance and RMS normalisation, with their gradients.
#include <cmath>

#include "aten/convert/functions.h"

namespace ferrule::aten::converters {
namespace {

/// A narrow input may have parameters of its own type, or all of float32. Statistics have their type.
ElementType parameter_type(const Call& c) {
  const ElementType type = c["input"].element();
  require(is_float(type), "it is only defined for floats");
  std::optional<ElementType> found;
  for (const char* name : {"weight", "bias", "running_mean", "running_var"}) {
    if (c[name].is_none()) continue;
    const ElementType element = c[name].element();
    require(element == found.value_or(element) && (element == type || element == compute_type(type)),
            "the parameters have another type than the input");
    found = element;
  }
  return found.value_or(type);
}

Array argument(const Call& c, std::string_view name) { return widen(c[name].optional_tensor()); }

/// A parameter with one value for each channel, shaped to broadcast against the input.
Array channel_argument(const Call& c, std::string_view name) {
  const Array x = c.tensor("input");
  const Array values = argument(c, name);
  return values ? reshape(values, join({1, x.size(1)}, Dims(x.rank() - 2, 1))) : values;
}

Array affine(Array x, Array weight, Array bias) {
  if (weight) x = x * weight;
  return bias ? x + bias : x;
}

/// Statistics keep the reduced axes.
struct Standardised {
  Array centre;
  Array variance;
  Array scale;
  Array values;

  Standardised(Array x, const Dims& axes, double eps) : centre(centre_of(x, axes)) {
    const Array centred = x - centre;
    variance = mean(square(centred), axes, true);
    scale = rsqrt(variance + eps);
    values = centred * scale;
  }
};

/// The gradient of the input, from that of the standardised values.
Array standardise_backward(Array grad, Array values, Array scale, const Dims& axes) {
  return (grad - centre_of(grad, axes) - values * mean(grad * values, axes, true)) * scale;
}

Dims trailing_axes(Array x, const Dims& shape) {
  const Dims axes = sequence(x.rank() - std::ssize(shape), x.rank());
  if (shape.empty() || std::ssize(shape) > x.rank() || pick(x.dims(), axes) != shape)
    decline(x.type(), " does not end in ", shape);
  return axes;
}

Array shaped(Array parameter, const Dims& shape) {
  if (parameter && parameter.dims() != shape)
    decline("expected a parameter of shape ", shape, ", found ", parameter.type());
  return parameter;
}

Item native_layer_norm(const Call& c) {
  const ElementType statistics = parameter_type(c);
  const Dims shape = c["normalized_shape"].integers();
  const Array x = argument(c, "input");
  require(product(shape) > 0, "there is nothing to normalise");
  const Standardised s(x, trailing_axes(x, shape), c["eps"].real());
  const Array result =
      affine(s.values, shaped(argument(c, "weight"), shape), shaped(argument(c, "bias"), shape));
  return Items{cast(result, c.type()), cast(s.centre, statistics), cast(s.scale, statistics)};
}

/// The wanted ones among the gradients of the input, the weight and the bias. `shared` are the axes along
/// which the parameters, of this shape, are broadcast.
Item gradients(const Call& c, Array of_input, Array grad, Array values, const Dims& shared,
               const Dims& shape) {
  const Dims wanted = c["output_mask"].integers(3);
  const ElementType type = parameter_type(c);
  Arrays results(3);
  if (wanted[0]) results[0] = cast(of_input, c["input"].element()).with_strides(of_input.strides());
  if (wanted[1]) results[1] = cast(reshape(sum(grad * values, shared), shape), type);
  if (wanted[2]) results[2] = cast(reshape(sum(grad, shared), shape), type);
  return results;
}

Item layer_norm_backward(const Call& c) {
  const Dims shape = c["normalized_shape"].integers();
  const Array x = argument(c, "input");
  const Array grad = widen(c.self());
  const Dims axes = trailing_axes(x, shape);
  const Dims kept = join(pick(x.dims(), other_axes(x.rank(), axes)), Dims(axes.size(), 1));
  const Array scale = reshape(argument(c, "rstd"), kept);
  const Array values = (x - reshape(argument(c, "mean"), kept)) * scale;
  const Array of_input = standardise_backward(affine(grad, argument(c, "weight"), {}), values, scale, axes);
  return gradients(c, of_input, grad, values, other_axes(x.rank(), axes), shape);
}

Item rms_norm(const Call& c) {
  const Dims shape = c["normalized_shape"].integers();
  const Array x = c.self();
  const double eps = c["eps"].real_or(c.type() == F64 ? 0x1p-52 : 0x1p-23);
  const Array scale = rsqrt(mean(square(x), trailing_axes(x, shape), true) + eps);
  return affine(x * scale, shaped(c["weight"].optional_tensor(), shape), {});
}

/// The input as [batch, groups, channels of a group, positions].
Array grouped(Array x, int64_t groups) {
  require(x.rank() >= 2 && x.count() > 0 && groups > 0 && x.size(1) % groups == 0,
          "the groups do not divide the channels, or the input is empty");
  return reshape(x, {x.size(0), groups, x.size(1) / groups, x.count() / x.size(0) / x.size(1)});
}

Item group_norm(const Call& c, int64_t groups) {
  const ElementType statistics = parameter_type(c);
  const Array x = argument(c, "input");
  const Standardised s(grouped(x, groups), {2, 3}, c["eps"].real());
  for (const char* name : {"weight", "bias"}) shaped(argument(c, name), {x.size(1)});
  const Array result =
      affine(reshape(s.values, x.dims()), channel_argument(c, "weight"), channel_argument(c, "bias"));
  const auto statistic = [&](Array y) { return cast(reshape(y, {x.size(0), groups}), statistics); };
  return Items{in_suggested_format(cast(result, c.type()), x), statistic(s.centre), statistic(s.scale)};
}

Item group_norm_backward(const Call& c) {
  const int64_t groups = c["group"].integer();
  const Array x = argument(c, "input");
  const Array grad = widen(c.self());
  const Dims kept{x.size(0), groups, 1, 1};
  const Array scale = reshape(argument(c, "rstd"), kept);
  const Array values = (grouped(x, groups) - reshape(argument(c, "mean"), kept)) * scale;
  const Array of_input = standardise_backward(
      grouped(affine(grad, channel_argument(c, "weight"), {}), groups), values, scale, {2, 3});
  return gradients(c, in_suggested_format(reshape(of_input, x.dims()), x), grouped(grad, groups), values,
                   {0, 3}, {x.size(1)});
}

constexpr const char* kUpdates = "it updates running statistics in place";

/// The result, the batch's mean and reciprocal deviation, and the new running mean and variance.
Items batch_norm(const Call& c, bool is_training) {
  const ElementType statistics = parameter_type(c);
  const Array x = argument(c, "input");
  require(x.rank() >= 2 && x.count() > 0, "expected a batch with channels that is not empty");
  const Array weight = channel_argument(c, "weight");
  const Array bias = channel_argument(c, "bias");
  const Array running_mean = channel_argument(c, "running_mean");
  const Array running_variance = channel_argument(c, "running_var");
  const double eps = c["eps"].real();
  const auto finish = [&](Array y) { return in_suggested_format(cast(y, c.type()), x); };
  const auto statistic = [&](Array y) { return cast(flatten(y), statistics); };
  if (!is_training) {
    const Array scale = affine(rsqrt(running_variance + eps), weight, {});
    const Array nothing = c.scope.full(statistics, {0}, 0);
    return {finish(x * scale + affine(-running_mean, scale, bias)), nothing, nothing, c["running_mean"],
            c["running_var"]};
  }
  const Standardised s(x, other_axes(x.rank(), {1}), eps);
  Items results{finish(affine(s.values, weight, bias)), statistic(s.centre), statistic(s.scale)};
  if (!running_mean) return results;
  const Array momentum = c["momentum"].array(c.scope, x.element());
  const double count = static_cast<double>(x.count()) / static_cast<double>(x.size(1));
  results.emplace_back(statistic(momentum * s.centre + (1 - momentum) * running_mean));
  results.emplace_back(
      statistic(momentum * (s.variance * (count / (count - 1))) + (1 - momentum) * running_variance));
  return results;
}

Item native_batch_norm(const Call& c) {
  const bool is_training = !c["training"].is_none() && c["training"].flag();
  require(!is_training || (c["running_mean"].is_none() && c["running_var"].is_none()), kUpdates);
  Items results = batch_norm(c, is_training);
  results.resize(3);
  return results;
}

Item batch_norm_backward(const Call& c) {
  const Array x = argument(c, "input");
  const Array grad = widen(c.self());
  const Dims axes = other_axes(x.rank(), {1});
  const bool is_training = c["train"].flag();
  const Array scale = is_training ? channel_argument(c, "save_invstd")
                                  : rsqrt(channel_argument(c, "running_var") + c["eps"].real());
  const Array values = (x - channel_argument(c, is_training ? "save_mean" : "running_mean")) * scale;
  const Array weighted = affine(scale, channel_argument(c, "weight"), {});
  const Array of_input = is_training ? standardise_backward(grad, values, weighted, axes) : grad * weighted;
  return gradients(c, in_suggested_format(of_input, x), grad, values, axes, {x.size(1)});
}

Item weight_norm(const Call& c) {
  const Array direction = c.self();
  const Dims axes =
      c["dim"].is(-1) ? sequence(0, direction.rank()) : other_axes(direction.rank(), {c.axis()});
  return direction * expand(c.tensor("g") / norm(direction, 2, axes, true), direction.dims());
}

Item instance_norm(const Call& c) {
  if (!c["use_input_stats"].flag()) {
    const Array result = batch_norm(c, false)[0].tensor();
    return reshape(result, result.dims());
  }
  require(c["running_mean"].is_none() && c["running_var"].is_none(), kUpdates);
  const Array result = group_norm(c, c.self().size(1)).list()[0].tensor();
  return reshape(result, result.dims());
}

constexpr std::string_view kBatch = "input weight bias running_mean running_var training momentum eps";

constexpr Row kRows[] = {
    {"layer_norm", "input normalized_shape weight? bias? eps=1e-5 cudnn_enable=True", 0,
     [](const Call& c) -> Item { return native_layer_norm(c).list()[0]; }},
    {"native_layer_norm", "input normalized_shape weight bias eps", 0, native_layer_norm},
    {"native_layer_norm_backward", "grad_out input normalized_shape mean rstd weight bias output_mask", 0,
     layer_norm_backward},
    {"rms_norm", "input normalized_shape weight? eps?", kFloat, rms_norm},
    {"group_norm", "input num_groups weight? bias? eps=1e-5 cudnn_enabled=True", 0,
     [](const Call& c) -> Item { return group_norm(c, c["num_groups"].integer()).list()[0]; }},
    {"native_group_norm", "input weight bias N C HxW group eps", 0,
     [](const Call& c) {
       require(is_dense_in(c.self(), order_of(in_suggested_format(c.self(), c.self()))),
               "the input is not contiguous");
       return group_norm(c, c["group"].integer());
     }},
    {"native_group_norm_backward", "grad_out input mean rstd weight N C HxW group output_mask", 0,
     group_norm_backward},
    {"batch_norm", "input weight bias running_mean running_var training momentum eps cudnn_enabled", 0,
     [](const Call& c) -> Item { return native_batch_norm(c).list()[0]; }},
    {"native_batch_norm _native_batch_norm_legit", kBatch, 0, native_batch_norm},
    {"_native_batch_norm_legit.no_stats", "input weight bias training momentum eps", 0, native_batch_norm},
    {"_native_batch_norm_legit_no_training", "input weight bias running_mean running_var momentum eps", 0,
     native_batch_norm},
    {"_native_batch_norm_legit_functional", kBatch, 0,
     [](const Call& c) -> Item { return batch_norm(c, c["training"].flag()); }},
    {"native_batch_norm_backward",
     "grad_out input weight running_mean running_var save_mean save_invstd train eps output_mask", 0,
     batch_norm_backward},
    {"_weight_norm", "v g dim=0", kFloat, weight_norm},
    {"instance_norm", "input weight bias running_mean running_var use_input_stats momentum eps cudnn_enabled",
     0, instance_norm},
};

}  // namespace

Array layer_norm(Array x, const Dims& shape, Array weight, Array bias, double eps) {
  return affine(Standardised(x, trailing_axes(x, shape), eps).values, shaped(weight, shape),
                shaped(bias, shape));
}

ConverterRows normalisation_rows() { return kRows; }

}  // namespace ferrule::aten::converters
