// Interpolation and adaptive pooling. Along each axis, an output is a weighted sum of a few inputs.
#include <algorithm>
#include <cmath>

#include "aten/convert/functions.h"
#include "aten/convert/operators/images.h"

namespace ferrule::aten::converters {
namespace {

/// The inputs and weights of each output along one axis, as [outputs, width]. An input of -1 pads a row.
struct Taps {
  int64_t width = 1;
  Dims inputs;
  /// Empty where all are 1.
  std::vector<double> weights;

  Array index(ArrayScope& scope) const {
    return reshape(scope.integers(inputs), {std::ssize(inputs) / width, width});
  }

  /// Weighs an array that has the axes of `index` at `axis`.
  Array weigh(Array x, int64_t axis) const {
    const auto spread = [&](Array table) {
      return broadcast(reshape(table, {x.size(axis), width}), x.dims(), {axis, axis + 1});
    };
    if (!weights.empty()) x = x * spread(x.scope().reals(x.element(), weights));
    return contains(inputs, -1) ? where(spread(x.scope().integers(inputs)) < 0, 0, x) : x;
  }
};

Array resample(Array x, int64_t axis, const Taps& taps) {
  const Array terms = taps.weigh(take(x, axis, taps.index(x.scope())), axis);
  return taps.width == 1 ? squeeze(terms, axis + 1) : sum(terms, {axis + 1});
}

Array resample_backward(Array grad, int64_t axis, int64_t size, const Taps& taps) {
  Dims dims = grad.dims();
  dims[axis] = size;
  Dims wide = grad.dims();
  wide.insert(wide.begin() + axis + 1, taps.width);
  const Array terms = taps.weigh(expand(unsqueeze(grad, axis + 1), wide), axis);
  return put(grad.scope().full(grad.element(), dims, 0), axis, taps.index(grad.scope()), terms, Opcode::Add);
}

Taps adaptive_taps(int64_t input, int64_t output) {
  const auto start = [&](int64_t i) { return i * input / output; };
  const auto length = [&](int64_t i) { return ceil_div((i + 1) * input, output) - start(i); };
  Taps taps;
  for (int64_t i = 0; i < output; ++i) taps.width = std::max(taps.width, length(i));
  for (int64_t i = 0; i < output; ++i) {
    for (int64_t tap = 0; tap < taps.width; ++tap) {
      taps.inputs.push_back(tap < length(i) ? start(i) + tap : -1);
      taps.weights.push_back(1.0 / static_cast<double>(length(i)));
    }
  }
  return taps;
}

Dims adaptive_sizes(const Call& c, int rank) {
  const Array x = c.self();
  const Dims sizes = c["output_size"].integers(rank);
  require((x.rank() == rank + 1 || x.rank() == rank + 2) && x.count() > 0 && std::ranges::min(sizes) > 0,
          "expected images and sizes that are not empty");
  return sizes;
}

template <int rank>
Item adaptive_average(const Call& c) {
  const Dims sizes = adaptive_sizes(c, rank);
  Array x = c.self();
  const int64_t first = x.rank() - rank;
  const auto finish = [&](Array y) { return rank < 3 && first == 2 ? in_format_of_batch(y, c.self()) : y; };
  if (product(sizes) == 1) return finish(mean(x, sequence(first, x.rank()), true));
  for (int64_t axis = x.rank() - 1; axis >= first; --axis) {
    const int64_t size = sizes[axis - first];
    if (x.size(axis) % size == 0) {
      Dims dims = x.dims();
      dims[axis] /= size;
      dims.insert(dims.begin() + axis, size);
      x = mean(reshape(x, dims), {axis + 1});
    } else {
      x = resample(x, axis, adaptive_taps(x.size(axis), size));
    }
  }
  return finish(x);
}

template <int rank>
Item adaptive_average_backward(const Call& c) {
  const Array x = c.tensor("self");
  Array grad = c.self();
  require(grad.count() > 0 && x.count() > 0, "the tensors are empty");
  for (int64_t axis = x.rank() - rank; axis < x.rank(); ++axis)
    grad = resample_backward(grad, axis, x.size(axis), adaptive_taps(x.size(axis), grad.size(axis)));
  return rank == 2 ? in_suggested_format(grad, x) : grad;
}

template <int rank>
Item adaptive_max(const Call& c) {
  const Dims sizes = adaptive_sizes(c, rank);
  Array x = c.self();
  const int64_t first = x.rank() - rank;
  const Dims image = pick(x.dims(), sequence(first, x.rank()));
  Array positions = expand(reshape(c.scope.iota(I64, {product(image)}), image), x.dims());
  for (int64_t axis = x.rank() - 1; axis >= first; --axis) {
    Taps taps = adaptive_taps(x.size(axis), sizes[axis - first]);
    for (size_t i = 0; i < taps.inputs.size(); ++i) {
      if (taps.inputs[i] < 0) taps.inputs[i] = taps.inputs[i - 1];
    }
    const Array candidates = take(x, axis, taps.index(c.scope));
    const Array places = take(positions, axis, taps.index(c.scope));
    x = reduce(Opcode::Maximum, candidates, {axis + 1});
    const Array first_hit =
        reduce(Opcode::Minimum, where(eq(candidates, unsqueeze(x, axis + 1)), places, INT64_MAX), {axis + 1});
    positions = where(is_nan(x), reduce(Opcode::Maximum, where(is_nan(candidates), places, -1), {axis + 1}),
                      first_hit);
  }
  if (first == 1 || rank == 3) return Items{x, positions};
  return Items{in_format_of_batch(x, c.self()), in_format_of_batch(positions, c.self())};
}

enum class Mode : uint8_t { Nearest, NearestExact, Linear, Cubic };

/// The weights of the four inputs around a point that lies `t` past the second.
template <typename T>
std::vector<T> cubic_weights(T t) {
  constexpr double kA = -0.75;
  const auto near = [](T x) { return ((kA + 2) * x - (kA + 3)) * x * x + 1; };
  const auto far = [](T x) { return ((kA * x - 5 * kA) * x + 8 * kA) * x - 4 * kA; };
  return {far(t + 1), near(t), near(1 - t), far(2 - t)};
}

/// One axis of an interpolation.
struct Resizing {
  int64_t input;
  int64_t output;
  /// 0 where only sizes are given.
  double factor;
  bool aligns_corners;

