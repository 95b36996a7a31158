// A convolution is a product whose rows are windows of the image. So is its gradient for the source, once for
// each position between two strides.
#include <algorithm>
#include <list>

#include "runtime/cpu/convolution/methods.h"
#include "runtime/thread_pool.h"

namespace ferrule::runtime::cpu {
namespace {

/// A block's rows of the image, each this long, stay in the level-1 cache.
constexpr int64_t kDepthBytes = 2048;
/// The bounds on the points of a box. Each box reads all the weights again.
constexpr int64_t kFewPoints = 48;
constexpr int64_t kManyPoints = 400;

/// result[point, group, column] is the sum over taps and rows of
/// image[tap of point, group, row] * weights[tap, group, row, column].
struct Correlation {
  Window window;
  int64_t rows = 1;
  int64_t columns = 1;
  /// These address the weights and the result, in elements.
  Dims taps;
  Strides weight_strides;
  int64_t result_offset = 0;
  PerAxis result_strides{};
};

template <typename T>
class Correlator {
 public:
  Correlator(const ConvolutionShape& shape, const Correlation& correlation)
      : of_(correlation),
        is_depthwise_(shape.is_depthwise()),
        groups_(is_depthwise_ ? 1 : shape.groups),
        group_weights_(shape.outputs),
        features_(shape.groups * of_.rows),
        columns_(is_depthwise_ ? shape.groups : of_.columns),
        depth_(std::ssize(of_.taps) * of_.rows),
        sums_in_lanes_(!is_depthwise_ &&
                       are_few_columns(columns_, depth_, gemm_kernels<T>(shape.isa).lanes) &&
                       2 * of_.rows * of_.window.back().shifts.size() >= gemm_kernels<T>(shape.isa).lanes),
        kernels_(
            gemm_kernels<T>(sums_in_lanes_ ? shape.isa : narrowest_isa(shape.isa, columns_ * sizeof(T)))),
        width_(kernels_.width(columns_)),
        panels_(ceil_div(columns_, width_)),
        panel_size_(sums_in_lanes_ ? columns_ * transposed_width() : depth_ * width_),
        is_large_(!sums_in_lanes_ && groups_ * panels_ * panel_size_ * sizeof(T) > level2_bytes() / 2),
        has_panels_(shape.has_panels),
        packs_in_passes_(is_large_ && !shape.has_constant_weights && !has_panels_),
        packed_(shape, PackedWeights::Panels, groups_ * panels_ * panel_size_ * sizeof(T)),
        patches_(of_.window, {sizeof(T), features_, features_},
                 std::clamp(point_count(of_.window) * (is_large_ ? panels_ : 1) / wanted_tasks(), kFewPoints,
                            kManyPoints)) {
    if (is_depthwise_) of_.weight_strides.column = 1;
    std::array<Dims, kImageAxes> offsets;
    for (int axis = 0; axis < kImageAxes; ++axis) {
      for (int64_t i = 0; i < patches_.extents()[axis]; ++i)
        offsets[axis].push_back(i * of_.result_strides[axis]);
    }
    result_offsets_ = all_sums(offsets);
    plan_passes();
    const int64_t cached =
        std::max<int64_t>(1, level2_bytes() / 4 / (passes_[0].depth * width_ * sizeof(T) + 1));
    const int64_t parts = std::max(ceil_div(panels_, cached), ceil_div(wanted_tasks(), patches_.box_count()));
    task_panels_ = ceil_div(panels_, parts);
  }

  /// As `LibraryCall::run_finishing`.
  bool run(const T* image, const T* weights, T* result, const abi::Epilogue* epilogue) const {
    epilogue = for_tiles_of(columns_, task_panels_ == panels_ ? epilogue : for_tiles_of(width_, epilogue));
    std::optional<Scratch> scratch;
    const auto pack_all = [&](void* to) {
      parallel_for(groups_ * panels_, grain_for(panel_size_ / 2.0), [&](int64_t begin, int64_t end) {
        for (int64_t index = begin; index < end; ++index) {
          const int64_t column = index % panels_ * width_;
          pack(weights, index / panels_, column, std::min(width_, columns_ - column), 0, depth_,
               static_cast<T*>(to) + index * panel_size_);
        }
      });
      return true;
    };
    const T* source = packs_in_passes_ || has_panels_
                          ? weights
                          : static_cast<const T*>(packed_.get(scratch, std::cref(pack_all)));
    const int64_t parts = ceil_div(panels_, task_panels_);
    const double cycles =
        0.5 * result_offsets_.size() * groups_ * task_panels_ * (panel_size_ + 4 * width_) / kernels_.lanes;
    parallel_for(patches_.box_count() * parts, grain_for(cycles), [&](int64_t begin, int64_t end) {
      const Scratch copy(patches_.copy_bytes());
      const Scratch packing(packs_in_passes_ ? task_panels_ * passes_[0].depth * width_ * sizeof(T) : 0);
      Patches::Box box{};
      const T* patch = nullptr;
      for (int64_t task = begin; task < end; ++task) {
        if (task == begin || task % parts == 0) {
          box = patches_.box(task / parts);
          patch = patches_.gather(box, image, features_, copy.data<T>());
        }
        for (int64_t group = 0; group < groups_; ++group)
          multiply(box, patch, group, task % parts * task_panels_, source, packing.data<T>(), result,
                   epilogue);
      }
    });
    return epilogue != nullptr;
  }

