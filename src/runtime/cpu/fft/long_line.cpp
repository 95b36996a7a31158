// A line that does not fit the cache is taken as a matrix, whose columns and then rows do, and which threads
// share.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "runtime/cpu/calls.h"
#include "runtime/cpu/fft/axis.h"
#include "runtime/cpu/fft/plan.h"
#include "runtime/cpu/scratch.h"
#include "runtime/cpu/vectors.h"
#include "runtime/thread_pool.h"

namespace ferrule::runtime::cpu {
namespace {

/// The most by which the sides of the matrix may differ.
constexpr int64_t kMostSkew = 128;

/// Like std::complex, but its products make no allowance for infinities, and so vectorise.
template <typename T>
struct Number {
  T re;
  T im;

  [[gnu::always_inline]] static Number at(const T* numbers, int64_t i) {
    return {numbers[2 * i], numbers[2 * i + 1]};
  }
  [[gnu::always_inline]] static Number at(const ComplexTable<T>& table, int64_t i) {
    return {table.re[i], table.im[i]};
  }
  [[gnu::always_inline]] Number conjugate() const { return {re, -im}; }
  [[gnu::always_inline]] Number operator*(Number b) const {
    return {re * b.re - im * b.im, re * b.im + im * b.re};
  }
};

/// Sets the complex numbers from `begin` up to `end` to `value(i)`.
template <typename T, typename Value>
void generate(T* numbers, int64_t begin, int64_t end, const Value& value) {
  // Pieces are fixed, since the vectors' arithmetic may round otherwise than that of the elements after them.
  constexpr int64_t kPiece = 4096;
  parallel_for(ceil_div(end - begin, kPiece), 1, [&](int64_t first, int64_t last) {
    with_vectors([=](auto) FERRULE_INLINED {
      const int64_t stop = std::min(end, begin + last * kPiece);
#pragma omp simd
      for (int64_t i = begin + first * kPiece; i < stop; ++i) {
        const Number<T> number = value(i);
        numbers[2 * i] = number.re, numbers[2 * i + 1] = number.im;
      }
    });
  });
}

template <typename T>
FftPassPointer<T> make_complex(Transform transform, int64_t length);

template <typename T>
class TwoSteps final : public FftPass<T> {
 public:
  TwoSteps(Transform transform, int64_t height, int64_t width)
      : first_(make_turning_pass<T>(transform, height, width)),
        second_(make_axis_pass<T>(transform, 1, width, height)) {}

  void run(const T* from, T* to) const override {
    first_->run(from, to);
    second_->run(to, to);
  }

 private:
  FftPassPointer<T> first_;
  FftPassPointer<T> second_;
};

/// Bluestein's algorithm, as in FftPlan, for a length that has a huge prime factor.
template <typename T>
class Convolution final : public FftPass<T> {
 public:
  Convolution(Transform transform, int64_t length)
      : length_(length),
        padded_(smooth_length(2 * length - 1)),
        forward_(make_complex<T>(Transform::Forward, padded_)),
        inverse_(make_complex<T>(Transform::Inverse, padded_)),
        filter_(2 * padded_) {
    const bool inverts = transform == Transform::Inverse;
    std::vector<T> taps(2 * padded_);
    for (int64_t i = 0, square = 0; i < length; square = (square + 2 * i + 1) % (2 * length), ++i) {
      const std::complex<double> root = unit_root(square, 2 * length);
      chirp_.add(inverts ? std::conj(root) : root);
      const std::complex<double> tap = inverts ? root / static_cast<double>(length) : std::conj(root);
      for (const int64_t at : {i, (padded_ - i) % padded_})
        taps[2 * at] = tap.real(), taps[2 * at + 1] = tap.imag();
    }
    forward_->run(taps.data(), filter_.data());
  }

