// Dots become strided matrix products, which read through transposes and slices without a copy.
#include <algorithm>

#include "base/calls/matmul.h"
#include "passes/library/lowerings.h"
#include "passes/library/narrow_operand.h"
#include "passes/library/views.h"

namespace ferrule::passes::library {
namespace {

using namespace ir;

/// How many of the last axes are evenly spaced, and so act as one, under both sets of strides.
size_t merging_axes(const Dims& sizes, const Dims& strides, const Dims& other_strides) {
  size_t first = sizes.size() - 1;
  while (first > 0 && strides[first - 1] == strides[first] * sizes[first] &&
         other_strides[first - 1] == other_strides[first] * sizes[first]) {
    --first;
  }
  return sizes.size() - first;
}

/// Free axes that do not merge become batch axes, if that leaves matrices of a decent size.
bool merges_enough(const Dims& sizes, const Dims& strides, const Dims& other_strides) {
  const size_t count = merging_axes(sizes, strides, other_strides);
  return count == sizes.size() || product({sizes.end() - count, sizes.end()}) >= 64;
}

/// One operand, with its axes that are longer than 1 by role.
struct Side {
  Value value = 0;
  Dims dims;
  Dims batch;
  Dims free;
  Dims contracting;
  /// Where its free axes are in the result.
  Dims result_axes;
  View view;

  Side(const Region& region, const Op& op, int operand, int64_t first_result_axis)
      : value(op.operands[operand]),
        dims(region.type(value).dims),
        batch(op.attributes[operand == 0 ? attr::lhs_batch : attr::rhs_batch]),
        contracting(op.attributes[operand == 0 ? attr::lhs_contracting : attr::rhs_contracting]) {
    for (const int64_t axis : other_axes(dims.size(), join(batch, contracting))) {
      if (dims[axis] > 1) {
        free.push_back(axis);
        result_axes.push_back(first_result_axis);
      }
      ++first_result_axis;
    }
    std::erase_if(contracting, [&](int64_t axis) { return dims[axis] == 1; });
  }

  /// Makes a vector a matrix of one row or column. `result_axis` stands for an axis that the result lacks.
  void ensure_free_axis(Builder& builder, int64_t result_axis) {
    if (!free.empty()) return;
    free = {std::ssize(dims)};
    result_axes = {result_axis};
    dims.push_back(1);
    value = builder.reshape(value, dims);
  }

  Dims free_sizes() const { return pick(dims, free); }

  bool suits(const Dims& strides, const Dims& result_strides) const {
    const Dims summed = pick(strides, contracting);
    const bool is_in_panels =
        free.size() == 2 && strides[free[1]] == 1 && summed.back() == dims[free[1]] && dims[free[1]] >= 8;
    return merging_axes(pick(dims, contracting), summed, summed) == contracting.size() &&
           (is_in_panels ||
            merges_enough(free_sizes(), pick(strides, free), pick(result_strides, result_axes))) &&
           std::min(summed.back(), strides[free.back()]) == 1;
  }