  Resizing(const Call& c, int64_t from, int64_t to, double given_factor)
      : input(from),
        output(to),
        factor(given_factor),
        aligns_corners(!c["align_corners"].is_none() && c["align_corners"].flag()) {
    require(input > 0 && output > 0, "a size is not positive");
  }

  /// `Real` is the type in which PyTorch computes positions, whose rounding decides between neighbours.
  template <typename Real>
  Real step() const {
    if (aligns_corners) return output > 1 ? static_cast<Real>(input - 1) / static_cast<Real>(output - 1) : 0;
    return factor > 0 ? static_cast<Real>(1 / factor) : static_cast<Real>(input) / static_cast<Real>(output);
  }

  /// Where the centre of an output lies among those of the inputs.
  template <typename Real>
  Real source(int64_t i, bool is_fused) const {
    if (aligns_corners) return step<Real>() * static_cast<Real>(i);
    const Real centre = static_cast<Real>(i) + Real{0.5};
    return is_fused ? std::fma(step<Real>(), centre, Real{-0.5}) : step<Real>() * centre - Real{0.5};
  }

  int64_t pixel(double position) const {
    return static_cast<int64_t>(std::clamp<double>(std::floor(static_cast<float>(position)), 0, input - 1));
  }
};

/// PyTorch has two kernels for the nearest modes, which pick different pixels. The general one works for any
/// strides. The other serves small images, dense channels and all gradients.
template <typename Real>
Taps nearest_taps(Mode mode, const Resizing& axis, bool is_general) {
  const bool ignores_factor = !is_general && (axis.output == axis.input || axis.output == 2 * axis.input);
  const double step = is_general ? axis.step<Real>() : axis.step<float>();
  Taps taps;
  for (int64_t i = 0; i < axis.output; ++i) {
    const auto position = static_cast<double>(i);
    if (mode == Mode::Nearest) {
      taps.inputs.push_back(ignores_factor ? i / (axis.output / axis.input) : axis.pixel(position * step));
    } else {
      taps.inputs.push_back(
          axis.pixel(is_general ? axis.source<Real>(i, true) + 0.5 : (position + 0.5) * step));
    }
  }
  return taps;
}

template <typename Real>
Taps weighted_taps(Mode mode, const Resizing& axis, bool is_backward) {
  const bool is_linear = mode == Mode::Linear;
  // Whatever the factor, a linear mode leaves alone an axis that keeps its size.
  const bool copies = is_linear && axis.input == axis.output;
  Taps taps{is_linear ? 2 : 4};
  for (int64_t i = 0; i < axis.output; ++i) {
    const Real position = copies ? static_cast<Real>(i) : axis.source<Real>(i, is_linear || !is_backward);
    const int64_t below = !is_linear && position < 0 ? -1 : copies ? i : axis.pixel(position);
    const double past = std::clamp<Real>(position - static_cast<Real>(below), 0, 1);
    const std::vector<double> weights = is_linear ? std::vector{1 - past, past} : cubic_weights(past);
    for (int64_t tap = 0; tap < taps.width; ++tap)
      taps.inputs.push_back(
          copies ? i : std::clamp<int64_t>(below + tap - (is_linear ? 0 : 1), 0, axis.input - 1));
    taps.weights.insert(taps.weights.end(), weights.begin(), weights.end());
  }
  return taps;
}

/// The scale factor along one of the last `rank` axes, or 0.
double scale_factor(const Call& c, int rank, int i) {
  if (c["scale_factors"].is_list()) return c["scale_factors"].list().at(i).real();
  constexpr std::string_view kNames[] = {"scales_d", "scales_h", "scales_w"};
  return c[rank == 1 ? "scales" : kNames[3 - rank + i]].real_or(0);
}

enum class Pass : uint8_t { General, Special, Backward };

Taps taps_for(const Call& c, Mode mode, const Resizing& axis, Pass pass) {
  const bool is_double = c.type() == F64;
  if (mode == Mode::Nearest || mode == Mode::NearestExact)
    return (is_double ? nearest_taps<double> : nearest_taps<float>)(mode, axis, pass == Pass::General);
  return (is_double ? weighted_taps<double> : weighted_taps<float>)(mode, axis, pass == Pass::Backward);
}

/// The kernel that PyTorch picks for these sizes of the result.
Pass forward_pass(Array x, const Dims& sizes) {
  constexpr int64_t kSmallImage = 128;
  const bool has_dense_channels =
      x.rank() > 3 && x.size(1) > 3 && is_dense_in(x, channels_last_order(x.rank()));
  const bool is_small = x.rank() == 4 && sizes[0] + sizes[1] <= kSmallImage;
  return has_dense_channels || is_small ? Pass::Special : Pass::General;
}

template <Mode mode, int rank>
Item upsample(const Call& c) {
  Array x = c.self();
  require(x.rank() == rank + 2 && x.size(1) > 0, "expected a batch of images");
  require(c["output_size"].is_none() != c["scale_factors"].is_none(),
          "expected either sizes or scale factors");
  Dims sizes;
  for (int i = 0; i < rank; ++i) {
    const double scaled = static_cast<double>(x.size(i + 2)) * scale_factor(c, rank, i);
    require(scaled >= 0 && scaled < 0x1p31, "a scale factor is out of range");
    sizes.push_back(c["output_size"].is_none() ? static_cast<int64_t>(scaled)
                                               : c["output_size"].integers(rank)[i]);
  }
  const Pass pass = forward_pass(x, sizes);
  for (int i = rank - 1; i >= 0; --i)
    x = resample(x, i + 2, taps_for(c, mode, {c, x.size(i + 2), sizes[i], scale_factor(c, rank, i)}, pass));
  return x;
}

template <Mode mode, int rank>
Item upsample_backward(const Call& c) {
  Array grad = c.self();
  const Dims dims = c["input_size"].integers(rank + 2);
  require(grad.dims() == join({dims[0], dims[1]}, c["output_size"].integers(rank)),
          "the gradient has another shape than the result");
  // PyTorch does not look at the factors here, although its forward pass does.
  if (mode == Mode::Cubic && grad.dims() == dims) return reshape(grad, dims);
  for (int i = 0; i < rank; ++i) {
    const Resizing axis(c, dims[i + 2], grad.size(i + 2), scale_factor(c, rank, i));
    grad = resample_backward(grad, i + 2, axis.input, taps_for(c, mode, axis, Pass::Backward));
  }
  return grad;
}

/// Reads an image at positions that a tensor gives.
class GridSampler {
 public:
  explicit GridSampler(const Call& c)
      : image_(c.self()),
        grid_(c.tensor("grid")),
        padding_(c["padding_mode"].integer()),
        aligns_corners_(c["align_corners"].flag()) {
    require(image_.rank() == 4 && grid_.rank() == 4 && grid_.size(0) == image_.size(0) &&
                grid_.size(3) == 2 && image_.count() > 0,
            "expected a batch of images and a grid for each");
    require(padding_ >= kZeros && padding_ <= kReflection, "the padding mode is unknown");
  }