  void run(const T* from, T* to) const override {
    using N = Number<T>;
    const Scratch memory(4 * padded_ * sizeof(T));
    T* const signal = memory.data<T>();
    T* const spectrum = signal + 2 * padded_;
    generate(signal, 0, length_,
             [=, this](int64_t i) FERRULE_INLINED { return N::at(from, i) * N::at(chirp_, i); });
    generate(signal, length_, padded_, [](int64_t) FERRULE_INLINED { return N{}; });
    forward_->run(signal, spectrum);
    generate(spectrum, 0, padded_, [=, filter = filter_.data()](int64_t i) FERRULE_INLINED {
      return N::at(spectrum, i) * N::at(filter, i);
    });
    inverse_->run(spectrum, signal);
    generate(to, 0, length_,
             [=, this](int64_t i) FERRULE_INLINED { return N::at(signal, i) * N::at(chirp_, i); });
  }

 private:
  int64_t length_;
  int64_t padded_;
  FftPassPointer<T> forward_;
  FftPassPointer<T> inverse_;
  ComplexTable<T> chirp_;
  std::vector<T> filter_;
};

template <typename T>
FftPassPointer<T> make_complex(Transform transform, int64_t length) {
  auto height = static_cast<int64_t>(std::sqrt(length));
  while (length % height != 0) --height;
  if (length / height > kMostSkew * height) return std::make_unique<Convolution<T>>(transform, length);
  return std::make_unique<TwoSteps<T>>(transform, height, length / height);
}

/// Where the length is even, the real side is read as complex numbers, and the spectra of its even and its
/// odd elements are then parted. Otherwise it gets imaginary parts.
template <typename T>
class RealLine final : public FftPass<T> {
 public:
  RealLine(Transform transform, int64_t length)
      : is_forward_(transform == Transform::FromReal),
        length_(length),
        complex_(make_complex<T>(is_forward_ ? Transform::Forward : Transform::Inverse,
                                 length % 2 == 0 ? length / 2 : length)) {
    for (int64_t k = 0; length % 2 == 0 && k < length / 2; ++k) {
      const std::complex<double> root = unit_root(k, length);
      roots_.add({root.imag(), is_forward_ ? -root.real() : root.real()});
    }
  }

  void run(const T* from, T* to) const override { length_ % 2 == 0 ? run_even(from, to) : run_odd(from, to); }

 private:
  using N = Number<T>;

  void run_even(const T* from, T* to) const {
    const Scratch memory(length_ * sizeof(T));
    T* const mixed = memory.data<T>();
    if (is_forward_) {
      complex_->run(from, mixed);
      recombine(mixed, to);
      to[0] = mixed[0] + mixed[1], to[length_] = mixed[0] - mixed[1];
      to[1] = to[length_ + 1] = 0;
    } else {
      recombine(from, mixed);
      mixed[0] = (from[0] + from[length_]) / 2, mixed[1] = (from[0] - from[length_]) / 2;
      complex_->run(mixed, to);
    }
  }

  /// Leaves out the two ends.
  void recombine(const T* from, T* to) const {
    generate(to, 1, length_ / 2,
             [=, half = length_ / 2, re = roots_.re.data(), im = roots_.im.data()](int64_t k)
                 FERRULE_INLINED {
                   const N a = N::at(from, k);
                   const N b = N::at(from, half - k).conjugate();
                   const N turned = N{a.re - b.re, a.im - b.im} * N{re[k], im[k]};
                   return N{(a.re + b.re + turned.re) / 2, (a.im + b.im + turned.im) / 2};
                 });
  }

  void run_odd(const T* from, T* to) const {
    const Scratch memory(4 * length_ * sizeof(T));
    T* const before = memory.data<T>();
    T* const after = before + 2 * length_;
    const int64_t kept = length_ / 2 + 1;
    if (is_forward_) {
      generate(before, 0, length_, [=](int64_t i) FERRULE_INLINED { return N{from[i], 0}; });
      complex_->run(before, after);
      generate(to, 0, kept, [=](int64_t i) FERRULE_INLINED { return N::at(after, i); });
      to[1] = 0;
    } else {
      generate(before, 0, kept, [=](int64_t i) FERRULE_INLINED { return N::at(from, i); });
      generate(before, kept, length_, [=, length = length_](int64_t i) FERRULE_INLINED {
        return N::at(from, length - i).conjugate();
      });
      before[1] = 0;
      complex_->run(before, after);
      generate(to, 0, kept - 1, [=](int64_t i) FERRULE_INLINED { return N{after[4 * i], after[4 * i + 2]}; });
      to[length_ - 1] = after[2 * length_ - 2];
    }
  }

