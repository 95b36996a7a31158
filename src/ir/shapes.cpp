#include "ir/shapes.h"

#include <algorithm>
#include <bitset>

#include "ir/verify.h"

namespace ferrule::ir {
namespace {

using Wide = __int128_t;

void require_one_each(std::string_view what, const Dims& list, const Dims& dims) {
  require(list.size() == dims.size(), "expected ", what, " for ", dims.size(), " axes, found ", list);
}

}  // namespace

void require_axes(std::string_view what, const Dims& axes, int64_t rank) {
  require(rank <= kMaxRank, what, " implies a rank of ", rank, ", above the limit of ", kMaxRank);
  std::bitset<kMaxRank> seen;
  for (int64_t axis : axes) {
    require(axis >= 0 && axis < rank && !seen[axis], "expected ", what, " to be distinct axes below ", rank,
            ", found ", axes);
    seen[axis] = true;
  }
}

int64_t bounded(__int128_t size) {
  if (size > kMaxExtent || size < -kMaxExtent) {
    fail(Code::ResourceExhausted, "an axis would be longer than the limit of ", kMaxExtent);
  }
  return static_cast<int64_t>(size);
}

int64_t padded_size(int64_t size, int64_t dilation, int64_t low, int64_t high) {
  return bounded(Wide{low} + high + (size == 0 ? 0 : bounded((Wide{size} - 1) * dilation + 1)));
}

Dims broadcast_dims(const Dims& a, const Dims& b) {
  if (a.size() < b.size()) return broadcast_dims(b, a);
  Dims dims = a;
  for (size_t i = 0; i < b.size(); ++i) {
    int64_t& size = dims[a.size() - b.size() + i];
    if (size == 1) size = b[i];
    require(size == b[i] || b[i] == 1, "the shapes ", a, " and ", b, " do not broadcast");
  }
  return dims;
}

Dims transposed_dims(const Dims& dims, const Dims& permutation) {
  require_one_each("a permutation", permutation, dims);
  require_axes("the permutation", permutation, std::ssize(dims));
  return pick(dims, permutation);
}

Dims reduced_dims(const Dims& dims, const Dims& axes) {
  return pick(dims, other_axes(std::ssize(dims), axes));
}

Dims concatenated_dims(const std::vector<Dims>& pieces, int64_t axis) {
  require(!pieces.empty(), "expected something to join");
  Dims dims = pieces[0];
  require_axes("dimension", {axis}, std::ssize(dims));
  int64_t total = 0;
  for (const Dims& piece : pieces) {
    if (piece.size() == dims.size()) dims[axis] = piece[axis];
    require(piece == dims, "the shapes ", pieces[0], " and ", piece, " cannot be joined along dimension ",
            axis);
    total = bounded(Wide{total} + piece[axis]);
  }
  dims[axis] = total;
  return dims;
}

Dims padded_dims(const Dims& dims, const Dims& low, const Dims& high, const Dims& interior) {
  for (const Dims* list : {&low, &high, &interior}) require_one_each("padding", *list, dims);
  Dims padded;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    padded.push_back(padded_size(dims[axis], bounded(interior[axis]) + 1, low[axis], high[axis]));
    require(padded.back() >= 0, "the padding from ", low, " to ", high, " leaves a negative size of ", dims);
  }
  return padded;
}

Dims sliced_dims(const Dims& dims, const Dims& starts, const Dims& limits, const Dims& strides) {
  const size_t rank = dims.size();
  require(starts.size() == rank && limits.size() == rank && strides.size() == rank, "expected ", rank,
          " starts, limits and strides, found ", starts, ", ", limits, " and ", strides);
  Dims sizes;
  for (size_t i = 0; i < rank; ++i) {
    require(starts[i] >= 0 && starts[i] <= limits[i] && limits[i] <= dims[i] && strides[i] > 0,
            "the range from ", starts, " to ", limits, " by ", strides, " does not lie in the shape ", dims);
    sizes.push_back(limits[i] == starts[i] ? 0 : (limits[i] - starts[i] - 1) / strides[i] + 1);
  }
  return sizes;
}

