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
      x.scope().append({Opcode::Fft, {}, {}, {{"kind", kind}, {"lengths", Dims{length}}}}, {x}, {type})[0],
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

constexpr Row kRows[] = {
    {"_fft_r2c", "self dim normalization onesided", kHeavy, from_real},
    {"_fft_c2r", "self dim normalization last_dim_size", kHeavy | kComplex, to_real},
    {"_fft_c2c", "self dim normalization forward", kHeavy | kComplex, between_complex},
};

}  // namespace

Rows fourier_rows() { return kRows; }

}  // namespace ferrule::aten::converters