 private:
  /// A part of the sum.
  struct Pass {
    int64_t first = 0;
    int64_t depth = 0;
    std::vector<TermRun> runs;
  };

  /// Packing fills up to a vector beyond the end.
  int64_t transposed_width() const { return (ceil_div(depth_, kernels_.lanes) + 1) * kernels_.lanes; }

  /// Only the last pass is shorter than the first.
  void plan_passes() {
    const std::span<const int64_t> taps(patches_.tap_offsets().data(), of_.taps.size());
    if (is_depthwise_ && taps.size() > 1) step_ = taps[1] - taps[0];
    const int64_t count = sums_in_lanes_ ? 1 : ceil_div(depth_ * sizeof(T) + 1, kDepthBytes);
    const int64_t limit = ceil_div(depth_, count);
    passes_.emplace_back();
    for (TermRun run : runs_from(taps, of_.rows, step_)) {
      while (run.depth > 0) {
        if (passes_.back().depth == limit) passes_.push_back({passes_.back().first + limit});
        Pass& pass = passes_.back();
        const int64_t depth = std::min(run.depth, limit - pass.depth);
        pass.runs.push_back({run.offset, depth});
        pass.depth += depth;
        run = {run.offset + depth * step_, run.depth - depth};
      }
    }
  }

  /// Some columns of a group's weights, for `depth` terms of the sum from the `first`.
  void pack(const T* weights, int64_t group, int64_t column, int64_t columns, int64_t first, int64_t depth,
            T* to) const {
    const Strides strides = of_.weight_strides;
    weights += group * group_weights_ + column * strides.column;
    for (int64_t done = 0, tap = first / of_.rows, row = first % of_.rows; done < depth; ++tap, row = 0) {
      const int64_t rows = std::min(of_.rows - row, depth - done);
      const Panels<T> panels = sums_in_lanes_
                                   ? Panels<T>{to + done, columns, rows, transposed_width()}
                                   : Panels<T>{to + done * width_, rows, columns, width_, depth * width_};
      kernels_.pack(weights + of_.taps[tap] + row * strides.row,
                    sums_in_lanes_ ? strides.transposed() : strides, &panels);
      done += rows;
    }
  }

  /// `weights` are packed, unless each pass packs its own into `packing`.
  void multiply(const Patches::Box& box, const T* patch, int64_t group, int64_t panel, const T* weights,
                T* packing, T* result, const abi::Epilogue* epilogue) const {
    const int64_t column = panel * width_;
    result += of_.result_offset + group * columns_ + column;
    for (int axis = 0; axis < kImageAxes; ++axis) result += box.origin[axis] * of_.result_strides[axis];
    Product<T> product{.rows = box.points,
                       .columns = std::min(task_panels_ * width_, columns_ - column),
                       .a = patch + (is_depthwise_ ? column : group * of_.rows),
                       .a_rows = {0, patches_.point_offsets().data()},
                       .a_step = step_,
                       .b_stride = sums_in_lanes_ ? transposed_width() : width_,
                       .c = result,
                       .c_rows = {0, result_offsets_.data()}};
    const auto kernel = is_depthwise_    ? kernels_.multiply_columnwise
                        : sums_in_lanes_ ? kernels_.multiply_transposed
                                         : kernels_.multiply;
    for (const Pass& pass : passes_) {
      if (packs_in_passes_) {
        pack(weights, group, column, product.columns, pass.first, pass.depth, packing);
        product.b = packing;
        product.panel_stride = pass.depth * width_;
      } else {
        const T* first = weights + (group * panels_ + panel) * panel_size_;
        product.b = first + pass.first * width_;
        product.panel_stride = panel_size_;
        // After the last pass comes the first of the next task.
        if (is_large_)
          product.ahead =
              &pass != &passes_.back() ? product.b + pass.depth * width_ : first + task_panels_ * panel_size_;
      }
      product.runs = pass.runs;
      product.accumulates = pass.first > 0;
      product.epilogue = &pass == &passes_.back() ? epilogue : nullptr;
      kernel(product);
    }
  }

