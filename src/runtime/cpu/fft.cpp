// Transforms of whole arrays, one axis at a time.
#include <algorithm>
#include <bit>
#include <cstring>
#include <functional>

#include "base/calls/simple.h"
#include "runtime/cpu/calls.h"
#include "runtime/cpu/fft_plan.h"
#include "runtime/cpu/scratch.h"
#include "runtime/cpu/vectors.h"
#include "runtime/thread_pool.h"

namespace ferrule::runtime::cpu {
namespace {

enum class Transform : uint8_t { Forward, Inverse, FromReal, ToReal };

/// The transform along the middle axis of [outer, length, inner]. A real side has `length` elements, the
/// complex side that goes with it has `length / 2 + 1`, and `inner` is then 1.
template <typename T>
class AxisPass {
 public:
  AxisPass(Transform transform, int64_t outer, int64_t length, int64_t inner)
      : transform_(transform),
        count_(outer * inner),
        length_(length),
        inner_(inner),
        halved_((transform == Transform::FromReal || transform == Transform::ToReal) && length % 2 == 0),
        plan_(halved_ ? length / 2 : length, inner == 1 && prefers_one_line()) {
    for (int64_t k = 0; halved_ && k <= length / 2; ++k) roots_.add(unit_root(k, length));
  }

  /// Complex numbers are pairs of T. A complex transform may work in place.
  void run(const T* from, T* to) const {
    const int64_t room = plan_.capacity() + 1;
    // Several long lines together would overflow the cache.
    const int64_t fitting = std::max<int64_t>((512 << 10) / (4 * room * sizeof(T)), inner_ > 1 ? 4 : 1);
    const int64_t group =
        plan_.takes_one_line()
            ? 1
            : std::min({kMaxLines, count_, static_cast<int64_t>(std::bit_floor<uint64_t>(fitting))});
    parallel_for(ceil_div(count_, group), grain_for(8.0 * room * group), [&](int64_t begin, int64_t end) {
      // The padding keeps the four arrays out of each other's cache sets.
      const int64_t size = ceil_div(room * group, 16) * 16 + 80;
      const Scratch scratch(4 * size * sizeof(T));
      T* memory = scratch.data<T>();
      for (int64_t first = begin * group; first < std::min(count_, end * group); first += group) {
        run_lines(from, to, first, std::min(group, count_ - first), {memory, memory + size},
                  {memory + 2 * size, memory + 3 * size});
      }
    });
  }

 private:
  static constexpr int64_t kMaxLines = 64 / sizeof(T);

  /// A line stays in the first-level cache, but unless it is long, only some lengths fill all its vectors.
  bool prefers_one_line() const { return length_ % 256 == 0 || length_ >= 1000 || count_ < kMaxLines / 2; }

