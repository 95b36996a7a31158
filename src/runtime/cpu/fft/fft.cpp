// Transforms of whole arrays, one axis at a time.
#include <algorithm>
#include <cstring>

#include "base/calls/simple.h"
#include "runtime/cpu/calls.h"
#include "runtime/cpu/fft/axis.h"
#include "runtime/cpu/scratch.h"

namespace ferrule::runtime::cpu {
namespace {

/// From this size on, a line and its working memory overflow the level-2 cache.
constexpr int64_t kLongLineBytes = 512 << 10;
/// So many long columns make four tasks as they lie, and do not repay two passes to turn them into lines.
constexpr int64_t kAmpleColumns = 16;

template <typename T>
class Fft final : public LibraryCall {
 public:
  /// `spectrum` is the shape of the complex side.
  Fft(const CallSpec& spec, Transform transform, const Dims& spectrum, const Dims& lengths)
      : result_bytes_(spec.results[0].bytes()) {
    if (result_bytes_ == 0 || spec.operands[0].size() == 0) return;
    const bool inverse = transform == Transform::Inverse || transform == Transform::ToReal;
    const int64_t size = product(spectrum);
    const int64_t count = size / spectrum.back();
    passes_.push_back(2 * spectrum.back() * sizeof(T) >= kLongLineBytes
                          ? make_long_pass<T>(transform, count, lengths.back())
                          : make_axis_pass<T>(transform, count, lengths.back(), 1));
    for (int64_t back = 2, inner = spectrum.back(); back <= lengths.size(); ++back) {
      const int64_t length = lengths[lengths.size() - back];
      const bool is_shared = 2 * length * sizeof(T) >= kLongLineBytes && size / length < kAmpleColumns;
      const auto make_pass = is_shared ? make_long_column_pass<T> : make_axis_pass<T>;
      passes_.push_back(
          make_pass(inverse ? Transform::Inverse : Transform::Forward, size / length / inner, length, inner));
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
    for (const FftPassPointer<T>& pass : passes_) {
      T* to = temporary_bytes_ > 0 && &pass != &passes_.back() ? temporary.data<T>()
                                                               : static_cast<T*>(buffers[1]);
      pass->run(from, to);
      from = to;
    }
  }

 private:
  int64_t result_bytes_;
  int64_t temporary_bytes_ = 0;
  std::vector<FftPassPointer<T>> passes_;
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
