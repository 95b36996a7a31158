// Memory delivers a matrix fastest from end to end. So threads share out its rows, in slices that depend on
// the shape alone, and each adds whole rows to sums that stay in its cache.
#include "runtime/cpu/row_sums.h"

#include <algorithm>

#include "base/type.h"
#include "runtime/cpu/gemm_kernels.h"
#include "runtime/cpu/scratch.h"
#include "runtime/cpu/vectors.h"
#include "runtime/thread_pool.h"

namespace ferrule::runtime::cpu {
namespace {

constexpr int64_t kLeastBytes = 1 << 20;
constexpr int64_t kLeastColumns = 128;
constexpr int64_t kMostColumns = 8192;
constexpr int64_t kSliceRows = 96;
constexpr int64_t kMostSlices = 64;
constexpr int64_t kAheadFloats = 1024;

class RowSums final : public LibraryCall {
 public:
  explicit RowSums(MatmulSpec spec)
      : spec_(std::move(spec)), slices_(std::min(spec_.k / kSliceRows / 2 * 2, kMostSlices)) {}

  void run(void* const* buffers) const override {
    const int64_t n = spec_.n;
    const int64_t pitch = ceil_div(n, kLineElements<float>) * kLineElements<float>;
    const float* const a = static_cast<const float*>(buffers[0]) + spec_.operands[0].offset;
    const float* const b = static_cast<const float*>(buffers[1]) + spec_.operands[1].offset;
    const Scratch sums(slices_ * pitch * sizeof(float));
    parallel_for(slices_, 1, [&](int64_t begin, int64_t end) {
      for (int64_t slice = begin; slice < end; ++slice)
        add_rows(a, b, spec_.k * slice / slices_, spec_.k * (slice + 1) / slices_,
                 sums.data<float>() + slice * pitch);
    });
    const float one = 1;
    const TermRun all{0, slices_};
    gemm_kernels<float>(host_isa())
        .multiply({.rows = 1,
                   .columns = n,
                   .a = &one,
                   .runs = {&all, 1},
                   .a_step = 0,
                   .b = sums.data<float>(),
                   .b_stride = pitch,
                   .c = static_cast<float*>(buffers[2]) + spec_.operands[2].offset});
  }

 private:
  void add_rows(const float* a, const float* b, int64_t first, int64_t end, float* __restrict sums) const {
    const int64_t n = spec_.n;
    const int64_t a_step = spec_.operands[0].strides.back();
    std::fill_n(sums, n, 0);
    with_vectors([&](auto bytes) FERRULE_INLINED {
      using Vector = typename VectorOf<float, bytes()>::Type;
      for (int64_t row = first; row < end; ++row) {
        const float factor = a[row * a_step];
        const float* __restrict terms = b + row * n;
        int64_t i = 0;
        for (; i + kLineElements<float> <= n; i += kLineElements<float>) {
          __builtin_prefetch(terms + i + kAheadFloats);
          for (size_t j = 0; j < kCacheLine / sizeof(Vector); ++j)
            reinterpret_cast<Vector*>(sums + i)[j] += factor * reinterpret_cast<const Vector*>(terms + i)[j];
        }
        for (; i < n; ++i) sums[i] += factor * terms[i];
      }
    });
  }

  MatmulSpec spec_;
  int64_t slices_;
};

}  // namespace

CallPointer make_row_sums(const MatmulSpec& spec) {
  const bool suits = spec.element == ElementType::F32 && spec.batch.empty() && spec.m == 1 &&
                     spec.n >= kLeastColumns && spec.n <= kMostColumns && spec.k >= 2 * kSliceRows &&
                     spec.n * spec.k * 4 >= kLeastBytes && spec.operands[1].strides == Dims{spec.n, 1} &&
                     spec.operands[2].strides.back() == 1;
  return suits ? std::make_unique<RowSums>(spec) : nullptr;
}

}  // namespace ferrule::runtime::cpu
