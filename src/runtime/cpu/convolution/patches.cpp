#include "runtime/cpu/convolution/patches.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace ferrule::runtime::cpu {
namespace {

/// Fewer would not repay reading the other operand of a product.
constexpr int64_t kLeastPoints = 8 * kBlockRows;

}  // namespace

int64_t point_count(const Window& window) {
  int64_t count = 1;
  for (const WindowAxis& axis : window) count *= axis.points;
  return count;
}

Dims all_sums(const std::array<Dims, kImageAxes>& terms) {
  Dims sums{0};
  for (const Dims& axis : terms) {
    Dims longer;
    longer.reserve(sums.size() * axis.size());
    for (const int64_t sum : sums) {
      for (const int64_t term : axis) longer.push_back(sum + term);
    }
    sums = std::move(longer);
  }
  return sums;
}

std::vector<TermRun> runs_from(std::span<const int64_t> offsets, int64_t depth, int64_t step) {
  std::vector<TermRun> runs;
  for (const int64_t offset : offsets) {
    if (runs.empty() || runs.back().offset + runs.back().depth * step != offset) runs.push_back({offset, 0});
    runs.back().depth += depth;
  }
  return runs;
}

Patches::Patches(Window window, Pixels pixels, int64_t wanted_points, int64_t wanted_bytes)
    : window_(std::move(window)), pixels_(pixels), is_copied_(pixels.copy_pitch > pixels.pitch) {
  int64_t stride = pixels.pitch;
  for (int axis = kImageAxes - 1; axis >= 0; stride *= window_[axis--].room()) {
    const WindowAxis& along = window_[axis];
    image_strides_[axis] = stride;
    is_copied_ |=
        along.shifts.front() < 0 || (along.points - 1) * along.step + along.shifts.back() >= along.size;
  }
  lay_out(wanted_points);
  while (wanted_points >= 2 * kLeastPoints && copy_bytes() > wanted_bytes) lay_out(wanted_points /= 2);
}

void Patches::lay_out(int64_t wanted_points) {
  extents_.fill(1);
  for (cut_axis_ = kImageAxes - 1; cut_axis_ > 0 && window_[cut_axis_].points <= wanted_points; --cut_axis_) {
    extents_[cut_axis_] = window_[cut_axis_].points;
    wanted_points /= extents_[cut_axis_];
  }
  const int64_t length = window_[cut_axis_].points;
  extents_[cut_axis_] = ceil_div(length, ceil_div(length, wanted_points));
  box_count_ = 1;

  std::array<Dims, kImageAxes> points;
  std::array<Dims, kImageAxes> taps;
  copy_elements_ = pixels_.copy_pitch;
  for (int axis = kImageAxes - 1; axis >= 0; --axis) {
    const auto& [count, size, step, shifts, padding, point_padding] = window_[axis];
    const int64_t extent = extents_[axis];
    box_count_ *= ceil_div(count, extent);
    // Where the taps leave most positions out, each tap has its own copy of those that it reads.
    const int64_t covered = (extent - 1) * step + shifts.back() - shifts.front() + 1;
    const int64_t read = extent * std::ssize(shifts);
    const bool is_sparse = is_copied_ && read * 3 < covered * 2;
    spans_[axis].clear();
    if (!is_sparse) spans_[axis].push_back({shifts.front(), covered});
    const int64_t stride = is_copied_ ? copy_elements_ : image_strides_[axis];
    for (const int64_t shift : shifts) {
      taps[axis].push_back((is_sparse ? std::ssize(taps[axis]) * extent : shift - shifts.front()) * stride);
      if (is_sparse && step == 1) spans_[axis].push_back({shift, extent});
      for (int64_t i = 0; is_sparse && step > 1 && i < extent; ++i)
        spans_[axis].push_back({shift + i * step, 1});
    }
    for (int64_t i = 0; i < extent; ++i) points[axis].push_back(i * (is_sparse ? 1 : step) * stride);
    copy_strides_[axis] = copy_elements_;
    copy_elements_ = product({copy_elements_, is_sparse ? read : covered});
  }
  point_offsets_ = all_sums(points);
  tap_offsets_ = all_sums(taps);
}

Patches::Box Patches::box(int64_t index) const {
  Box box{{}, 0, 1};
  int64_t stride = 1;
  for (int axis = kImageAxes - 1; axis >= 0; stride *= window_[axis--].points) {
    const int64_t points = window_[axis].points;
    if (index > 0 && extents_[axis] < points) {
      const int64_t boxes = ceil_div(points, extents_[axis]);
      box.origin[axis] = index % boxes * extents_[axis];
      index /= boxes;
    }
    box.first_point += box.origin[axis] * stride;
    box.points *= std::min(extents_[axis], points - box.origin[axis]);
  }
  return box;
}

int64_t Patches::start(const Box& box) const {
  int64_t offset = 0;
  for (int axis = 0; axis < kImageAxes; ++axis)
    offset += (box.origin[axis] * window_[axis].step + window_[axis].shifts.front()) * image_strides_[axis];
  return offset;
}

void Patches::fill(const Box& box, int axis, const std::byte* image, int64_t features,
                   std::byte* copy) const {
  const int64_t from_stride = image_strides_[axis] * pixels_.element_bytes;
  const int64_t to_stride = copy_strides_[axis] * pixels_.element_bytes;
  for (const Span& span : spans_[axis]) {
    const int64_t first = box.origin[axis] * window_[axis].step + span.first;
    const int64_t begin = std::clamp<int64_t>(-first, 0, span.count);
    const int64_t end = std::clamp(window_[axis].size - first, begin, span.count);
    if (begin > 0) std::memset(copy, 0, begin * to_stride);
    if (axis + 1 < kImageAxes) {
      for (int64_t i = begin; i < end; ++i)
        fill(box, axis + 1, image + (first + i) * from_stride, features, copy + i * to_stride);
    } else if (features == pixels_.pitch && from_stride == to_stride && begin < end) {
      std::memcpy(copy + begin * to_stride, image + (first + begin) * from_stride, (end - begin) * to_stride);
    } else {
      for (int64_t i = begin; i < end; ++i)
        std::memcpy(copy + i * to_stride, image + (first + i) * from_stride,
                    features * pixels_.element_bytes);
    }
    if (end < span.count) std::memset(copy + end * to_stride, 0, (span.count - end) * to_stride);
    copy += span.count * to_stride;
  }
}

}  // namespace ferrule::runtime::cpu
