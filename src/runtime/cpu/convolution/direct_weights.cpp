// The gradient for the weights is a product with a row for each tap and feature of the source, which sums
// over the points of the destination.
#include <algorithm>

#include "runtime/cpu/convolution/methods.h"

namespace ferrule::runtime::cpu {
namespace {

constexpr int64_t kBoxPoints = 256;
/// The bytes in a task's row of the destination, so that a box of them stays in the cache.
constexpr int64_t kColumnBytes = 1024;
/// Pixels that lie a multiple of this apart fall into so few sets that they drive each other from the caches.
constexpr int64_t kConflictingPitch = 512;

template <typename T>
class BackwardWeights final : public LibraryCall {
 public:
  explicit BackwardWeights(const ConvolutionShape& shape)
      : is_depthwise_(shape.is_depthwise()),
        groups_(is_depthwise_ ? 1 : shape.groups),
        inputs_(shape.inputs),
        features_(shape.groups * shape.inputs),
        columns_(is_depthwise_ ? shape.groups : shape.outputs),
        kernels_(gemm_kernels<T>(narrowest_isa(shape.isa, columns_ * sizeof(T)))),
        patches_(shape.window,
                 {sizeof(T), features_, features_ + (conflicts(features_) ? kLineElements<T> : 0)},
                 kBoxPoints),
        sum_(patches_.box_count(), std::ssize(patches_.tap_offsets()) * features_ * shape.outputs,
             shape.isa) {
    for (const int64_t tap : patches_.tap_offsets()) {
      for (int64_t input = 0; input < inputs_; ++input) row_offsets_.push_back(tap + input);
    }
    const Dims& points = patches_.point_offsets();
    if (points.size() > 1) step_ = points[1] - points[0];
    runs_ = runs_from(points, 1, step_);
    last_runs_ = runs_from(std::span(points).first(patches_.box(patches_.box_count() - 1).points), 1, step_);

    const int64_t rows = std::ssize(row_offsets_);
    const int64_t panels = ceil_div(columns_, kernels_.panel);
    const int64_t wanted = ceil_div(wanted_tasks(), sum_.slices());
    task_columns_ = ceil_div(panels, ceil_div(columns_ * sizeof(T), kColumnBytes)) * kernels_.panel;
    const int64_t row_parts = ceil_div(wanted, ceil_div(columns_, task_columns_));
    task_rows_ = std::max<int64_t>(ceil_div(rows, row_parts * kBlockRows), 8) * kBlockRows;
    cycles_ = 0.5 * point_count(shape.window) / sum_.slices() * groups_ * std::min(rows, task_rows_) *
              ceil_div(std::min(columns_, task_columns_), kernels_.lanes);
  }

  void run(void* const* buffers) const override {
    const int64_t column_parts = ceil_div(columns_, task_columns_);
    const auto add_up = [&](int64_t slice, int64_t part, T* sums) {
      run_task(static_cast<const T*>(buffers[0]), static_cast<const T*>(buffers[1]), slice,
               part / column_parts * task_rows_, part % column_parts * task_columns_, sums);
    };
    sum_.run(ceil_div(std::ssize(row_offsets_), task_rows_) * column_parts, cycles_,
             static_cast<T*>(buffers[2]), std::cref(add_up));
  }

 private:
  static bool conflicts(int64_t pitch) { return pitch * sizeof(T) % kConflictingPitch == 0; }

  void run_task(const T* source, const T* destination, int64_t slice, int64_t row, int64_t column,
                T* sums) const {
    const int64_t pitch = groups_ * columns_;
    Product<T> product{.rows = std::min(task_rows_, std::ssize(row_offsets_) - row),
                       .columns = std::min(task_columns_, columns_ - column),
                       .a_rows = {0, row_offsets_.data() + row},
                       .a_step = step_,
                       .b_stride = pitch,
                       .c_rows = {pitch}};
    const bool packs = product.rows > 3 * kBlockRows && pitch > 2 * kernels_.panel;
    const int64_t width = kernels_.width(product.columns);
    const Scratch copy(patches_.copy_bytes());
    const Scratch packing(packs ? patches_.point_offsets().size() * task_columns_ * sizeof(T) : 0);
    for (int64_t index = sum_.first_box(slice); index < sum_.first_box(slice + 1); ++index) {
      const Patches::Box box = patches_.box(index);
      const T* patch = is_depthwise_ ? patches_.gather(box, source + column, product.columns, copy.data<T>())
                                     : patches_.gather(box, source, features_, copy.data<T>());
      product.runs = box.points == patches_.point_offsets().size() ? runs_ : last_runs_;
      for (int64_t group = 0; group < groups_; ++group) {
        product.a = patch + group * inputs_;
        product.b = destination + box.first_point * pitch + group * columns_ + column;
        product.c = sums + row * pitch + group * columns_ + column;
        if (packs) {
          const Panels<T> panels{packing.data<T>(), box.points, product.columns, width};
          kernels_.pack(product.b, {pitch, 1}, &panels);
          product.b = panels.data;
          product.b_stride = width;
          product.panel_stride = panels.stride;
        }
        (is_depthwise_ ? kernels_.multiply_columnwise : kernels_.multiply)(product);
      }
      product.accumulates = true;
    }
  }

  /// A depthwise convolution counts as one group, with a column for each feature.
  bool is_depthwise_;
  int64_t groups_;
  int64_t inputs_;
  int64_t features_;
  int64_t columns_;
  const GemmKernels<T>& kernels_;
  Patches patches_;
  SlicedSum<T> sum_;
  Dims row_offsets_;
  /// The points of a whole box, and of the last along an axis.
  std::vector<TermRun> runs_;
  std::vector<TermRun> last_runs_;
  int64_t step_ = 1;
  int64_t task_rows_ = 1;
  int64_t task_columns_ = 1;
  double cycles_ = 0;
};

}  // namespace

CallPointer make_direct_backward_weights(const ConvolutionShape& shape) {
  return make_typed<BackwardWeights>(shape);
}

}  // namespace ferrule::runtime::cpu
