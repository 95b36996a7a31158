// Transforms of whole arrays, one axis at a time.
#include <algorithm>
#include <bit>
#include <cstring>
#include <functional>

#include "runtime/cpu/calls.h"
#include "runtime/cpu/fft_plan.h"
#include "runtime/cpu/scratch.h"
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
        plan_(halved_ ? length / 2 : length) {
    for (int64_t k = 0; halved_ && k <= length / 2; ++k) roots_.emplace_back(unit_root(k, length));
  }

  /// Complex numbers are pairs of T. A complex transform may work in place.
  void run(const T* from, T* to) const {
    const int64_t room = plan_.capacity() + 1;
    // Long lines vectorise along themselves, and several together would overflow the cache.
    const int64_t fitting = std::max<int64_t>((512 << 10) / (4 * room * sizeof(T)), inner_ > 1 ? 4 : 1);
    const int64_t group =
        std::min({kMaxLines, count_, static_cast<int64_t>(std::bit_floor<uint64_t>(fitting))});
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

  void run_lines(const T* from, T* to, int64_t first, int64_t lines, Lines<T> data, Lines<T> spare) const {
    const int64_t half = length_ / 2;
    // Calls `visit` with the index in `data` and the offset in an array of each of a line's `size` elements.
    const auto each = [&](int64_t size, const auto& visit) {
      int64_t starts[kMaxLines];
      for (int64_t l = 0; l < lines; ++l)
        starts[l] = (first + l) / inner_ * size * inner_ + (first + l) % inner_;
      if (lines == 1) {
        for (int64_t i = 0; i < size; ++i) visit(i, starts[0] + i * inner_);
        return;
      }
      for (int64_t i = 0; i < size; ++i) {
        for (int64_t l = 0; l < lines; ++l) visit(i * lines + l, starts[l] + i * inner_);
      }
    };
    const auto load = [&](int64_t size) {
      each(size, [=](int64_t i, int64_t at) { data.re[i] = from[2 * at], data.im[i] = from[2 * at + 1]; });
    };
    const auto store = [&](int64_t size, T scale) {
      each(size, [=](int64_t i, int64_t at) {
        to[2 * at] = data.re[i] * scale, to[2 * at + 1] = data.im[i] * scale;
      });
    };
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
          each(length_, [=](int64_t i, int64_t at) { data.re[i] = from[at], data.im[i] = 0; });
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
          return each(length_, [=](int64_t i, int64_t at) { to[at] = data.re[i] * scale; });
        }
        std::fill_n(data.im + half * lines, lines, 0);
        recombine(data, spare, lines, 1);
        invert();
        return store(half, scale);
    }
  }

  /// A real line of even length, read as complex numbers, has the transforms of its even and its odd elements
  /// mixed in its own. This goes from that to twice the line's transform (`sign` -1), or back (`sign` 1).
  void recombine(Lines<T>& data, Lines<T>& spare, int64_t lines, T sign) const {
    const int64_t half = length_ / 2;
    for (int64_t k = 0; k <= half; ++k) {
      const T w_re = roots_[k].imag();
      const T w_im = sign * roots_[k].real();
      for (int64_t at = k * lines, mirror = (half - k) * lines; at < (k + 1) * lines; ++at, ++mirror) {
        const T d_re = data.re[at] - data.re[mirror];
        const T d_im = data.im[at] + data.im[mirror];
        spare.re[at] = data.re[at] + data.re[mirror] + (d_re * w_re - d_im * w_im);
        spare.im[at] = data.im[at] - data.im[mirror] + (d_re * w_im + d_im * w_re);
      }
    }
    std::swap(data, spare);
  }

  Transform transform_;
  int64_t count_;
  int64_t length_;
  int64_t inner_;
  bool halved_;
  FftPlan<T> plan_;
  std::vector<std::complex<T>> roots_;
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
  const Transform transform = read_transform(spec.config.text("kind"));
  const Dims& lengths = spec.config.dims("lengths");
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