  bool is_forward_;
  int64_t length_;
  FftPassPointer<T> complex_;
  ComplexTable<T> roots_;
};

template <typename T>
class LongLines final : public FftPass<T> {
 public:
  LongLines(Transform transform, int64_t count, int64_t length)
      : count_(count), from_size_(2 * length), to_size_(2 * length) {
    if (transform == Transform::Forward || transform == Transform::Inverse) {
      line_ = make_complex<T>(transform, length);
      return;
    }
    line_ = std::make_unique<RealLine<T>>(transform, length);
    from_size_ = length;
    to_size_ = 2 * (length / 2 + 1);
    if (transform == Transform::ToReal) std::swap(from_size_, to_size_);
  }

  void run(const T* from, T* to) const override {
    parallel_for(count_, 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) line_->run(from + i * from_size_, to + i * to_size_);
    });
  }

 private:
  int64_t count_;
  int64_t from_size_;
  int64_t to_size_;
  FftPassPointer<T> line_;
};

/// Turns the columns into lines, and their transforms back.
template <typename T>
class LongColumns final : public FftPass<T> {
 public:
  LongColumns(Transform transform, int64_t outer, int64_t length, int64_t inner)
      : outer_(outer), length_(length), inner_(inner), lines_(transform, inner, length) {}

  void run(const T* from, T* to) const override {
    const int64_t size = 2 * length_ * inner_;
    const Scratch memory(2 * size * sizeof(T));
    T* const before = memory.data<T>();
    T* const after = before + size;
    for (int64_t i = 0; i < outer_; ++i, from += size, to += size) {
      for_numbers(
          [=](int64_t at, int64_t turned) { std::memcpy(before + turned, from + at, 2 * sizeof(T)); });
      lines_.run(before, after);
      for_numbers([=](int64_t at, int64_t turned) { std::memcpy(to + at, after + turned, 2 * sizeof(T)); });
    }
  }

 private:
  /// Calls `visit` with the offset of each number in a matrix and in its transpose.
  template <typename Visit>
  void for_numbers(Visit visit) const {
    constexpr int64_t kRows = 64;
    parallel_for(ceil_div(length_, kRows), grain_for(2.0 * kRows * inner_),
                 [visit, length = length_, inner = inner_](int64_t begin, int64_t end) {
                   for (int64_t first = begin * kRows; first < end * kRows; first += kRows) {
                     const int64_t stop = std::min(length, first + kRows);
                     for (int64_t j = 0; j < inner; ++j) {
                       for (int64_t i = first; i < stop; ++i)
                         visit(2 * (i * inner + j), 2 * (j * length + i));
                     }
                   }
                 });
  }

  int64_t outer_;
  int64_t length_;
  int64_t inner_;
  LongLines<T> lines_;
};

}  // namespace

template <typename T>
FftPassPointer<T> make_long_pass(Transform transform, int64_t count, int64_t length) {
  return std::make_unique<LongLines<T>>(transform, count, length);
}

template <typename T>
FftPassPointer<T> make_long_column_pass(Transform transform, int64_t outer, int64_t length, int64_t inner) {
  return std::make_unique<LongColumns<T>>(transform, outer, length, inner);
}

template FftPassPointer<float> make_long_pass(Transform, int64_t, int64_t);
template FftPassPointer<double> make_long_pass(Transform, int64_t, int64_t);
template FftPassPointer<float> make_long_column_pass(Transform, int64_t, int64_t, int64_t);
template FftPassPointer<double> make_long_column_pass(Transform, int64_t, int64_t, int64_t);

}  // namespace ferrule::runtime::cpu
