#include "runtime/cpu/fft/plan.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <utility>

#include "base/type.h"
#include "runtime/cpu/vectors.h"

namespace ferrule::runtime::cpu {
namespace {

/// The fewest columns as which one line is taken: a vector's worth.
constexpr int64_t kLeastWidth = 8;
/// Up to here a plain sum is quicker than Bluestein's algorithm, and rounds less. One kernel serves the
/// primes that are too rare for their own, and has this as its `Radix`.
constexpr int kLargestRadix = 61;

/// The transform of `radix` numbers, in place. V is T or a vector of it.
template <int Radix, typename V, typename T>
[[gnu::always_inline]] inline void butterfly(V* re, V* im, const std::complex<T>* roots, int radix = Radix) {
  if constexpr (Radix == 2) {
    const V r = re[0] - re[1];
    const V i = im[0] - im[1];
    re[0] += re[1], im[0] += im[1];
    re[1] = r, im[1] = i;
  } else if constexpr (Radix == 4) {
    const V even_re = re[0] + re[2], even_im = im[0] + im[2], a_re = re[0] - re[2], a_im = im[0] - im[2];
    const V odd_re = re[1] + re[3], odd_im = im[1] + im[3], b_re = re[1] - re[3], b_im = im[1] - im[3];
    re[0] = even_re + odd_re, im[0] = even_im + odd_im;
    re[1] = a_re + b_im, im[1] = a_im - b_re;
    re[2] = even_re - odd_re, im[2] = even_im - odd_im;
    re[3] = a_re - b_im, im[3] = a_im + b_re;
  } else if constexpr (Radix == 8) {
    V even_re[4] = {re[0], re[2], re[4], re[6]}, even_im[4] = {im[0], im[2], im[4], im[6]};
    V odd_re[4] = {re[1], re[3], re[5], re[7]}, odd_im[4] = {im[1], im[3], im[5], im[7]};
    butterfly<4>(even_re, even_im, roots);
    butterfly<4>(odd_re, odd_im, roots);
    constexpr T kRootHalf = std::numbers::sqrt2_v<T> / 2;
    const V turned_re[4] = {odd_re[0], (odd_re[1] + odd_im[1]) * kRootHalf, odd_im[2],
                            (odd_im[3] - odd_re[3]) * kRootHalf};
    const V turned_im[4] = {odd_im[0], (odd_im[1] - odd_re[1]) * kRootHalf, -odd_re[2],
                            (odd_re[3] + odd_im[3]) * -kRootHalf};
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k) {
      re[k] = even_re[k] + turned_re[k], im[k] = even_im[k] + turned_im[k];
      re[k + 4] = even_re[k] - turned_re[k], im[k + 4] = even_im[k] - turned_im[k];
    }
  } else {
    // Inputs k and Radix - k meet conjugate roots, so their sum takes the cosine and their difference the
    // sine.
    V sum_re[Radix / 2], sum_im[Radix / 2], difference_re[Radix / 2], difference_im[Radix / 2];
    const V first_re = re[0], first_im = im[0];
    constexpr int kUnrolled = Radix == kLargestRadix ? 1 : Radix;
#pragma unroll kUnrolled
    for (int k = 1; k <= radix / 2; ++k) {
      sum_re[k - 1] = re[k] + re[radix - k], difference_re[k - 1] = re[k] - re[radix - k];
      sum_im[k - 1] = im[k] + im[radix - k], difference_im[k - 1] = im[k] - im[radix - k];
      re[0] += sum_re[k - 1], im[0] += sum_im[k - 1];
    }
#pragma unroll kUnrolled
    for (int j = 1; j <= radix / 2; ++j) {
      V a_re = first_re, a_im = first_im, b_re{}, b_im{};
#pragma unroll kUnrolled
      for (int k = 1, power = j; k <= radix / 2; ++k, power += power + j < radix ? j : j - radix) {
        const std::complex<T> root = roots[power];
        a_re += root.real() * sum_re[k - 1], a_im += root.real() * sum_im[k - 1];
        b_re -= root.imag() * difference_im[k - 1], b_im += root.imag() * difference_re[k - 1];
      }
      re[j] = a_re + b_re, im[j] = a_im + b_im;
      re[radix - j] = a_re - b_re, im[radix - j] = a_im - b_im;
    }
  }
}

template <typename T, int Bytes, int Radix>
struct StageKernel {
  using Stage = typename FftPlan<T>::Stage;

