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
struct SignalLines {
  T* re;
  T* im;

  /// A forward transform between two exchanges of the parts is the inverse transform, unscaled.
  SignalLines exchanged() const { return {im, re}; }
};

/// Calls `visit(i * lines + l, i)` for each element i of each line l, in vectors.
template <typename Visit>
[[gnu::always_inline]] inline void for_each_element(int64_t length, int64_t lines, Visit visit) {
  if (lines == 1) {
#pragma omp simd
    for (int64_t i = 0; i < length; ++i) visit(i, i);
    return;
  }
  for (int64_t i = 0; i < length; ++i) {
#pragma omp simd
    for (int64_t l = 0; l < lines; ++l) visit(i * lines + l, i);
  }
}

template <typename T>
struct ComplexTable {
  std::vector<T> re;
  std::vector<T> im;

  void add(std::complex<double> number) {
    re.push_back(static_cast<T>(number.real()));
    im.push_back(static_cast<T>(number.imag()));
  }
};

/// exp(-2 pi i index / length), for 0 <= index < length.
std::complex<double> unit_root(int64_t index, int64_t length);

/// The least product of twos, threes and fives that is at least `least`.
int64_t smooth_length(int64_t least);

/// Stockham's self-sorting algorithm where the length has only small factors, and otherwise Bluestein's,
/// which is a convolution of a length that has. T is float or double.
template <typename T>
class FftPlan {
 public:
  /// `prefers_one_line` asks for vectors that run along a line.
  FftPlan(int64_t length, bool prefers_one_line);

  /// Whether they do, in which case `forward` takes one line at a time.
  bool takes_one_line() const { return padded_ ? padded_->takes_one_line() : across_ != nullptr; }

  /// The elements that each line of `data` and of `spare` needs room for.
  int64_t capacity() const { return padded_ ? padded_->length_ : length_; }
  /// Transforms `data`, overwriting `spare`, and may swap the two.
  void forward(SignalLines<T>& data, SignalLines<T>& spare, int64_t lines) const;

  /// Turns `stride` interleaved transforms of `radix * count` elements into `radix * stride` of `count`.
  struct Stage {
    int radix;
    int64_t count;
    void (*run)(const Stage* stage, SignalLines<T> from, SignalLines<T> to, int64_t stride);
    /// The powers of the radix's root of unity; then `radix - 1` twiddle factors for each of `count`.
    std::vector<std::complex<T>> factors;
  };

 private:
  using Factors = ComplexTable<T>;

  void plan_bluestein(bool prefers_one_line);
  void plan_one_line(int64_t width);
  void forward_one_line(SignalLines<T>& data, SignalLines<T>& spare) const;

  int64_t length_;
  std::vector<Stage> stages_;
  /// For Bluestein's algorithm.
  std::unique_ptr<FftPlan> padded_;
  Factors chirp_;
  Factors filter_;
  /// One line is taken as a matrix: its columns are transformed, then twiddled, and then its rows.
  std::unique_ptr<FftPlan> down_;
  Factors twiddles_;
  std::unique_ptr<FftPlan> across_;
};

}  // namespace ferrule::runtime::cpu
