// Discrete Fourier transforms.
#include <cmath>

#include "aten/convert/functions.h"

namespace ferrule::aten::converters {
namespace {

/// Transforms one axis, whose real signal has this length. As in StableHLO, an inverse divides by the length.
Array transform(Array x, const std::string& kind, int64_t axis, int64_t length) {
  require(length > 0, "the signal is empty");
  const int64_t last = x.rank() - 1;
  x = move_axis(x, axis, last);
  Type type = x.type();
  type.dims[last] = kind == "RFFT" ? length / 2 + 1 : length;
  type.element = kind == "IRFFT" ? part_type(x.element()) : promote(x.element(), C64);
  return move_axis(
      x.scope().append({Opcode::Fft, {}, {}, {{attr::kind, kind}, {attr::lengths, Dims{length}}}}, {x},
                       {type})[0],
      last, axis);
}

Dims transformed_axes(const Call& c) {
  const Dims axes = wrap_axes(c["dim"].integers(), c.self().rank());
  require(!axes.empty() && c.self().count() > 0, "there is nothing to transform");
  return axes;
}

/// Scales the transform of a signal of `count` points.
Array finish(const Call& c, Array x, int64_t count, bool is_inverse) {
  // 0, 1 and 2 divide by 1, the root of the count, and the count.
  const double exponent = (is_inverse ? 1 : 0) - 0.5 * c["normalization"].real();
  return exponent == 0 ? x : x * std::pow(static_cast<double>(count), exponent);
}

Item from_real(const Call& c) {
  require(c.type() == F32 || c.type() == F64, "it is only defined for float32 and float64");
  const Dims axes = transformed_axes(c);
  Array x = c["onesided"].flag() ? c.self() : cast(c.self(), promote(c.type(), C64));
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis)
    x = transform(x, is_complex(x.element()) ? "FFT" : "RFFT", *axis, x.size(*axis));
  return finish(c, x, product(pick(c.self().dims(), axes)), false);
}

Item to_real(const Call& c) {
  require(is_complex(c.type()), "the tensor is not complex");
  const Dims axes = transformed_axes(c);
  const int64_t length = c["last_dim_size"].integer();
  Array x = slice(c.self(), axes.back(), 0, length / 2 + 1);
  for (const int64_t axis : axes)
    x = axis == axes.back() ? transform(x, "IRFFT", axis, length) : transform(x, "IFFT", axis, x.size(axis));
  return finish(c, x, product(pick(x.dims(), axes)), true);
}

Item between_complex(const Call& c) {
  require(is_complex(c.type()), "the tensor is not complex");
  const Dims axes = transformed_axes(c);
  Array x = c.self();
  for (const int64_t axis : axes) x = transform(x, c["forward"].flag() ? "FFT" : "IFFT", axis, x.size(axis));
  return finish(c, x, product(pick(x.dims(), axes)), !c["forward"].flag());
}

/// The functions of `torch.fft` on one axis. A half spectrum is that of a real signal.
template <bool is_inverse, bool is_half>
Item transform_one_axis(const Call& c) {
  const std::string norm = c["norm"].is_none() ? "backward" : c["norm"].text();
  require(norm == "backward" || norm == "ortho" || norm == "forward", "the normalisation is unknown");
  require(part_type(c.type()) == F32 || part_type(c.type()) == F64,
          "it is only defined for float32 and float64");
  const bool takes_real = is_half && !is_inverse;
  require(!takes_real || !is_complex(c.type()), "the tensor is complex");
  Array x = takes_real ? c.self() : cast(c.self(), promote(c.type(), C64));
  const int64_t axis = c.axis();
  const bool gives_real = is_half && is_inverse;
  const int64_t length = c["n"].integer_or(gives_real ? 2 * (x.size(axis) - 1) : x.size(axis));
  require(length > 0 && x.count() > 0, "there is nothing to transform");
  const int64_t taken = gives_real ? length / 2 + 1 : length;
  x = taken <= x.size(axis) ? slice(x, axis, 0, taken) : pad_axis(x, 0, axis, 0, taken - x.size(axis));
  x = transform(x, cat(is_inverse ? "I" : "", is_half ? "RFFT" : "FFT"), axis, length);
  if (norm == "backward") return x;
  return x * std::pow(static_cast<double>(length), (norm == "ortho" ? 0.5 : 1) * (is_inverse ? 1 : -1));
}

/// `torch.stft` pads the signal before it calls this.
Item short_time_transform(const Call& c) {
  require(!c["return_complex"].is_none() && c["return_complex"].flag() && c["align_to_window"].is_none(),
          "it gives real pairs, or aligns to the window");
  const Array x = c.self();
  require((c.type() == F32 || c.type() == F64) && (x.rank() == 1 || x.rank() == 2) && x.count() > 0,
          "expected one or two dimensions of float32 or float64");
  const int64_t length = c["n_fft"].integer();
  const int64_t hop = c["hop_length"].integer_or(length / 4);
  const int64_t width = c["win_length"].integer_or(length);
  require(hop > 0 && width > 0 && width <= length && length <= x.size(-1),
          "the frames do not fit the signal");
  const Array window = c["window"].is_none() ? c.scope.full(c.type(), {width}, 1) : c.tensor("window");
  require(window.type() == Type{c.type(), {width}}, "the window has another type or length");
  const int64_t axis = x.rank();
  const Dims frames{(x.size(-1) - length) / hop + 1, length};
  Array y = take(x, axis - 1, c.scope.iota(I64, frames, 0) * hop + c.scope.iota(I64, frames, 1)) *
            pad_axis(window, 0, 0, (length - width) / 2, (length - width + 1) / 2);
  const bool is_half = c["onesided"].is_none() || c["onesided"].flag();
  y = transform(is_half ? y : cast(y, promote(c.type(), C64)), is_half ? "RFFT" : "FFT", axis, length);
  if (c["normalized"].flag()) y = y * (1 / std::sqrt(static_cast<double>(length)));
  return in_order(move_axis(y, axis, axis - 1), axis == 1 ? Dims{1, 0} : Dims{0, 2, 1});
}

constexpr std::string_view kOneAxis = "self n? dim=-1 norm?";

constexpr Row kRows[] = {
    {"fft_fft", kOneAxis, kHeavy | kComplex, transform_one_axis<false, false>},
    {"fft_ifft", kOneAxis, kHeavy | kComplex, transform_one_axis<true, false>},
    {"fft_rfft", kOneAxis, kHeavy | kComplex, transform_one_axis<false, true>},
    {"fft_irfft", kOneAxis, kHeavy | kComplex, transform_one_axis<true, true>},
    {"stft",
     "self n_fft hop_length? win_length? window? normalized=False onesided? return_complex? align_to_window?",
     kHeavy, short_time_transform},
    {"_fft_r2c", "self dim normalization onesided", kHeavy, from_real},
    {"_fft_c2r", "self dim normalization last_dim_size", kHeavy | kComplex, to_real},
    {"_fft_c2c", "self dim normalization forward", kHeavy | kComplex, between_complex},
};

}  // namespace

ConverterRows fourier_rows() { return kRows; }

}  // namespace ferrule::aten::converters
