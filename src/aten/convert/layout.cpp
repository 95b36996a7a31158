#include "aten/convert/layout.h"

#include <algorithm>

namespace ferrule::aten::converters {
namespace {

Dims dense_strides(const Dims& dims, const Dims& order) {
  Dims sizes = pick(dims, order);
  for (int64_t& size : sizes) size = std::max<int64_t>(size, 1);
  return pick(strides_of(sizes), inverse(order));
}

}  // namespace

Dims inverse(const Dims& permutation) {
  Dims result(permutation.size());
  for (size_t i = 0; i < permutation.size(); ++i) result.at(permutation[i]) = static_cast<int64_t>(i);
  return result;
}

Array in_order(Array x, const Dims& order) { return x.with_strides(dense_strides(x.dims(), order)); }

bool is_dense_in(Array x, const Dims& order) {
  const Dims strides = dense_strides(x.dims(), order);
  return x.count() == 0 || std::ranges::all_of(order, [&](int64_t axis) {
           return x.size(axis) == 1 || x.strides()[axis] == strides[axis];
         });
}

bool is_contiguous(Array x) { return is_dense_in(x, sequence(0, x.rank())); }

bool is_dense(Array x) { return is_dense_in(x, order_of(x)); }

Dims elementwise_order(const Dims& dims, const Arrays& operands) {
  // TensorIterator's short cuts decide only where axes of one element lie.
  if (std::ranges::all_of(operands, [&](Array x) { return x.dims() == dims; })) {
    if (std::ranges::all_of(operands, is_contiguous)) return sequence(0, std::ssize(dims));
    if (dims.size() == 4 &&
        std::ranges::all_of(operands, [](Array x) { return is_dense_in(x, channels_last_order(4)); }))
      return channels_last_order(4);
  }
  std::vector<Dims> strides;
  for (const Array x : operands) {
    if (x.rank() > std::ssize(dims)) continue;
    Dims& padded = strides.emplace_back(join(Dims(dims.size() - x.rank()), x.strides()));
    for (int64_t i = 1; i <= x.rank(); ++i) {
      if (x.size(-i) != dims[dims.size() - i]) padded[dims.size() - i] = 0;
    }
  }
  return order_by_strides(dims, strides);
}

Dims order_by_strides(const Dims& dims, const std::vector<Dims>& strides) {
  // Positive where `inner` belongs outside `outer`, and zero where no operand tells.
  const auto compare_axes = [&](int64_t inner, int64_t outer) {
    for (const Dims& operand : strides) {
      if (operand[inner] == 0 || operand[outer] == 0) continue;
      if (operand[inner] != operand[outer]) return operand[inner] > operand[outer] ? 1 : -1;
      if (dims[inner] > dims[outer]) return 1;
    }
    return 0;
  };
  // The relation is no strict weak order, so the result depends on using TensorIterator's insertion sort.
  Dims order = sequence(0, std::ssize(dims));
  for (int64_t next = std::ssize(dims) - 2; next >= 0; --next) {
    int64_t moving = next;
    for (int64_t i = next + 1; i < std::ssize(dims); ++i) {
      const int verdict = compare_axes(order[i], order[moving]);
      if (verdict < 0) break;
      if (verdict > 0) std::swap(order[i], order[std::exchange(moving, i)]);
    }
  }
  return order;
}

Dims order_of(Array x) {
  if (x.count() == 0) return sequence(0, x.rank());
  Dims order = sequence(0, x.rank());
  std::ranges::stable_sort(order, std::greater(),
                           [&](int64_t axis) { return std::pair(x.strides()[axis], x.size(axis)); });
  return dense_strides(x.dims(), order) == x.strides() ? order : elementwise_order(x.dims(), {x});
}

Array laid_out_like(Array result, Array source) { return in_order(result, order_of(source)); }

Array promoted(ArrayScope& scope, const Item& operand, ElementType type) {
  const Array x = operand.array(scope, type);
  return operand.is_number() || operand.element() == type ? x : laid_out_like(x, operand.tensor());
}

Dims channels_last_order(int64_t rank) { return join(join({0}, sequence(2, rank)), {1}); }

bool suggests_channels_last(Array x) {
  if ((x.rank() != 4 && x.rank() != 5) || x.strides()[1] == 0) return false;
  const Dims order = channels_last_order(x.rank());
  int64_t least = 0;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (x.size(*axis) == 0 || x.strides()[*axis] < least || (*axis == 0 && least == x.strides()[1]))
      return false;
    least = x.strides()[*axis] * x.size(*axis);
  }
  return true;
}

Array in_suggested_format(Array result, Array source) {
  const bool channels_last = result.rank() == source.rank() && suggests_channels_last(source);
  return in_order(result, channels_last ? channels_last_order(result.rank()) : sequence(0, result.rank()));
}

Dims order_for(const Item& memory_format, Format absent, Array source) {
  const int64_t format = memory_format.integer_or(static_cast<int64_t>(absent));
  if (format == static_cast<int64_t>(Format::Contiguous)) return sequence(0, source.rank());
  if (format == static_cast<int64_t>(Format::Preserve)) return order_of(source);
  require(source.rank() == (format == static_cast<int64_t>(Format::ChannelsLast) ? 4 : 5),
          "the memory format is for another number of dimensions");
  return channels_last_order(source.rank());
}

std::optional<Dims> view_strides(Array x, const Dims& dims) {
  if (dims == x.dims()) return x.strides();
  if (x.count() <= 1) return dense_strides(dims, sequence(0, std::ssize(dims)));
  // Each run of evenly spaced elements is shared out among new axes.
  Dims strides(dims.size());
  int64_t next = std::ssize(dims) - 1;
  int64_t base = x.strides().back();
  int64_t run = 1;
  int64_t taken = 1;
  for (int64_t axis = x.rank() - 1; axis >= 0; --axis) {
    run *= x.size(axis);
    if (axis > 0 && (x.size(axis - 1) == 1 || x.strides()[axis - 1] == run * base)) continue;
    for (; next >= 0 && (taken < run || dims[next] == 1); --next) {
      strides[next] = taken * base;
      taken *= dims[next];
    }
    if (taken != run) return std::nullopt;
    if (axis > 0) base = x.strides()[axis - 1];
    run = taken = 1;
  }
  return strides;
}

}  // namespace ferrule::aten::converters
