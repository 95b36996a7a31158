#include "runtime/cpu/convolution/methods.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "runtime/interning.h"
#include "runtime/thread_pool.h"

namespace ferrule::runtime::cpu {
namespace {

constexpr int64_t kMostSlices = 64;
constexpr int64_t kMostSlicedBytes = 1 << 20;

}  // namespace

int64_t wanted_tasks() { return thread_count() > 1 ? 4 * thread_count() : 1; }

const void* PackedWeights::get(std::optional<Scratch>& scratch,
                               const std::function<void(void*)>& pack) const {
  if (!is_constant_) {
    pack(scratch.emplace(bytes_).data());
    return scratch->data();
  }
  std::call_once(packed_once_, [&] {
    auto storage = std::make_shared<Storage>(bytes_);
    // Equal weights must give equal bytes.
    std::memset(storage->data(), 0, bytes_);
    pack(storage->data());
    kept_ = intern(std::move(storage), bytes_);
  });
  return kept_->data();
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