  Correlation of_;
  /// A depthwise convolution counts as one group, with a column for each feature.
  bool is_depthwise_;
  int64_t groups_;
  /// The distance between the weights of two groups.
  int64_t group_weights_;
  int64_t features_;
  int64_t columns_;
  int64_t depth_;
  /// Whether vectors run along the sum. A group's weights are then one transposed panel.
  bool sums_in_lanes_;
  const GemmKernels<T>& kernels_;
  int64_t width_;
  int64_t panels_;
  int64_t panel_size_;
  /// Whether the weights do not stay in the cache from one box to the next.
  bool is_large_;
  bool has_panels_;
  bool packs_in_passes_;
  PackedWeights packed_;
  Patches patches_;
  Dims result_offsets_;
  int64_t step_ = 1;
  std::vector<Pass> passes_;
  int64_t task_panels_ = 1;
};

template <typename T>
class Correlations final : public FinishingCall {
 public:
  Correlations(const ConvolutionShape& shape, const std::vector<Correlation>& parts) {
    for (const Correlation& part : parts) parts_.emplace_back(shape, part);
  }

  bool run_finishing(void* const* buffers, const abi::Epilogue* epilogue) const override {
    bool has_finished = false;
    for (const Correlator<T>& part : parts_) {
      has_finished = part.run(static_cast<const T*>(buffers[0]), static_cast<const T*>(buffers[1]),
                              static_cast<T*>(buffers[2]), parts_.size() == 1 ? epilogue : nullptr);
    }
    return has_finished;
  }

 private:
  std::list<Correlator<T>> parts_;
};

/// The part of the source's gradient at the positions that leave these remainders by the strides.
Correlation gradient_phase(const ConvolutionShape& shape, const PerAxis& remainders) {
  Correlation phase{
      .rows = shape.outputs, .columns = shape.inputs, .weight_strides = {1, shape.groups * shape.outputs}};
  std::array<Dims, kImageAxes> taps;
  int64_t tap_stride = shape.inputs * shape.groups * shape.outputs;
  int64_t stride = shape.inputs * shape.groups;
  for (int axis = kImageAxes - 1; axis >= 0; --axis) {
    const auto& [points, size, step, shifts, padding, point_padding] = shape.window[axis];
    WindowAxis& turned = phase.window[axis] = {ceil_div(size - remainders[axis], step), points, 1, {}};
    for (int64_t tap = std::ssize(shifts) - 1; tap >= 0; --tap) {
      if ((remainders[axis] - shifts[tap]) % step != 0) continue;
      turned.shifts.push_back((remainders[axis] - shifts[tap]) / step);
      taps[axis].push_back(tap * tap_stride);
    }
    // No tap reaches these positions, so their sums are empty.
    if (turned.shifts.empty()) turned.shifts = {0};
    phase.result_offset += remainders[axis] * stride;
    phase.result_strides[axis] = std::min(step, size) * stride;
    tap_stride *= std::ssize(shifts);
    stride *= size;
  }
  phase.taps = all_sums(taps);
  return phase;
}

}  // namespace

CallPointer make_direct_forward(const ConvolutionShape& shape) {
  const int64_t features = shape.groups * shape.outputs;
  Correlation all{shape.window, shape.inputs, shape.outputs, {}, {features, 1}};
  int64_t taps = 1;
  int64_t stride = features;
  for (int axis = kImageAxes - 1; axis >= 0; stride *= shape.window[axis--].point_room()) {
    taps *= std::ssize(shape.window[axis].shifts);
    all.result_strides[axis] = stride;
  }
  for (int64_t tap = 0; tap < taps; ++tap) all.taps.push_back(tap * shape.inputs * features);
  return make_typed<Correlations>(shape, std::vector{std::move(all)});
}

CallPointer make_direct_backward_data(const ConvolutionShape& shape) {
  const auto count = [&](int axis) { return std::min(shape.window[axis].step, shape.window[axis].size); };
  std::vector<Correlation> phases;
  for (int64_t index = 0; index < count(1) * count(2) * count(3); ++index) {
    phases.push_back(gradient_phase(
        shape, {0, index / count(3) / count(2), index / count(3) % count(2), index % count(3)}));
  }
  return make_typed<Correlations>(shape, std::move(phases));
}

}  // namespace ferrule::runtime::cpu
