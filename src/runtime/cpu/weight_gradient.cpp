#include "runtime/cpu/weight_gradient.h"

#include <algorithm>
#include <utility>

#include "runtime/cpu/gemm.h"
#include "runtime/cpu/scratch.h"
#include "runtime/thread_pool.h"

namespace ferrule::runtime::cpu {
namespace {

class WeightGradient final : public LibraryCall {
 public:
  explicit WeightGradient(const CallSpec& spec)
      : source_(spec.operands[0].dims),
        destination_(spec.operands[1].dims),
        taps_(spec.results[0].dims.begin(), spec.results[0].dims.end() - 2),
        strides_(spec.config.dims("strides")),
        dilations_(spec.config.dims("dilations")),
        low_(spec.config.dims("low")),
        group_inputs_(spec.results[0].dims.end()[-2]),
        groups_(source_.back() / group_inputs_),
        outputs_(destination_.back()),
        pixels_(product(destination_) / outputs_),
        gemm_({ElementType::F32,
               group_inputs_,
               outputs_ / groups_,
               pixels_,
               {1, source_.back()},
               {outputs_, 1},
               {outputs_, 1}},
              product(taps_)) {}

  void run(void* const* buffers) const override {
    const auto* source = static_cast<const float*>(buffers[0]);
    const auto* destination = static_cast<const float*>(buffers[1]);
    parallel_for(product(taps_), 1, [&](int64_t begin, int64_t end) {
      for (int64_t tap = begin; tap < end; ++tap) {
        float* weights = static_cast<float*>(buffers[2]) + tap * group_inputs_ * outputs_;
        group_inputs_ == 1 ? run_depthwise(tap, source, destination, weights)
                           : run_products(tap, source, destination, weights);
      }
    });
  }

 private:
  /// Calls `visit(source pixel, destination pixel)` for the pairs that a tap joins, and `end_row` between
  /// rows.
  template <typename Visit, typename EndRow>
  void for_pairs(int64_t tap, const Visit& visit, const EndRow& end_row) const {
    const int64_t last = taps_.size() - 1;
    Dims shifts(taps_.size());
    for (int64_t axis = last; axis >= 0; tap /= taps_[axis--])
      shifts[axis] = tap % taps_[axis] * dilations_[axis] - low_[axis];
    const int64_t width = destination_[last + 1];
    for (int64_t row = 0; row < pixels_ / width; ++row) {
      int64_t rest = row;
      int64_t first = 0;
      int64_t step = source_[last + 1];
      bool inside = true;
      for (int64_t axis = last - 1; axis >= 0; --axis) {
        const int64_t index = rest % destination_[axis + 1] * strides_[axis] + shifts[axis];
        inside = inside && index >= 0 && index < source_[axis + 1];
        if (inside) first += index * step;
        step *= source_[axis + 1];
        rest /= destination_[axis + 1];
      }
      for (int64_t x = 0; inside && x < width; ++x) {
        const int64_t index = x * strides_[last] + shifts[last];
        if (index >= 0 && index < source_[last + 1]) visit(rest * step + first + index, row * width + x);
      }
      end_row();
    }
  }

  void run_products(int64_t tap, const float* source, const float* destination, float* weights) const {
    const int64_t inputs = source_.back();
    const Scratch scratch(product({pixels_, inputs, sizeof(float)}));
    auto* shifted = scratch.data<float>();
    std::fill_n(shifted, pixels_ * inputs, 0);
    for_pairs(
        tap,
        [&](int64_t from, int64_t to) { std::copy_n(source + from * inputs, inputs, shifted + to * inputs); },
        [] {});
    for (int64_t group = 0; group < groups_; ++group) {
      const int64_t output = group * (outputs_ / groups_);
      gemm_.run(shifted + group * group_inputs_, destination + output, weights + output);
    }
  }

  /// Each row is summed apart, which keeps rounding errors small.
  void run_depthwise(int64_t tap, const float* source, const float* destination, float* weights) const {
    const Scratch scratch(2 * outputs_ * sizeof(float));
    auto* sums = scratch.data<float>();
    float* totals = sums + outputs_;
    std::fill_n(sums, 2 * outputs_, 0);
    const int64_t multiplier = outputs_ / groups_;
    const auto add = [&](int64_t from, int64_t to) {
      const float* x = source + from * groups_;
      const float* y = destination + to * outputs_;
      if (multiplier == 1) {
        for (int64_t i = 0; i < outputs_; ++i) sums[i] += x[i] * y[i];
        return;
      }
      for (int64_t group = 0; group < groups_; ++group) {
        for (int64_t i = group * multiplier; i < (group + 1) * multiplier; ++i) sums[i] += x[group] * y[i];
      }
    };
    for_pairs(tap, add, [&] {
      for (int64_t i = 0; i < outputs_; ++i) totals[i] += std::exchange(sums[i], 0);
    });
    std::copy_n(totals, outputs_, weights);
  }

  Dims source_;
  Dims destination_;
  Dims taps_;
  Dims strides_;
  Dims dilations_;
  Dims low_;
  int64_t group_inputs_;
  int64_t groups_;
  int64_t outputs_;
  int64_t pixels_;
  Gemm gemm_;
};

}  // namespace

CallPointer make_weight_gradient(const CallSpec& spec) { return std::make_unique<WeightGradient>(spec); }

}  // namespace ferrule::runtime::cpu
