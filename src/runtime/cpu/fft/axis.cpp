#include "runtime/cpu/fft/axis.h"

#include <algorithm>
#include <bit>
#include <functional>

#include "runtime/cpu/calls.h"
#include "runtime/cpu/fft/plan.h"
#include "runtime/cpu/scratch.h"
#include "runtime/cpu/vectors.h"
#include "runtime/thread_pool.h"

namespace ferrule::runtime::cpu {
namespace {

/// Moves consecutive complex numbers to their place in `data`, or back and times `scale`.
template <bool Stores, typename T>
[[gnu::always_inline]] inline void move_run(std::conditional_t<Stores, T*, const T*> numbers,
                                            SignalLines<T> data, int64_t at, int64_t count, T scale) {
  T* const re = data.re + at;
  T* const im = data.im + at;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    if constexpr (Stores) {
      numbers[2 * i] = re[i] * scale, numbers[2 * i + 1] = im[i] * scale;
    } else {
      re[i] = numbers[2 * i], im[i] = numbers[2 * i + 1];
    }
  }
}

template <typename T>
class AxisPass final : public FftPass<T> {
 public:
  AxisPass(Transform transform, int64_t outer, int64_t length, int64_t inner, bool turns)
      : transform_(transform),
        count_(outer * inner),
        length_(length),
        inner_(inner),
        turns_(turns),
        halved_((transform == Transform::FromReal || transform == Transform::ToReal) && length % 2 == 0),
        plan_(halved_ ? length / 2 : length, inner == 1 && prefers_one_line()),
        group_(choose_group()) {
    for (int64_t k = 0; halved_ && k <= length / 2; ++k) roots_.add(unit_root(k, length));
    for (int64_t i = 0; turns && i < length * group_; ++i)
      roots_.add(unit_root(i / group_ * (i % group_), length * inner));
    for (int64_t first = 0; turns && first < inner; first += group_) {
      for (int64_t k = 0; k < length; ++k) group_roots_.add(unit_root(k * first, length * inner));
    }
  }

  void run(const T* from, T* to) const override {
    const int64_t room = (plan_.capacity() + 1) * group_;
    parallel_for(ceil_div(count_, group_), grain_for(8.0 * room), [&](int64_t begin, int64_t end) {
      // The padding keeps the four arrays out of each other's cache sets.
      const int64_t size = ceil_div(room, 16) * 16 + 80;
      const Scratch scratch(4 * size * sizeof(T));
      T* memory = scratch.data<T>();
      for (int64_t first = begin * group_; first < std::min(count_, end * group_); first += group_) {
        run_lines(from, to, first, std::min(group_, count_ - first), {memory, memory + size},
                  {memory + 2 * size, memory + 3 * size});
      }
    });
  }

 private:
  static constexpr int64_t kMaxLines = 64 / sizeof(T);

  /// A line stays in the first-level cache, but unless it is long, only some lengths fill all its vectors.
  bool prefers_one_line() const { return length_ % 256 == 0 || length_ >= 1000 || count_ < kMaxLines / 2; }

  /// How many lines are transformed together. Several long ones would overflow the cache.
  int64_t choose_group() const {
    const int64_t fitting =
        std::max<int64_t>((512 << 10) / (4 * plan_.capacity() * sizeof(T)), inner_ > 1 ? 4 : 1);
    return plan_.takes_one_line()
               ? 1
               : std::min({kMaxLines, count_, static_cast<int64_t>(std::bit_floor<uint64_t>(fitting))});
  }

  /// Moves the first `size` elements of some lines from an array to `data`, or back and times `scale`.
  template <bool Stores>
  void move(std::conditional_t<Stores, T*, const T*> array, int64_t size, int64_t first, int64_t lines,
            SignalLines<T> data, T scale) const {
    with_vectors([=, inner = Stores && turns_ ? 1 : inner_](auto bytes) FERRULE_INLINED {
      const auto start = [=](int64_t l) {
        return array + 2 * ((first + l) / inner * size * inner + (first + l) % inner);
      };
      if (inner == 1 && lines == 1) return move_run<Stores>(start(0), data, 0, size, scale);
      if (inner == 1) {
        // The processor does not follow many short lines at once.
        for (int64_t i = 0; i < 2 * size * lines; i += kMaxLines) __builtin_prefetch(start(0) + i, Stores);
        const auto line = [=, base = start(0)](int64_t l) { return base + 2 * l * size; };
        const auto part = [=](int64_t j) { return (j % 2 == 0 ? data.re : data.im) + j / 2 * lines; };
        if constexpr (Stores) {
          for_each_element(scale == 1 ? 0 : size * lines, 1, [=](int64_t at, int64_t) FERRULE_INLINED {
            data.re[at] *= scale, data.im[at] *= scale;
          });
          return transpose<bytes>(2 * size, lines, part, line);
        } else {
          return transpose<bytes>(lines, 2 * size, line, part);
        }
      }
      for (int64_t l = 0, count = 0; l < lines; l += count) {
        count = std::min(lines - l, inner - (first + l) % inner);
        auto* const numbers = start(l);
        // The processor does not foresee rows that lie far apart.
        constexpr int64_t kAhead = 12;
        for (int64_t i = 0; i < size; ++i) {
          const T* const ahead = numbers + 2 * std::min(i + kAhead, size - 1) * inner;
          __builtin_prefetch(ahead, Stores);
          __builtin_prefetch(ahead + count, Stores);
          __builtin_prefetch(ahead + 2 * count - 1, Stores);
          move_run<Stores>(numbers + 2 * i * inner, data, i * lines + l, count, scale);
        }
      }
    });
  }