  /// Moves the first `size` elements of some lines from an array to `data`, or back and times `scale`.
  template <bool Stores>
  void move(std::conditional_t<Stores, T*, const T*> array, int64_t size, int64_t first, int64_t lines,
            SignalLines<T> data, T scale) const {
    with_vectors([=, inner = inner_](auto bytes) FERRULE_INLINED {
      const auto start = [=](int64_t l) {
        return array + 2 * ((first + l) / inner * size * inner + (first + l) % inner);
      };
      const auto move_run = [=](auto* numbers, int64_t at, int64_t count) FERRULE_INLINED {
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
      };
      if (inner == 1 && lines == 1) return move_run(start(0), 0, size);
      if (inner == 1) {
        const auto line = [=, base = start(0)](int64_t l) { return base + 2 * l * size; };
        const auto part = [=](int64_t j) { return (j % 2 == 0 ? data.re : data.im) + j / 2 * lines; };
        if constexpr (Stores) {
          for_each_element(size * lines, 1, [=](int64_t at, int64_t) FERRULE_INLINED {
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
        for (int64_t i = 0; i < size; ++i) move_run(numbers + 2 * i * inner, i * lines + l, count);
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
        return store(length_, 1);
      case Transform::Inverse:
        load(length_);
        invert();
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

  Transform transform_;
  int64_t count_;
  int64_t length_;
  int64_t inner_;
  bool halved_;
  FftPlan<T> plan_;
  ComplexTable<T> roots_;
};

template <typename T>
class Fft final : public LibraryCall {
 public:
  /// `spectrum` is the shape of the complex side.
  Fft(const CallSpec& spec, Transform transform, const Dims& spectrum, const Dims& lengths)
      : result_bytes_(spec.results[0].bytes()) {
    if (result_bytes_ == 0 || spec.operands[0].size() == 0) return;
    const bool inverse = transform == Transform::Inverse || transform == Transform::ToReal;
    const int64_t size = product(spectrum);
    passes_.emplace_back(transform, size / spectrum.back(), lengths.back(), 1);
    for (int64_t back = 2, inner = spectrum.back(); back <= lengths.size(); ++back) {
      const int64_t length = lengths[lengths.size() - back];
      passes_.emplace_back(inverse ? Transform::Inverse : Transform::Forward, size / length / inner, length,
                           inner);
      inner *= length;
    }
    if (transform != Transform::ToReal || passes_.size() == 1) return;
    // The real axis comes last, and until then the data do not fit the result.
    std::ranges::reverse(passes_);
    temporary_bytes_ = spec.operands[0].bytes();
  }

  void run(void* const* buffers) const override {
    if (passes_.empty() && result_bytes_ > 0) std::memset(buffers[1], 0, result_bytes_);
    const Scratch temporary(temporary_bytes_);
    const T* from = static_cast<const T*>(buffers[0]);
    for (const AxisPass<T>& pass : passes_) {
      T* to = temporary_bytes_ > 0 && &pass != &passes_.back() ? temporary.data<T>()
                                                               : static_cast<T*>(buffers[1]);
      pass.run(from, to);
      from = to;
    }
  }

 private:
  int64_t result_bytes_;
  int64_t temporary_bytes_ = 0;
  std::vector<AxisPass<T>> passes_;
};

Transform read_transform(const std::string& kind) {
  if (kind == "FFT") return Transform::Forward;
  if (kind == "IFFT") return Transform::Inverse;
  if (kind == "RFFT") return Transform::FromReal;
  require(kind == "IRFFT", "unknown kind '", kind, "'");
  return Transform::ToReal;
}

}  // namespace

CallPointer make_fft(const CallSpec& spec) {
  require_counts(spec, 1, 1);
  const FftSpec fft = FftSpec::read(spec);
  const Transform transform = read_transform(fft.kind);
  const Dims& lengths = fft.lengths;
  const bool is_real = transform == Transform::FromReal || transform == Transform::ToReal;
  const Type& signal = transform == Transform::ToReal ? spec.results[0] : spec.operands[0];
  const ElementType part = part_type(signal.element);
  require((part == ElementType::F32 || part == ElementType::F64) && is_complex(signal.element) != is_real,
          "expected a signal of ", is_real ? "f32 or f64" : "c64 or c128", ", found ", signal);
  require(!lengths.empty() && lengths.size() <= signal.rank() &&
              std::equal(lengths.rbegin(), lengths.rend(), signal.dims.rbegin()),
          "the lengths ", lengths, " are not the last dimensions of ", signal);
  Type spectrum = signal.with_element(part == ElementType::F32 ? ElementType::C64 : ElementType::C128);
  if (is_real && lengths.back() > 0) spectrum.dims.back() = lengths.back() / 2 + 1;
  // JAX gives an empty real signal one frequency, and the specification none.
  const Type& found = transform == Transform::ToReal ? spec.operands[0] : spec.results[0];
  if (is_real && lengths.back() == 0 && found.rank() > 0 && found.dims.back() == 1) spectrum.dims.back() = 1;
  require(found == spectrum, "expected a spectrum of ", spectrum, ", found ", found);
  if (part == ElementType::F32) return std::make_unique<Fft<float>>(spec, transform, spectrum.dims, lengths);
  return std::make_unique<Fft<double>>(spec, transform, spectrum.dims, lengths);
}

}  // namespace ferrule::runtime::cpu