  /// Copies the operand only where its layout leaves no choice. `inner` is then the axes that come last.
  void choose_view(Builder& builder, ElementType element, const Dims& result_strides, const Dims& inner) {
    value = builder.convert(value, element);
    view = deep_view(builder.region(), value);
    if (suits(view.strides, result_strides)) return;
    view = dense_view(builder.region(), value);
    if (suits(view.strides, result_strides)) return;
    const Dims permutation = join(other_axes(dims.size(), inner), inner);
    const Dims strides = strides_of(pick(dims, permutation));
    view.base = builder.transpose(value, permutation);
    for (size_t i = 0; i < permutation.size(); ++i) view.strides[permutation[i]] = strides[i];
  }
};

/// Generated loops win on small matrices, and where an element takes part in only a few products.
/// `least` is the products from which a call repays its overhead.
bool worth_a_call(int64_t m, int64_t n, int64_t k, double least) {
  Dims sorted{m, n, k};
  std::ranges::sort(sorted);
  return sorted[0] > 1 && k > 2 && sorted[1] > 8 && static_cast<double>(m) * n * k > least;
}

/// Whether a vector's product with this matrix adds up long rows from beyond the level-2 cache. The library
/// fetches those ahead.
bool streams_rows(const Region& region, const Side& matrix, const Caches& caches) {
  constexpr int64_t kLeastRow = 128;
  if (matrix.free.empty() || matrix.contracting.empty()) return false;
  const int64_t row = product(matrix.free_sizes());
  const int64_t rows = product(pick(matrix.dims, matrix.contracting));
  const View view = deep_view(region, matrix.value);
  const Op* source = region.producer(view.base);
  // Generated code may never have to store a matrix that it computes.
  return (!source || source->opcode == Opcode::Constant) && view.strides[matrix.free.back()] == 1 &&
         row >= kLeastRow && rows > 8 &&
         rows * row * byte_width(region.type(matrix.value).element) >= 4 * caches.level2;
}

/// The strides of an array of `dims` that is stored with its long axes in this order, and a last one of
/// zero.
Dims strides_in_order(const Dims& dims, const Dims& order) {
  const Dims ordered = strides_of(pick(dims, order));
  Dims strides(dims.size() + 1);
  for (size_t i = 0; i < order.size(); ++i) strides[order[i]] = ordered[i];
  return strides;
}

/// A small result has too few tiles to share among threads, so a long sum is cut into this many equal slices.
int64_t slice_count(const Type& result, int64_t k) {
  constexpr int64_t kLeastTerms = 1024;
  constexpr int64_t kMostSlices = 64;
  constexpr int64_t kMostBytes = 1 << 20;
  constexpr int64_t kFewestSlices = 4;
  int64_t count = std::min({k / kLeastTerms, kMostBytes / result.bytes(), kMostSlices});
  while (count >= kFewestSlices && k % count != 0) --count;
  return count >= kFewestSlices ? count : 1;
}

/// The slices of the sum are the first batch axis, and their results lie `size` apart.
MatmulSpec describe_product(const Side& lhs, const Side& rhs, const Dims& result_strides, int64_t slices,
                            int64_t size) {
  Dims sizes;
  Dims a;
  Dims b;
  Dims c;
  const auto add_batch_axis = [&](int64_t size, int64_t a_stride, int64_t b_stride, int64_t c_stride) {
    if (size == 1) return;
    sizes.push_back(size);
    a.push_back(a_stride);
    b.push_back(b_stride);
    c.push_back(c_stride);
  };
  const int64_t terms = product(pick(lhs.dims, lhs.contracting)) / slices;
  add_batch_axis(slices, terms * lhs.view.strides[lhs.contracting.back()],
                 terms * rhs.view.strides[rhs.contracting.back()], size);
  for (size_t i = 0; i < lhs.batch.size(); ++i) {
    add_batch_axis(lhs.dims[lhs.batch[i]], lhs.view.strides[lhs.batch[i]], rhs.view.strides[rhs.batch[i]],
                   result_strides[i]);
  }
  Dims matrix_sizes;
  for (const Side* side : {&lhs, &rhs}) {
    const Dims free = side->free_sizes();
    const Dims own = pick(side->view.strides, side->free);
    const Dims written = pick(result_strides, side->result_axes);
    const size_t outer = free.size() - merging_axes(free, own, written);
    for (size_t i = 0; i < outer; ++i)
      add_batch_axis(free[i], side == &lhs ? own[i] : 0, side == &rhs ? own[i] : 0, written[i]);
    matrix_sizes.push_back(product({free.begin() + outer, free.end()}));
  }
  return {.batch = sizes,
          .m = matrix_sizes[0],
          .n = matrix_sizes[1],
          .k = terms,
          .operands = {
              {{lhs.view.offset, join(a, pick(lhs.view.strides, {lhs.free.back(), lhs.contracting.back()}))},
               {rhs.view.offset, join(b, pick(rhs.view.strides, {rhs.contracting.back(), rhs.free.back()}))},
               {0, join(c, pick(result_strides, {lhs.result_axes.back(), rhs.result_axes.back()}))}}}};
}

/// The result as the dot has it, from a call that has stored its long axes in this order.
Value in_natural_order(Builder& builder, Value stored, const Dims& order, const Type& type) {
  Dims back = sequence(0, order.size());
  std::ranges::sort(back, {}, [&](int64_t axis) { return order[axis]; });
  return builder.reshape(builder.transpose(stored, back), type.dims);
}

/// A product that reads `weights` as narrow as they are stored. `rows` is the other operand.
std::optional<Value> lower_narrow(Builder& builder, Side rows, Side weights, const Type& type) {
  using enum ElementType;
  // Floats have another call to fall back on.
  const int64_t least_side = is_integer(type.element) ? 8 : 16;
  const int64_t least_products = is_integer(type.element) ? 1 << 12 : 1 << 15;
  const int64_t terms = product(pick(rows.dims, rows.contracting));
  const int64_t m = product(rows.free_sizes());
  const int64_t n = product(weights.free_sizes());
  if (std::min(n, terms) < least_side || static_cast<double>(m) * n * terms < least_products)
    return std::nullopt;
  std::optional<NarrowOperand> narrow = find_narrow_operand(builder.region(), weights.value);
  const std::optional<View> view = narrow ? narrow->view() : std::nullopt;
  if (!view || (narrow->scales && !weights.batch.empty())) return std::nullopt;
  const ElementType element = narrow->format.element;
  const std::optional<NarrowOperand> other = find_narrow_operand(builder.region(), rows.value);
  const auto is_plain = [](const NarrowOperand& operand) { return !operand.scales && !operand.zero_points; };
  ElementType left = element == BF16 && other && other->format.element == BF16 ? BF16 : F32;
  if (is_integer(type.element)) {
    // Sums wrap around, so a wider result needs one that cannot.
    if (!other || !is_plain(*other) || !is_plain(*narrow) || (element != I8 && element != U8) ||
        !is_integer(other->format.element) || bit_width(type.element) < 16 ||
        (bit_width(type.element) > 32 && terms >= 1 << 15))
      return std::nullopt;
    left = is_signed(other->format.element) ? I8 : U8;
  } else if (computed_as(type.element) != F32 || byte_width(builder.type(rows.value).element) > 4) {
    return std::nullopt;
  }
  // Generated code reads the rows of a matrix as well as anything can.
  if (m == 1 && view->strides[weights.contracting.back()] != 1 && !narrow->scales) return std::nullopt;

  Dims order = sequence(0, std::ssize(rows.batch));
  std::erase_if(order, [&](int64_t axis) { return type.dims[axis] == 1; });
  order = join(join(order, rows.result_axes), weights.result_axes);
  const Dims result_strides = strides_in_order(type.dims, order);
  weights.view = *view;
  const Dims free = pick(view->strides, weights.free);
  if (!weights.suits(view->strides, result_strides) ||
      merging_axes(weights.free_sizes(), free, free) < free.size())
    return std::nullopt;
  const std::optional<Values> scales = narrow->group(builder, weights.free, weights.contracting);
  if (!scales) return std::nullopt;

  rows.ensure_free_axis(builder, type.rank());
  rows.choose_view(builder, left, result_strides, join(rows.free, rows.contracting));
  Values operands{rows.view.base, view->base};
  operands.insert(operands.end(), scales->begin(), scales->end());
  const NarrowMatmulSpec spec{describe_product(rows, weights, result_strides, 1, 0), narrow->format};
  const Type stored{is_integer(left) ? I32 : F32, pick(type.dims, order)};
  const Value call = builder.custom_call(NarrowMatmulSpec::kTarget, operands, {stored}, spec.config())[0];
  return in_natural_order(builder, builder.convert(call, type.element), order, type);
}

}  // namespace

std::optional<LoweredDot> lower_dot(Builder& builder, const Op& op, const Type& type, const Dims& order,
                                    const Target& target) {
  Side lhs(builder.region(), op, 0, op.attributes[attr::lhs_batch].size());
  Side rhs(builder.region(), op, 1, lhs.dims.size() - op.attributes[attr::lhs_contracting].size());
  const Types operands = builder.region().types(op.operands);
  const int64_t terms = product(pick(lhs.dims, lhs.contracting));
  if (!target.is_gpu && type.size() > 0) {
    for (Side* side : {&lhs, &rhs}) {
      const ElementType given = builder.type(side->value).element;
      if (is_integer(given) && bit_width(given) < 8)
        side->value = builder.convert(side->value, ElementType::I8);
    }
    // The left operand is the weights of a product with few columns.
    const bool swaps = product(rhs.free_sizes()) < std::min<int64_t>(64, product(lhs.free_sizes()));
    for (const bool swapped : {swaps, !swaps}) {
      if (const auto narrow = lower_narrow(builder, swapped ? rhs : lhs, swapped ? lhs : rhs, type))
        return LoweredDot{*narrow};
    }
  }
  ElementType element = computed_as(type.element);
  if ((!is_float(element) && !is_complex(element)) || type.size() == 0) return std::nullopt;
  // Generated code takes a batch along its vectors, but a single row of wide elements fills several.
  const bool is_wide = byte_width(element) > 4 && product(pick(lhs.dims, lhs.batch)) == 1;
  const Side& matrix = lhs.free.empty() ? rhs : lhs;
  const bool streams = !target.is_gpu && (lhs.free.empty() || rhs.free.empty()) && !is_complex(element) &&
                       builder.type(matrix.value).element == element &&
                       streams_rows(builder.region(), matrix, target.caches);
  if (!streams &&
      !worth_a_call(product(lhs.free_sizes()), product(rhs.free_sizes()), terms, is_wide ? 1024 : 4096)) {
    return std::nullopt;
  }
  if (target.is_gpu) {
    // A smaller one may stay in the one kernel that runs a whole loop.
    constexpr double kLeastProducts = 1 << 18;
    if (static_cast<double>(type.size()) * terms < kLeastProducts) return std::nullopt;
    const ElementType given = operands[0].element;
    if (suits_tensor_cores(given, target) && operands[1].element == given && element == ElementType::F32)
      element = given;
  }
  for (const Type& operand : operands) {
    if (is_complex(operand.element) && !is_complex(element)) return std::nullopt;
    if (part_type(operand.element) == ElementType::F64)
      element = is_complex(element) ? ElementType::C128 : ElementType::F64;
  }

  lhs.ensure_free_axis(builder, type.rank());
  rhs.ensure_free_axis(builder, type.rank());
  Dims natural = order;
  std::ranges::sort(natural);
  Dims result_strides = strides_in_order(type.dims, order);
  const auto writes_well = [&](const Side& side) {
    const Dims written = pick(result_strides, side.result_axes);
    return merges_enough(side.free_sizes(), written, written);
  };
  const bool reorders = order != natural && writes_well(lhs) && writes_well(rhs) &&
                        (order.back() == lhs.result_axes.back() || order.back() == rhs.result_axes.back());
  if (!reorders) result_strides = strides_in_order(type.dims, natural);

  lhs.choose_view(builder, element, result_strides, join(lhs.free, lhs.contracting));
  rhs.choose_view(builder, element, result_strides, join(rhs.contracting, rhs.free));
  const Type stored{element == type.element ? element : computed_as(element),
                    reorders ? pick(type.dims, order) : type.dims};
  const int64_t slices = !target.is_gpu ? slice_count(stored, terms) : 1;
  Value call =
      builder.custom_call(MatmulSpec::kTarget, {lhs.view.base, rhs.view.base},
                          {slices > 1 ? stored.with_dims(join({slices}, stored.dims)) : stored},
                          describe_product(lhs, rhs, result_strides, slices, stored.size()).config())[0];
  if (slices > 1) call = builder.reduce(Opcode::Add, call, builder.full({element, {}}, 0), {0});
  const Value converted = builder.convert(call, type.element);
  if (!reorders) return LoweredDot{converted};
  return LoweredDot{in_natural_order(builder, converted, order, type), converted};
}

}  // namespace ferrule::passes::library