  Array sample(int64_t mode) const {
    constexpr int64_t kBilinear = 0;
    constexpr int64_t kNearest = 1;
    constexpr int64_t kBicubic = 2;
    require(mode >= kBilinear && mode <= kBicubic, "the interpolation mode is unknown");
    Arrays positions[2];
    Arrays weights[2];
    for (int i = 0; i < 2; ++i) {
      const int64_t size = image_.size(3 - i);
      const Array unit = unsqueeze(squeeze(slice(grid_, 3, i, 1), 3), 1) + 1;
      const Array exact = aligns_corners_ ? unit * ((size - 1) / 2.0) : fma(unit, size / 2.0, -0.5);
      const Array at = mode == kBicubic ? exact : folded(exact, size);
      const Array below = floor(at);
      if (mode == kNearest) {
        positions[i] = {apply(Opcode::RoundEven, at)};
        weights[i] = {full_like(at, 1)};
      } else if (mode == kBilinear) {
        positions[i] = {below, below + 1};
        weights[i] = {1 - (at - below), at - below};
      } else {
        for (int tap = -1; tap <= 2; ++tap) positions[i].push_back(folded(below + tap, size));
        weights[i] = cubic_weights(at - below);
      }
    }
    Array result;
    for (size_t row = 0; row < positions[1].size(); ++row) {
      for (size_t column = 0; column < positions[0].size(); ++column) {
        const Array term =
            read(positions[0][column], positions[1][row]) * (weights[0][column] * weights[1][row]);
        result = result ? result + term : term;
      }
    }
    return result;
  }

