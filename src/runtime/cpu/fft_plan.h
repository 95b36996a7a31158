// The discrete Fourier transform of one length, in n log n.
#pragma once

#include <complex>
#include <cstdint>
#include <memory>
#include <vector>

namespace ferrule::runtime::cpu {

/// Several lines of complex numbers, interleaved so that vectors run across them: the parts of element i of
/// line l are `re[i * lines + l]` and `im[i * lines + l]`.
template <typename T>
struct Lines {
  T* re;
  T* im;

  /// A forward transform between two exchanges of the parts is the inverse transform, unscaled.
  Lines exchanged() const { return {im, re}; }
};

/// exp(-2 pi i index / length), for 0 <= index < length.
std::complex<double> unit_root(int64_t index, int64_t length);

/// Stockham's self-sorting algorithm where the length has only small factors, and otherwise Bluestein's,
/// which is a convolution of a length that has. T is float or double.
template <typename T>
class FftPlan {
 public:
  explicit FftPlan(int64_t length);

  /// The elements that each line of `data` and of `spare` needs room for.
  int64_t capacity() const { return padded_ ? padded_->length_ : length_; }
  /// Transforms `data`, overwriting `spare`, and may swap the two.
  void forward(Lines<T>& data, Lines<T>& spare, int64_t lines) const;

  /// Turns `stride` interleaved transforms of `radix * count` elements into `radix * stride` of `count`.
  struct Stage {
    int radix;
    int64_t count;
    void (*run)(const Stage* stage, Lines<T> from, Lines<T> to, int64_t stride);
    /// The powers of the radix's root of unity; then `radix - 1` twiddle factors for each of `count`.
    std::vector<std::complex<T>> factors;
  };

 private:
  void plan_bluestein();

  int64_t length_;
  std::vector<Stage> stages_;
  std::unique_ptr<FftPlan> padded_;
  std::vector<std::complex<T>> chirp_;
  std::vector<std::complex<T>> filter_;
};

}  // namespace ferrule::runtime::cpu
