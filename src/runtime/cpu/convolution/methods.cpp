#include "runtime/cpu/convolution/methods.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "runtime/cpu/vectors.h"
#include "runtime/thread_pool.h"

namespace ferrule::runtime::cpu {
namespace {

constexpr int64_t kMostSlices = 64;
constexpr int64_t kMostSlicedBytes = 1 << 20;

template <typename T>
class TurningWeights final : public FinishingCall {
 public:
  TurningWeights(const ConvolutionShape& shape, CallPointer direct)
      : outputs_(shape.groups * shape.outputs),
        rows_(rows_of(shape)),
        kept_(shape.has_constant_weights ? shape.kept : nullptr),
        direct_(std::move(direct)) {}

  bool run_finishing(void* const* buffers, const abi::Epilogue* epilogue) const override {
    // Once the direct method has its own copy, it reads no other.
    if (kept_ && kept_->has(PackedWeights::Panels)) return direct_->run_finishing(buffers, epilogue);
    const int64_t terms = std::ssize(rows_);
    const Scratch copy(terms * outputs_ * sizeof(T) + kCacheLine);
    T* const to = copy.data<T>();
    constexpr int64_t kWidth = kLineElements<T>;
    parallel_for(ceil_div(outputs_, kWidth), grain_for(8.0 * terms), [&](int64_t begin, int64_t end) {
      const int64_t first = begin * kWidth;
      const T* weights = static_cast<const T*>(buffers[1]) + first * terms;
      with_vectors([&](auto bytes) FERRULE_INLINED {
        transpose<bytes()>(
            std::min(end * kWidth, outputs_) - first, terms,
            [&](int64_t output) FERRULE_INLINED { return weights + output * terms; },
            [&](int64_t term) FERRULE_INLINED { return to + rows_[term] * outputs_ + first; });
      });
    });
    void* const turned[] = {buffers[0], copy.data(), buffers[2]};
    return direct_->run_finishing(turned, epilogue);
  }

 private:
  /// For each input and tap, the row of the copy.
  static Dims rows_of(const ConvolutionShape& shape) {
    int64_t taps = 1;
    for (const WindowAxis& axis : shape.window) taps *= std::ssize(axis.shifts);
    Dims rows(shape.inputs * taps);
    for (int64_t term = 0; term < std::ssize(rows); ++term)
      rows[term] = term % taps * shape.inputs + term / taps;
    return rows;
  }

  int64_t outputs_;
  Dims rows_;
  std::shared_ptr<KeptWeights> kept_;
  CallPointer direct_;
};

}  // namespace

CallPointer make_turning_weights(const ConvolutionShape& shape, CallPointer direct) {
  return make_typed<TurningWeights>(shape, std::move(direct));
}

int64_t wanted_tasks() { return thread_count() > 1 ? 4 * thread_count() : 1; }

PackedWeights::PackedWeights(const ConvolutionShape& shape, Form form, int64_t bytes)
    : bytes_(bytes + kCacheLine), form_(form) {
  if (shape.has_constant_weights) store_ = shape.kept ? shape.kept : std::make_shared<KeptWeights>();
}

const void* PackedWeights::get(std::optional<Scratch>& scratch,
                               const std::function<bool(void*)>& pack) const {
  if (!store_) return pack(scratch.emplace(bytes_).data()) ? scratch->data() : nullptr;
  pack_once_([&] {
    kept_ = store_->get(form_, bytes_, [&](std::byte* packed) {
      // Equal weights must give equal bytes.
      std::memset(packed, 0, bytes_);
      return pack(packed);
    });
  });
  return kept_ ? kept_->data() : nullptr;
}

template <typename T>
SlicedSum<T>::SlicedSum(int64_t boxes, int64_t size, Isa isa)
    : boxes_(boxes),
      size_(size),
      isa_(isa),
      slices_(std::bit_floor<uint64_t>(
          std::clamp<int64_t>(kMostSlicedBytes / sizeof(T) / size, 1, std::min(boxes, kMostSlices)))) {}

template <typename T>
void SlicedSum<T>::run(int64_t parts, double part_cycles, T* result,
                       const std::function<void(int64_t, int64_t, T*)>& add_up) const {
  const GemmKernels<T>& kernels = gemm_kernels<T>(isa_);
  const int64_t panels = ceil_div(size_, kernels.panel);
  const int64_t stride = panels * kernels.panel + kernels.lanes;
  const Scratch scratch(slices_ > 1 ? slices_ * stride * sizeof(T) : 0);
  T* const sums = slices_ > 1 ? scratch.data<T>() : result;
  parallel_for(slices_ * parts, grain_for(part_cycles), [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task)
      add_up(task / parts, task % parts, sums + task / parts * stride);
  });
  if (slices_ == 1) return;
  parallel_for(panels, grain_for(16.0 * slices_), [&](int64_t begin, int64_t end) {
    const T one = 1;
    const TermRun all{0, slices_};
    const int64_t first = begin * kernels.panel;
    kernels.multiply({.rows = 1,
                      .columns = std::min(size_, end * kernels.panel) - first,
                      .a = &one,
                      .runs = {&all, 1},
                      .a_step = 0,
                      .b = sums + first,
                      .b_stride = stride,
                      .c = result + first});
  });
}

template class SlicedSum<float>;
template class SlicedSum<double>;

}  // namespace ferrule::runtime::cpu