 private:
  static constexpr int64_t kZeros = 0;
  static constexpr int64_t kReflection = 2;

  /// Brings a coordinate into the image, unless the padding is zeros.
  Array folded(Array at, int64_t size) const {
    if (padding_ == kZeros) return at;
    if (padding_ == kReflection && size > 1) {
      const double edge = aligns_corners_ ? 0 : -0.5;
      const int64_t period = 2 * (aligns_corners_ ? size - 1 : size);
      const Array phase = abs(at - edge) % period;
      at = minimum(phase, period - phase) + edge;
    }
    return where(at > 0, minimum(at, size - 1), 0);
  }

  Array read(Array x, Array y) const {
    const Dims dims{image_.size(0), image_.size(1), grid_.size(1), grid_.size(2)};
    const Array index = flatten(expand(cast(y, I64) * image_.size(3) + cast(x, I64), dims), 2);
    const Array is_inside = (x >= 0) & (x < image_.size(3)) & (y >= 0) & (y < image_.size(2));
    return where(is_inside, reshape(take_along(flatten(image_, 2), 2, index), dims), 0);
  }

  Array image_;
  Array grid_;
  int64_t padding_;
  bool aligns_corners_;
};

constexpr unsigned kTraits = kFloat | kImage;
constexpr std::string_view kNearestVector = "input output_size scale_factors";
constexpr std::string_view kVector = "input output_size align_corners scale_factors";

constexpr Row kRows[] = {
    {"adaptive_avg_pool1d", "self output_size", kFloat, adaptive_average<1>},
    {"adaptive_avg_pool2d _adaptive_avg_pool2d", "self output_size", kFloat, adaptive_average<2>},
    {"adaptive_avg_pool3d _adaptive_avg_pool3d", "self output_size", kFloat, adaptive_average<3>},
    {"_adaptive_avg_pool2d_backward", "grad_output self", kFloat, adaptive_average_backward<2>},
    {"_adaptive_avg_pool3d_backward", "grad_output self", kFloat, adaptive_average_backward<3>},
    {"adaptive_max_pool1d", "self output_size", kFloat, adaptive_max<1>},
    {"adaptive_max_pool2d", "self output_size", kFloat, adaptive_max<2>},
    {"adaptive_max_pool3d", "self output_size", kFloat, adaptive_max<3>},

    {"upsample_nearest1d.vec", kNearestVector, kTraits, upsample<Mode::Nearest, 1>},
    {"upsample_nearest2d.vec", kNearestVector, kTraits, upsample<Mode::Nearest, 2>},
    {"upsample_nearest3d.vec", kNearestVector, kTraits, upsample<Mode::Nearest, 3>},
    {"_upsample_nearest_exact1d.vec", kNearestVector, kTraits, upsample<Mode::NearestExact, 1>},
    {"_upsample_nearest_exact2d.vec", kNearestVector, kTraits, upsample<Mode::NearestExact, 2>},
    {"_upsample_nearest_exact3d.vec", kNearestVector, kTraits, upsample<Mode::NearestExact, 3>},
    {"upsample_linear1d.vec", kVector, kTraits, upsample<Mode::Linear, 1>},
    {"upsample_bilinear2d.vec", kVector, kTraits, upsample<Mode::Linear, 2>},
    {"upsample_trilinear3d.vec", kVector, kTraits, upsample<Mode::Linear, 3>},
    {"upsample_bicubic2d.vec", kVector, kTraits, upsample<Mode::Cubic, 2>},
    {"upsample_nearest1d", "self output_size scales?", kTraits, upsample<Mode::Nearest, 1>},
    {"upsample_nearest2d", "self output_size scales_h? scales_w?", kTraits, upsample<Mode::Nearest, 2>},
    {"upsample_nearest3d", "self output_size scales_d? scales_h? scales_w?", kTraits,
     upsample<Mode::Nearest, 3>},
    {"_upsample_nearest_exact1d", "self output_size scales?", kTraits, upsample<Mode::NearestExact, 1>},
    {"_upsample_nearest_exact2d", "self output_size scales_h? scales_w?", kTraits,
     upsample<Mode::NearestExact, 2>},
    {"_upsample_nearest_exact3d", "self output_size scales_d? scales_h? scales_w?", kTraits,
     upsample<Mode::NearestExact, 3>},
    {"upsample_linear1d", "self output_size align_corners scales?", kTraits, upsample<Mode::Linear, 1>},
    {"upsample_bilinear2d", "self output_size align_corners scales_h? scales_w?", kTraits,
     upsample<Mode::Linear, 2>},
    {"upsample_trilinear3d", "self output_size align_corners scales_d? scales_h? scales_w?", kTraits,
     upsample<Mode::Linear, 3>},
    {"upsample_bicubic2d", "self output_size align_corners scales_h? scales_w?", kTraits,
     upsample<Mode::Cubic, 2>},
    {"upsample_nearest1d_backward", "grad_output output_size input_size scales?", kTraits,
     upsample_backward<Mode::Nearest, 1>},
    {"upsample_nearest2d_backward", "grad_output output_size input_size scales_h? scales_w?", kTraits,
     upsample_backward<Mode::Nearest, 2>},
    {"upsample_nearest3d_backward", "grad_output output_size input_size scales_d? scales_h? scales_w?",
     kFloat, upsample_backward<Mode::Nearest, 3>},
    {"_upsample_nearest_exact1d_backward", "grad_output output_size input_size scales?", kTraits,
     upsample_backward<Mode::NearestExact, 1>},
    {"_upsample_nearest_exact2d_backward", "grad_output output_size input_size scales_h? scales_w?", kTraits,
     upsample_backward<Mode::NearestExact, 2>},
    {"_upsample_nearest_exact3d_backward", "grad_output output_size input_size scales_d? scales_h? scales_w?",
     kFloat, upsample_backward<Mode::NearestExact, 3>},
    {"upsample_trilinear3d_backward",
     "grad_output output_size input_size align_corners scales_d? scales_h? scales_w?", kTraits,
     upsample_backward<Mode::Linear, 3>},
    {"upsample_linear1d_backward", "grad_output output_size input_size align_corners scales?", kTraits,
     upsample_backward<Mode::Linear, 1>},
    {"upsample_bilinear2d_backward", "grad_output output_size input_size align_corners scales_h? scales_w?",
     kTraits, upsample_backward<Mode::Linear, 2>},
    {"upsample_bicubic2d_backward", "grad_output output_size input_size align_corners scales_h? scales_w?",
     kFloat, upsample_backward<Mode::Cubic, 2>},
    {"grid_sampler grid_sampler_2d", "input grid interpolation_mode padding_mode align_corners", kFloat,
     [](const Call& c) -> Item { return GridSampler(c).sample(c["interpolation_mode"].integer()); }},
};

}  // namespace

ConverterRows resampling_rows() { return kRows; }

}  // namespace ferrule::aten::converters
