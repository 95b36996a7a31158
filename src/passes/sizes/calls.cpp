#include "passes/sizes/calls.h"

#include <algorithm>

#include "base/calls/attention.h"
#include "base/calls/box.h"
#include "base/calls/convolution.h"
#include "base/calls/matmul.h"

namespace ferrule::passes::sizes {
namespace {

using namespace ir;

/// What a call works on, as a strided part of a dense array.
class View {
 public:
  View(const Dims& dims, const StridedOperand& operand, Dims sizes)
      : dims_(dims), array_strides_(strides_of(dims)), operand_(operand), sizes_(std::move(sizes)) {}

  /// What the call reads of the array where it stops at these bounds of the view.
  Bounds read(const Bounds& bounds) const {
    Bounds needed(dims_.size());
    for (size_t axis = 0; axis < sizes_.size(); ++axis) {
      const std::optional<Place> place = bounds[axis].is_whole() ? std::nullopt : place_of(axis);
      const int64_t stride = operand_.strides[axis];
      if (place) needed[place->axis] = bounds[axis].mapped(stride, place->most + 1 - stride, place->stride);
    }
    return needed;
  }

  /// From where an axis of the view holds only zeros.
  Bound zeros_from(size_t axis, const Facts& facts) const {
    const std::optional<Place> place = place_of(axis);
    const Tail* tail = place ? facts.tail(place->axis) : nullptr;
    return tail && is_zero(tail->value) ? tail->bound.mapped(place->stride, 0, operand_.strides[axis])
                                        : Bound();
  }

 private:
  /// The outermost axis of the array that an axis of the view runs along, and the most that the view's other
  /// axes add to an offset within that.
  struct Place {
    int64_t axis = 0;
    int64_t stride = 0;
    int64_t most = 0;
  };

  std::optional<Place> place_of(size_t axis) const {
    const int64_t span = (sizes_[axis] - 1) * operand_.strides[axis];
    if (span == 0) return std::nullopt;
    Place place;
    while (array_strides_[place.axis] > span) ++place.axis;
    place.stride = array_strides_[place.axis];
    const int64_t block = place.stride * dims_[place.axis];
    place.most = operand_.offset % block;
    for (size_t other = 0; other < sizes_.size(); ++other) {
      if (other != axis && operand_.strides[other] % block != 0)
        place.most += (sizes_[other] - 1) * operand_.strides[other];
    }
    return place.most + span < block ? std::optional(place) : std::nullopt;
  }