  [[gnu::always_inline]] static void run(const Stage* stage, SignalLines<T> from, SignalLines<T> to,
                                         int64_t stride) {
    const int64_t count = stage->count;
    const int radix = Radix == kLargestRadix ? stage->radix : Radix;
    const std::complex<T>* roots = stage->factors.data();
    for (int64_t p = 0; p < count; ++p) {
      const std::complex<T>* twiddles = p == 0 ? nullptr : roots + radix + p * (radix - 1);
      const SignalLines<T> in{from.re + p * stride, from.im + p * stride};
      const SignalLines<T> out{to.re + p * radix * stride, to.im + p * radix * stride};
      int64_t q = 0;
      if constexpr (Bytes > 32) q = sweep<64>(in, count * stride, out, stride, q, roots, twiddles, radix);
      if (q == stride) continue;
      if constexpr (Bytes > 16) q = sweep<32>(in, count * stride, out, stride, q, roots, twiddles, radix);
      q = sweep<16>(in, count * stride, out, stride, q, roots, twiddles, radix);
      sweep<sizeof(T)>(in, count * stride, out, stride, q, roots, twiddles, radix);
    }
  }

  /// Does the butterflies from `q` on that fill vectors of `Width` bytes, and returns where it stopped.
  template <int Width>
  [[gnu::always_inline]] static int64_t sweep(SignalLines<T> in, int64_t gap, SignalLines<T> out,
                                              int64_t stride, int64_t q, const std::complex<T>* roots,
                                              const std::complex<T>* twiddles, int radix) {
    using Vector = typename VectorOf<T, Width>::Type;
    // The same with its natural alignment, which is all that survives as a template's argument.
    typedef T Local __attribute__((vector_size(Width)));  // NOLINT(modernize-use-using)
    constexpr int kUnrolled = Radix == kLargestRadix ? 1 : Radix;
    constexpr int kLanes = Width / sizeof(T);
    for (; q + kLanes <= stride; q += kLanes) {
      Local re[Radix];
      Local im[Radix];
#pragma unroll kUnrolled
      for (int k = 0; k < radix; ++k) {
        re[k] = *reinterpret_cast<const Vector*>(in.re + k * gap + q);
        im[k] = *reinterpret_cast<const Vector*>(in.im + k * gap + q);
      }
      butterfly<Radix>(re, im, roots, radix);
#pragma unroll kUnrolled
      for (int j = 0; j < radix; ++j) {
        if (j > 0 && twiddles) {
          const std::complex<T> w = twiddles[j - 1];
          const Local rotated = re[j] * w.real() - im[j] * w.imag();
          im[j] = re[j] * w.imag() + im[j] * w.real();
          re[j] = rotated;
        }
        *reinterpret_cast<Vector*>(out.re + j * stride + q) = re[j];
        *reinterpret_cast<Vector*>(out.im + j * stride + q) = im[j];
      }
    }
    return q;
  }
};

/// Adds a stage for each time that `radix` divides `length`, until that is `least`, and returns what is left
/// of it.
template <typename T, int Radix>
int64_t add_stages(int64_t length, std::vector<typename FftPlan<T>::Stage>& stages, int64_t least = 1,
                   int radix = Radix) {
  for (; length % radix == 0 && length > least; length /= radix) {
    auto& stage = stages.emplace_back();
    stage.radix = radix;
    stage.count = length / radix;
    with_isa(host_isa(), [&]<typename Set>(Set) {
      stage.run = &Set::template entry<StageKernel<T, Set::kVectorBytes, Radix>>;
    });
  }
  return length;
}

template <typename T>
void fill_factors(typename FftPlan<T>::Stage& stage) {
  stage.factors.reserve(stage.radix + stage.count * (stage.radix - 1));
  for (int j = 0; j < stage.radix; ++j) stage.factors.emplace_back(unit_root(j, stage.radix));
  for (int64_t p = 0; p < stage.count; ++p) {
    for (int j = 1; j < stage.radix; ++j)
      stage.factors.emplace_back(unit_root(p * j, stage.count * stage.radix));
  }
}

template <typename T>
void multiply(SignalLines<T> data, int64_t lines, const ComplexTable<T>& factors) {
  const auto rotate = [data, w_re = factors.re.data(), w_im = factors.im.data()](int64_t at, int64_t i)
                          FERRULE_INLINED {
                            const T rotated = data.re[at] * w_re[i] - data.im[at] * w_im[i];
                            data.im[at] = data.re[at] * w_im[i] + data.im[at] * w_re[i];
                            data.re[at] = rotated;
                          };
  with_vectors([=, length = std::ssize(factors.re)](auto)
                   FERRULE_INLINED { for_each_element(length, lines, rotate); });
}

}  // namespace

int64_t smooth_length(int64_t least) {
  int64_t best = 2 * least;
  for (int64_t fives = 1; fives < best; fives *= 5) {
    for (int64_t odd = fives; odd < best; odd *= 3) {
      int64_t length = odd;
      while (length < least) length *= 2;
      best = std::min(best, length);
    }
  }
  return best;
}

std::complex<double> unit_root(int64_t index, int64_t length) {
  // Quarter turns are taken out exactly, which leaves a small angle and so a small error.
  const int64_t quarters = (4 * index + length / 2) / length;
  const double angle = std::numbers::pi / 2 * static_cast<double>(4 * index - quarters * length) / length;
  const double c = std::cos(angle);
  const double s = std::sin(angle);
  const std::complex<double> turned[] = {{c, -s}, {-s, -c}, {-c, s}, {s, c}};
  return turned[quarters % 4];
}

