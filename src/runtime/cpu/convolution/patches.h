// Windows that slide over an image, as rows of a matrix product.
#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "base/type.h"
#include "runtime/cpu/gemm_kernels.h"

namespace ferrule::runtime::cpu {

/// Along this axis, tap t of point i reads position `i * step + shifts[t]`, or zero outside [0, size).
struct WindowAxis {
  int64_t points = 1;
  int64_t size = 1;
  int64_t step = 1;
  /// Ascending.
  Dims shifts{0};
  /// What the arrays of the image and of the points have beyond `size` and `points`.
  int64_t padding = 0;
  int64_t point_padding = 0;

  int64_t room() const { return size + padding; }
  int64_t point_room() const { return points + point_padding; }
};

/// The batch and three spatial axes.
inline constexpr int kImageAxes = 4;
using Window = std::array<WindowAxis, kImageAxes>;
using PerAxis = std::array<int64_t, kImageAxes>;

int64_t point_count(const Window& window);

/// All sums of one term for each axis, with the last axis varying fastest.
Dims all_sums(const std::array<Dims, kImageAxes>& terms);

/// The runs that visit `depth` elements, `step` apart, from each of the offsets.
std::vector<TermRun> runs_from(std::span<const int64_t> offsets, int64_t depth, int64_t step);

/// Cuts the points into boxes of one shape, each a range of the points in their order. A box's part of the
/// image is copied, with its padding, so that every point finds its taps at the same offsets.
class Patches {
 public:
  /// In elements, but for the first.
  struct Pixels {
    int64_t element_bytes;
    /// The distance between pixels in the image, and in the copy.
    int64_t pitch;
    int64_t copy_pitch;
  };

  struct Box {
    PerAxis origin;
    int64_t first_point;
    /// The last box along an axis may have only the first of the points.
    int64_t points;
  };

  static constexpr int64_t kAnySize = INT64_MAX;

  /// A box has up to `wanted_points`, and fewer where that helps to keep its copy within `wanted_bytes`.
  Patches(Window window, Pixels pixels, int64_t wanted_points, int64_t wanted_bytes = level2_bytes() / 4);

  int64_t box_count() const { return box_count_; }
  Box box(int64_t index) const;
  const PerAxis& extents() const { return extents_; }
  int64_t copy_bytes() const { return is_copied_ ? copy_elements_ * pixels_.element_bytes : 0; }

  /// Returns where a box's offsets count from: in the copy, or in the image where it needs none. Only the
  /// first `features` of each pixel are valid.
  template <typename T>
  const T* gather(const Box& box, const T* image, int64_t features, T* copy) const {
    if (is_copied_)
      fill(box, 0, reinterpret_cast<const std::byte*>(image), features, reinterpret_cast<std::byte*>(copy));
    return is_copied_ ? copy : image + start(box);
  }

  const Dims& point_offsets() const { return point_offsets_; }
  const Dims& tap_offsets() const { return tap_offsets_; }

 private:
  /// Positions of the copy that hold consecutive ones of the image, from `first` past the box's origin.
  struct Span {
    int64_t first;
    int64_t count;
  };

  void lay_out(int64_t wanted_points);
  int64_t start(const Box& box) const;
  void fill(const Box& box, int axis, const std::byte* image, int64_t features, std::byte* copy) const;

  Window window_;
  Pixels pixels_;
  bool is_copied_ = false;
  /// Boxes have one point along the axes before this one, and all along those after it.
  int cut_axis_ = 0;
  PerAxis extents_{};
  int64_t box_count_ = 1;
  PerAxis image_strides_{};
  PerAxis copy_strides_{};
  int64_t copy_elements_ = 0;
  std::array<std::vector<Span>, kImageAxes> spans_;
  Dims point_offsets_;
  Dims tap_offsets_;
};

}  // namespace ferrule::runtime::cpu