  void run_lines(const T* from, T* to, int64_t first, int64_t lines, SignalLines<T> data,
                 SignalLines<T> spare) const {
    const int64_t half = length_ / 2;
    // Calls `visit` with the index in `data` and the offset in the array of each element of a real line.
    const auto each_real = [&](const auto& visit) {
      for (int64_t i = 0; i < length_; ++i) {
        for (int64_t l = 0; l < lines; ++l) visit(i * lines + l, (first + l) * length_ + i);
      }
    };
    const auto load = [&](int64_t size) { move<false>(from, size, first, lines, data, 1); };
    const auto store = [&](int64_t size, T scale) { move<true>(to, size, first, lines, data, scale); };
    const auto invert = [&] {
      data = data.exchanged();
      plan_.forward(data, spare, lines);
      data = data.exchanged();
    };
    const T scale = T{1} / length_;

    switch (transform_) {
      case Transform::Forward:
        load(length_);
        plan_.forward(data, spare, lines);
        if (turns_) twiddle(data, first, lines);
        return store(length_, 1);
      case Transform::Inverse:
        load(length_);
        invert();
        if (turns_) twiddle(data.exchanged(), first, lines);
        return store(length_, scale);
      case Transform::FromReal:
        if (!halved_) {
          each_real([=](int64_t i, int64_t at) { data.re[i] = from[at], data.im[i] = 0; });
          plan_.forward(data, spare, lines);
          std::fill_n(data.im, lines, 0);
          return store(half + 1, 1);
        }
        load(half);
        plan_.forward(data, spare, lines);
        std::copy_n(data.re, lines, data.re + half * lines);
        std::copy_n(data.im, lines, data.im + half * lines);
        recombine(data, spare, lines, -1);
        return store(half + 1, 0.5);
      case Transform::ToReal:
        load(half + 1);
        std::fill_n(data.im, lines, 0);
        if (!halved_) {
          for (int64_t k = 1; k <= half; ++k) {
            std::copy_n(data.re + k * lines, lines, data.re + (length_ - k) * lines);
            std::transform(data.im + k * lines, data.im + (k + 1) * lines, data.im + (length_ - k) * lines,
                           std::negate());
          }
          invert();
          return each_real([=](int64_t i, int64_t at) { to[at] = data.re[i] * scale; });
        }
        std::fill_n(data.im + half * lines, lines, 0);
        recombine(data, spare, lines, 1);
        invert();
        return store(half, scale);
    }
  }

  /// A real line of even length, read as complex numbers, has the transforms of its even and its odd elements
  /// mixed in its own. This goes from that to twice the line's transform (`sign` -1), or back (`sign` 1).
  void recombine(SignalLines<T>& data, SignalLines<T>& spare, int64_t lines, T sign) const {
    with_vectors([=, half = length_ / 2, re = roots_.re.data(), im = roots_.im.data()](auto) FERRULE_INLINED {
      for_each_element(half + 1, lines, [=](int64_t at, int64_t k) FERRULE_INLINED {
        const int64_t mirror = at + (half - 2 * k) * lines;
        const T w_re = im[k];
        const T w_im = sign * re[k];
        const T d_re = data.re[at] - data.re[mirror];
        const T d_im = data.im[at] + data.im[mirror];
        spare.re[at] = data.re[at] + data.re[mirror] + (d_re * w_re - d_im * w_im);
        spare.im[at] = data.im[at] - data.im[mirror] + (d_re * w_im + d_im * w_re);
      });
    });
    std::swap(data, spare);
  }

  /// Element k of column j is multiplied by the root's power k j, which is the product of one from each
  /// table.
  void twiddle(SignalLines<T> data, int64_t first, int64_t lines) const {
    const int64_t offset = first / group_ * length_;
    with_vectors([=, length = length_, gap = group_ - lines, re = roots_.re.data(), im = roots_.im.data(),
                  group_re = group_roots_.re.data() + offset,
                  group_im = group_roots_.im.data() + offset](auto) FERRULE_INLINED {
      for_each_element(length, lines, [=](int64_t at, int64_t k) FERRULE_INLINED {
        const int64_t entry = at + k * gap;
        const T w_re = re[entry] * group_re[k] - im[entry] * group_im[k];
        const T w_im = re[entry] * group_im[k] + im[entry] * group_re[k];
        const T rotated = data.re[at] * w_re - data.im[at] * w_im;
        data.im[at] = data.re[at] * w_im + data.im[at] * w_re;
        data.re[at] = rotated;
      });
    });
  }

  Transform transform_;
  int64_t count_;
  int64_t length_;
  int64_t inner_;
  bool turns_;
  bool halved_;
  FftPlan<T> plan_;
  int64_t group_;
  /// For `recombine`, or for the lines of the first group in `twiddle`.
  ComplexTable<T> roots_;
  /// For the first line of each group in `twiddle`.
  ComplexTable<T> group_roots_;
};

}  // namespace

template <typename T>
FftPassPointer<T> make_axis_pass(Transform transform, int64_t outer, int64_t length, int64_t inner) {
  return std::make_unique<AxisPass<T>>(transform, outer, length, inner, false);
}

template <typename T>
FftPassPointer<T> make_turning_pass(Transform transform, int64_t length, int64_t inner) {
  return std::make_unique<AxisPass<T>>(transform, 1, length, inner, true);
}

template FftPassPointer<float> make_axis_pass(Transform, int64_t, int64_t, int64_t);
template FftPassPointer<double> make_axis_pass(Transform, int64_t, int64_t, int64_t);
template FftPassPointer<float> make_turning_pass(Transform, int64_t, int64_t);
template FftPassPointer<double> make_turning_pass(Transform, int64_t, int64_t);

}  // namespace ferrule::runtime::cpu