template <typename T>
FftPlan<T>::FftPlan(int64_t length, bool prefers_one_line) : length_(length) {
  // Eight numbers at a time need 32 registers, and two stages of 4 beat one of 8 and one of 2.
  const int twos = std::countr_zero(static_cast<uint64_t>(length));
  const int64_t eights =
      host_isa() != Isa::Avx512 || twos < 3 ? 1 : int64_t{1} << (twos % 3 == 1 ? twos - 4 : twos / 3 * 3);
  int64_t rest = add_stages<T, 8>(length, stages_, length / eights);
  rest = add_stages<T, 4>(rest, stages_);
  rest = add_stages<T, 2>(rest, stages_);
  rest = add_stages<T, 3>(rest, stages_);
  rest = add_stages<T, 5>(rest, stages_);
  rest = add_stages<T, 7>(rest, stages_);
  rest = add_stages<T, 11>(rest, stages_);
  for (int odd = 13; odd <= kLargestRadix; odd += 2)
    rest = add_stages<T, kLargestRadix>(rest, stages_, 1, odd);
  if (rest > 1) {
    stages_.clear();
    plan_bluestein(prefers_one_line);
  } else if (prefers_one_line && length % kLeastWidth == 0 && length >= kLeastWidth * kLeastWidth) {
    stages_.clear();
    plan_one_line(length % (2 * kLeastWidth) == 0 && length >= 128 ? 2 * kLeastWidth : kLeastWidth);
  }
  for (Stage& stage : stages_) fill_factors<T>(stage);
}

template <typename T>
void FftPlan<T>::plan_one_line(int64_t width) {
  down_ = std::make_unique<FftPlan>(length_ / width, false);
  across_ = std::make_unique<FftPlan>(width, false);
  for (int64_t i = 0; i < length_; ++i) twiddles_.add(unit_root(i / width * (i % width), length_));
}

template <typename T>
void FftPlan<T>::forward_one_line(SignalLines<T>& data, SignalLines<T>& spare) const {
  const int64_t height = down_->length_;
  const int64_t width = across_->length_;
  down_->forward(data, spare, width);
  multiply(data, 1, twiddles_);
  for (T* SignalLines<T>::* part : {&SignalLines<T>::re, &SignalLines<T>::im}) {
    with_vectors([=, from = data.*part, to = spare.*part](auto bytes) FERRULE_INLINED {
      transpose<bytes>(
          height, width, [=](int64_t i) { return from + i * width; },
          [=](int64_t j) { return to + j * height; });
    });
  }
  std::swap(data, spare);
  across_->forward(data, spare, height);
}

/// As jk = (j^2 + k^2 - (k - j)^2) / 2, the transform is a convolution between two products with a chirp.
template <typename T>
void FftPlan<T>::plan_bluestein(bool prefers_one_line) {
  const int64_t padded = kLeastWidth * smooth_length(ceil_div(2 * length_ - 1, kLeastWidth));
  padded_ = std::make_unique<FftPlan>(padded, prefers_one_line);
  std::vector<T> memory(4 * padded);
  SignalLines<T> filter{&memory[0], &memory[padded]};
  SignalLines<T> spare{&memory[2 * padded], &memory[3 * padded]};
  for (int64_t i = 0, square = 0; i < length_; square = (square + 2 * i + 1) % (2 * length_), ++i) {
    const std::complex<double> chirp = unit_root(square, 2 * length_);
    chirp_.add(chirp);
    filter.re[i] = filter.re[(padded - i) % padded] = chirp.real() / padded;
    filter.im[i] = filter.im[(padded - i) % padded] = -chirp.imag() / padded;
  }
  padded_->forward(filter, spare, 1);
  filter_ = {{filter.re, filter.re + padded}, {filter.im, filter.im + padded}};
}

template <typename T>
void FftPlan<T>::forward(SignalLines<T>& data, SignalLines<T>& spare, int64_t lines) const {
  if (across_) return forward_one_line(data, spare);
  if (padded_) {
    multiply(data, lines, chirp_);
    std::fill(data.re + length_ * lines, data.re + capacity() * lines, 0);
    std::fill(data.im + length_ * lines, data.im + capacity() * lines, 0);
    padded_->forward(data, spare, lines);
    multiply(data, lines, filter_);
    data = data.exchanged();
    padded_->forward(data, spare, lines);
    data = data.exchanged();
    multiply(data, lines, chirp_);
    return;
  }
  int64_t stride = lines;
  for (const Stage& stage : stages_) {
    stage.run(&stage, data, spare, stride);
    std::swap(data, spare);
    stride *= stage.radix;
  }
}

template class FftPlan<float>;
template class FftPlan<double>;

}  // namespace ferrule::runtime::cpu