  const Dims& dims_;
  const Dims array_strides_;
  const StridedOperand& operand_;
  const Dims sizes_;
};

/// An axis of a product's result, with its strides in the three arrays.
struct ProductAxis {
  int64_t size = 1;
  std::array<int64_t, 3> strides{};
  Bound bound;
};

/// Lowering has merged axes. Each that has a bound becomes the outermost of a piece, the innermost piece
/// first.
std::vector<ProductAxis> split_at_bounds(const ProductAxis& merged, const Dims& dims, const Bounds& needed) {
  std::vector<ProductAxis> pieces{merged};
  const Dims strides = strides_of(dims);
  for (size_t axis = dims.size(); axis-- > 0;) {
    ProductAxis rest = pieces.back();
    const int64_t step = rest.strides[2];
    const int64_t block = strides[axis] * dims[axis];
    if (needed[axis].is_whole() || dims[axis] == 1 || rest.size == 1 || strides[axis] % step != 0 ||
        rest.size * step % block != 0)
      continue;
    pieces.back() = {block / step, rest.strides, needed[axis].mapped(strides[axis] / step)};
    rest.size /= pieces.back().size;
    for (int64_t& stride : rest.strides) stride *= pieces.back().size;
    if (rest.size == 1) break;
    pieces.push_back(rest);
  }
  return pieces;
}

ShortenedCall shorten_product(const Op& call, const CallSpec& spec, const Bounds& needed,
                              const std::vector<Facts>& facts) {
  CallSpec plain = spec;
  plain.operands.resize(2);
  // A GPU may write f32 for 16-bit operands.
  plain.results[0].element = plain.operands[0].element;
  const bool is_narrow = spec.target == NarrowMatmulSpec::kTarget;
  MatmulSpec product = is_narrow ? read_narrow_matmul(spec).product : read_matmul(plain);
  // Scales go by the position in the whole matrix, and the buffer of a packed one has other axes.
  const bool reads_all_of_b =
      is_narrow && (spec.operands.size() > 2 || spec.operands[1].element == ElementType::U8);
  auto& [a, b, c] = product.operands;
  std::vector<ProductAxis> batch;
  // The pieces from `kept` on join the batch.
  const auto split = [&](const ProductAxis& merged, size_t kept) {
    const std::vector<ProductAxis> pieces = split_at_bounds(merged, spec.results[0].dims, needed);
    batch.insert(batch.end(), pieces.rbegin(), pieces.rend() - kept);
    return pieces[0];
  };
  const size_t rank = product.batch.size();
  for (size_t i = 0; i < rank; ++i) split({product.batch[i], {a.strides[i], b.strides[i], c.strides[i]}}, 0);
  ProductAxis columns{product.n, {0, b.strides[rank + 1], c.strides[rank + 1]}};
  if (!reads_all_of_b) columns = split(columns, 1);
  const ProductAxis rows = split({product.m, {a.strides[rank], 0, c.strides[rank]}}, 1);

  product.m = rows.size;
  product.n = columns.size;
  product.batch.clear();
  Bounds bounds;
  for (StridedOperand& operand : product.operands)
    operand.strides.erase(operand.strides.begin(), operand.strides.end() - 2);
  for (const ProductAxis& axis : batch) {
    product.batch.push_back(axis.size);
    bounds.push_back(axis.bound);
    for (size_t i = 0; i < axis.strides.size(); ++i)
      product.operands[i].strides.insert(product.operands[i].strides.end() - 2, axis.strides[i]);
  }
  const auto with = [&](const Bounds& more) {
    Bounds all = bounds;
    all.insert(all.end(), more.begin(), more.end());
    return all;
  };
  const View left(spec.operands[0].dims, a, join(product.batch, {product.m, product.k}));
  const View right(spec.operands[1].dims, b, join(product.batch, {product.k, product.n}));
  const Bound terms = reads_all_of_b ? Bound()
                                     : left.zeros_from(batch.size() + 1, facts[call.operands[0]]) |
                                           right.zeros_from(batch.size(), facts[call.operands[1]]);
  ShortenedCall shortened{spec.config};
  for (const Attributes changed = product.config(); const NamedAttribute& entry : changed.entries())
    shortened.config.set(entry);
  for (const Type& operand : spec.operands)
    shortened.operands.push_back(is_narrow ? Bounds(operand.rank()) : needed);
  shortened.operands[0] = left.read(with({rows.bound, terms}));
  if (!reads_all_of_b) shortened.operands[1] = right.read(with({terms, columns.bound}));
  shortened.config.set(kCallBounds, write_bounds(with({rows.bound, columns.bound, terms})));
  return shortened;
}

ShortenedCall shorten_convolution(const Op& call, const CallSpec& spec, const Bounds& needed,
                                  const std::vector<Facts>& facts) {
  using enum ConvolutionSpec::Kind;
  const bool is_on_gpu = spec.target == ConvolutionSpec::kGpuTarget;
  const ConvolutionSpec convolution =
      read_convolution(spec, is_on_gpu ? DestinationAxis::First : DestinationAxis::Last);
  const int64_t rank = std::ssize(convolution.source);
  Bounds windows(rank);
  Bounds source(rank);
  // cuDNN takes dense images, so only the batch can be cut short.
  for (int64_t axis = 0; axis < (is_on_gpu ? 1 : rank - 1); ++axis) {
    const int64_t stride = axis == 0 ? 1 : convolution.strides[axis - 1];
    const int64_t reach = axis == 0 ? 0 : convolution.source_reach(axis - 1);
    if (convolution.kind == Forward) {
      windows[axis] = needed[axis];
    } else if (convolution.kind == BackwardData) {
      windows[axis] = needed[axis].mapped(1, axis == 0 ? 0 : convolution.low[axis - 1], stride);
    } else if (const Tail* tail = facts[call.operands[1]].tail(axis); tail && is_zero(tail->value)) {
      windows[axis] = tail->bound;
    }
    source[axis] = windows[axis].mapped(stride, reach);
  }
  std::vector<Bounds> arrays(3, Bounds(rank));
  arrays[convolution.positions()[0]] = source;
  arrays[convolution.positions()[2]] = windows;
  arrays.pop_back();
  ShortenedCall shortened{spec.config, arrays};
  shortened.config.set(kCallBounds, write_bounds(windows));
  return shortened;
}

ShortenedCall shorten_attention(const Op& call, const CallSpec& spec, const Needs& needs,
                                const std::vector<Facts>& facts) {
  using enum AttentionSpec::Array;
  constexpr size_t kQueries = 3;
  const AttentionSpec attention = read_attention(spec);
  const Dims& stored = spec.results[0].dims;
  const Dims strides = strides_of(stored);
  // The need of the batch or of the queries, which is an axis of each result.
  const auto need_along = [&](size_t axis, size_t in_sums) {
    Bound output;
    for (size_t own = 0; needs[0] && own < stored.size(); ++own) {
      if (stored[own] == attention.rows[axis] && strides[own] == attention.arrays[Output].strides[axis])
        output = (*needs[0])[own];
    }
    const Bound sums = needs[1] && needs[1]->size() == kQueries ? (*needs[1])[in_sums] : Bound();
    return needs[0] && needs[1] ? output | sums : needs[0] ? output : sums;
  };
  const Bounds rows{need_along(0, 0), {}, {}, need_along(kQueries, 2)};
  const Bound& keys = facts[call.operands[kKeyCountOperand]].size;
  ShortenedCall shortened{spec.config, std::vector<Bounds>(call.operands.size())};
  shortened.config.set(kCallBounds, write_bounds(rows));
  for (const auto array : {Query, Key, Value, Mask, Bias}) {
    if (array >= call.operands.size()) continue;
    Bounds bounds = rows;
    bounds.push_back(array >= Mask ? keys : Bound());
    if (array == Key || array == Value) bounds[kQueries] = keys;
    const StridedOperand part{attention.arrays[array].offset, join(attention.arrays[array].strides, {1})};
    shortened.operands[array] = View(spec.operands[array].dims, part, attention.sizes(array)).read(bounds);
  }
  return shortened;
}

}  // namespace

std::optional<ShortenedCall> shorten_call(const Region& region, const Op& call, const Needs& needs,
                                          const std::vector<Facts>& facts) {
  if (!call.attributes.has(attr::config) || call.attributes[attr::config].has(kCallBounds))
    return std::nullopt;
  const CallSpec spec{call.attributes[attr::target], region.types(call.operands), region.types(call.results),
                      call.attributes[attr::config]};
  if (spec.target == AttentionSpec::kTarget) return shorten_attention(call, spec, needs, facts);
  const bool multiplies = spec.target == MatmulSpec::kTarget || spec.target == NarrowMatmulSpec::kTarget;
  const bool convolves =
      spec.target == ConvolutionSpec::kTarget || spec.target == ConvolutionSpec::kGpuTarget;
  if ((!multiplies && !convolves) || call.operands.size() < 2 || needs.size() != 1 || !needs[0])
    return std::nullopt;
  ShortenedCall shortened =
      (multiplies ? shorten_product : shorten_convolution)(call, spec, *needs[0], facts);
  return shortened.config[kCallBounds].empty() ? std::nullopt : std::optional(std::move(shortened));
}

}  // namespace ferrule::passes::sizes