Dims window_counts(const Dims& dims, const WindowGeometry& geometry) {
  const auto& [sizes, strides, dilations, low, high, base_dilations] = geometry;
  require_one_each("a window", sizes, dims);
  Dims counts;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    const auto setting = [&](const Dims& list, int64_t neutral) {
      if (!list.empty()) require_one_each("a window's settings", list, dims);
      return list.empty() ? neutral : list[axis];
    };
    const int64_t stride = setting(strides, 1);
    require(stride > 0, "the strides ", strides, " are not positive");
    const int64_t size =
        padded_size(dims[axis], setting(base_dilations, 1), setting(low, 0), setting(high, 0));
    const int64_t span = padded_size(sizes[axis], setting(dilations, 1), 0, 0);
    counts.push_back(size <= 0 || size < span ? 0 : (size - span) / stride + 1);
  }
  return counts;
}

Dims gathered_dims(const Dims& indices, int64_t vector_axis, const Dims& slice_sizes, const Dims& dropped,
                   const Dims& offset_axes) {
  Dims dims = reduced_dims(indices, {vector_axis});
  const Dims offsets = reduced_dims(slice_sizes, dropped);
  require_one_each("offset_dims", offset_axes, offsets);
  require_axes("offset_dims", offset_axes, std::ssize(dims) + std::ssize(offsets));
  require(std::ranges::is_sorted(offset_axes), "expected offset_dims to ascend, found ", offset_axes);
  for (size_t i = 0; i < offsets.size(); ++i) dims.insert(dims.begin() + offset_axes[i], offsets[i]);
  return dims;
}

Dims dot_dims(const Dims& lhs, const Dims& rhs, const Dims& lhs_batch, const Dims& rhs_batch,
              const Dims& lhs_contracting, const Dims& rhs_contracting) {
  const Dims lhs_paired = join(lhs_batch, lhs_contracting);
  const Dims rhs_paired = join(rhs_batch, rhs_contracting);
  require_axes("the batch and contracting axes", lhs_paired, std::ssize(lhs));
  require_axes("the batch and contracting axes", rhs_paired, std::ssize(rhs));
  const auto require_same = [&](const char* what, const Dims& left, const Dims& right) {
    require(left == right, "expected the ", what, " sizes on the right to be ", left, ", found ", right);
  };
  require_same("batch", pick(lhs, lhs_batch), pick(rhs, rhs_batch));
  require_same("contracting", pick(lhs, lhs_contracting), pick(rhs, rhs_contracting));
  return join(join(pick(lhs, lhs_batch), reduced_dims(lhs, lhs_paired)), reduced_dims(rhs, rhs_paired));
}

Dims convolved_dims(const Dims& input, const Dims& kernel, const Dims& output_layout, int64_t batch_groups,
                    WindowGeometry geometry) {
  require(input.size() >= 2, "expected an input with batch and feature axes, found ", input);
  require_one_each("a kernel", kernel, input);
  require_one_each("an output layout", output_layout, input);
  require_axes("the output layout", output_layout, std::ssize(input));
  require(batch_groups > 0 && input[0] % batch_groups == 0, "cannot split a batch of ", input[0], " into ",
          batch_groups, " groups");
  geometry.sizes.assign(kernel.begin() + 2, kernel.end());
  const Dims sizes =
      join({input[0] / batch_groups, kernel[0]}, window_counts({input.begin() + 2, input.end()}, geometry));
  Dims dims(sizes.size());
  for (size_t i = 0; i < sizes.size(); ++i) dims[output_layout[i]] = sizes[i];
  return dims;
}

Dims half_spectrum_dims(Dims signal) {
  require(!signal.empty(), "expected an axis to transform");
  if (signal.back() > 0) signal.back() = signal.back() / 2 + 1;
  return signal;
}

Dims bitcast_dims(Dims dims, int from_bits, int to_bits) {
  require(from_bits > 0 && to_bits > 0, "expected arrays");
  if (from_bits > to_bits) dims.push_back(from_bits / to_bits);
  if (from_bits < to_bits) {
    require(!dims.empty(), "a bitcast to a wider type consumes an axis");
    dims.pop_back();
  }
  return dims;
}

}  // namespace ferrule::ir
