// The shape that each op gives: the one statement of it, for the builder, the verifier, the refiner of
// dynamic shapes and PyTorch's converters.
//
// Each function checks what it relies on, and throws InvalidArgument without naming the op, or
// ResourceExhausted where an axis would pass kMaxExtent.
#pragma once

#include <vector>

#include "base/type.h"

namespace ferrule::ir {

/// Windows that slide over some axes. Each list has an entry for each of those.
struct WindowGeometry {
  Dims sizes;
  Dims strides;
  Dims dilations;
  /// Of the array: the padding at its ends, and then the spacing of its elements.
  Dims low;
  Dims high;
  Dims base_dilations;
};

/// As NumPy broadcasts.
Dims broadcast_dims(const Dims& a, const Dims& b);
Dims transposed_dims(const Dims& dims, const Dims& permutation);
Dims reduced_dims(const Dims& dims, const Dims& axes);
Dims concatenated_dims(const std::vector<Dims>& pieces, int64_t axis);
Dims padded_dims(const Dims& dims, const Dims& low, const Dims& high, const Dims& interior);
Dims sliced_dims(const Dims& dims, const Dims& starts, const Dims& limits, const Dims& strides);
/// How many windows fit along each axis. An empty list of the geometry, but for `sizes`, is neutral.
Dims window_counts(const Dims& dims, const WindowGeometry& geometry);
/// `dropped` are the operand's collapsed and batching axes.
Dims gathered_dims(const Dims& indices, int64_t vector_axis, const Dims& slice_sizes, const Dims& dropped,
                   const Dims& offset_axes);
Dims dot_dims(const Dims& lhs, const Dims& rhs, const Dims& lhs_batch, const Dims& rhs_batch,
              const Dims& lhs_contracting, const Dims& rhs_contracting);
/// `input` and `kernel` are in the order of their layouts. The geometry's sizes are taken from the kernel.
Dims convolved_dims(const Dims& input, const Dims& kernel, const Dims& output_layout, int64_t batch_groups,
                    WindowGeometry geometry);
/// Of the spectrum of a real signal.
Dims half_spectrum_dims(Dims signal);
/// Of the same bits as elements of another width.
Dims bitcast_dims(Dims dims, int from_bits, int to_bits);

/// The length of an axis once `dilation - 1` holes lie between its elements and its ends are padded.
int64_t padded_size(int64_t size, int64_t dilation, int64_t low, int64_t high);
/// An exact size, which must lie within kMaxExtent of zero.
int64_t bounded(__int128_t size);
/// The axes are distinct and below `rank`.
void require_axes(std::string_view what, const Dims& axes, int64_t rank);

}  // namespace ferrule::ir
