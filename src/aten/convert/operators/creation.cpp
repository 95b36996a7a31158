// Operators that make tensors, copy them or change their type.
#include <cmath>

#include "aten/convert/functions.h"

namespace ferrule::aten::converters {
namespace {

/// The type of a tensor made from a Python number.
ElementType natural_type(const Item& number) { return result_type({number}); }

Array filled(const Call& c, const Dims& dims, const Item& value, ElementType absent) {
  require_plain_options(c);
  return expand(value.scalar(c.scope, dtype_or(c["dtype"], absent)), dims);
}

Array filled_like(const Call& c, const Item& value) {
  require_plain_options(c);
  return in_order(filled(c, c.self().dims(), value, c.type()),
                  order_for(c["memory_format"], Format::Preserve, c.self()));
}

// What `empty` leaves unspecified is zero.

template <int value>
Item constant(const Call& c) {
  const Array x = filled(c, c["size"].integers(), value, c["self"].is_none() ? F32 : c.type());
  return in_order(x, order_for(c["memory_format"], Format::Contiguous, x));
}

template <int value>
Item constant_like(const Call& c) {
  return filled_like(c, value);
}

Item empty_strided(const Call& c) {
  const Array x = filled(c, c["size"].integers(), 0, c["self"].is_none() ? F32 : c.type());
  const Dims strides = c["stride"].integers();
  require(std::ssize(strides) == x.rank() && is_dense(x.with_strides(strides)),
          "the strides leave gaps or overlap");
  return x.with_strides(strides);
}

Item empty_permuted(const Call& c) {
  const Array x = filled(c, c["size"].integers(), 0, F32);
  const Dims order = wrap_axes(c["physical_layout"].integers(), x.rank());
  require(std::ssize(order) == x.rank(), "the layout has another number of dimensions");
  return in_order(x, order);
}

Item arange(const Call& c) {
  require_plain_options(c);
  const Item start = c["start"].is_none() ? 0 : c["start"];
  const Item step = c["step"].is_none() ? 1 : c["step"];
  const bool is_integral = result_type({start, c["end"], step}) == I64;
  const ElementType type = dtype_or(c["dtype"], is_integral ? I64 : F32);
  require(is_float(type) || (is_integer(type) && is_integral), "the bounds do not suit the type");
  const double steps = is_integral
                           ? static_cast<double>(__int128{c["end"].integer()} - start.integer()) / step.real()
                           : (c["end"].real() - start.real()) / step.real();
  require(steps >= 0 && steps < 0x1p52, "the step does not lead from the start to the end");
  const ElementType exact = is_integral ? I64 : F64;
  Array x = c.scope.iota(exact, {static_cast<int64_t>(std::ceil(steps))});
  if (!step.is(1)) x = x * step.array(c.scope, exact);
  return cast(start.is(0) ? x : x + start.array(c.scope, exact), type);
}

Item linspace(const Call& c) {
  require_plain_options(c);
  const ElementType type = dtype_or(c["dtype"], F32);
  require(type == F32 || type == F64, "only float32 and float64 are supported");
  const int64_t steps = c["steps"].integer();
  const Array index = c.scope.iota(type, {steps});
  const Array start = c["start"].scalar(c.scope, type);
  const Array end = c["end"].scalar(c.scope, type);
  if (steps <= 1) return expand(start, {steps});
  const Array step = (end - start) / (steps - 1);
  return where(index < steps / 2, fma(index, step, start), fma(index - (steps - 1), step, end));
}

Item eye(const Call& c) {
  require_plain_options(c);
  const Dims dims{c["n"].integer(), c["m"].integer_or(c["n"].integer())};
  return cast(eq(c.scope.iota(I64, dims, 0), c.scope.iota(I64, dims, 1)), dtype_or(c["dtype"], F32));
}

/// Where `may_share` holds and nothing changes, the result is the argument itself.
Array converted(const Call& c, ElementType type, bool may_share) {
  const Array x = c.self();
  require(is_complex(type) || !is_complex(x.element()), "it discards imaginary parts");
  if (type != x.element() && !is_supported(type)) decline(type, " is not supported");
  const Dims order = order_for(c["memory_format"], Format::Preserve, x);
  const bool keeps_format = c["memory_format"].is_none() ||
                            c["memory_format"].is(static_cast<int>(Format::Preserve)) ||
                            order == order_of(in_suggested_format(x, x));
  return may_share && type == x.element() && keeps_format ? x : in_order(cast(x, type), order);
}

Item to(const Call& c) {
  require_plain_options(c);
  const ElementType type = c["other"].is_none() ? dtype_or(c["dtype"], c.type()) : c["other"].element();
  return converted(c, type, c["copy"].is_none() || !c["copy"].flag());
}

Item to_copy(const Call& c) {
  require_plain_options(c);
  return converted(c, dtype_or(c["dtype"], c.type()), false);
}

Item copy(const Call& c) {
  const Array source = c["src"].array(c.scope);
  require(is_complex(c.type()) || !is_complex(source.element()), "it discards imaginary parts");
  return laid_out_like(expand(cast(source, c.type()), c.self().dims()), c.self());
}

Item fill(const Call& c) {
  require(c["value"].is_number() || c.tensor("value").rank() == 0, "the value has dimensions");
  return filled_like(c, c["value"]);
}

Item assign(const Call& c) {
  const Array x = c.self();
  const Array source = c.tensor("src");
  if (source.dims() != x.dims() || !can_cast(source.element(), x.element()))
    decline(source.type(), " cannot be written to ", x.type());
  for (int64_t axis = 0; axis < x.rank(); ++axis)
    require(x.size(axis) <= 1 || x.strides()[axis] != 0, "elements to be written share memory");
  return cast(source, x.element()).with_strides(x.strides());
}

/// Keeps the elements in the order of memory.
Item resize(const Call& c) {
  const Array x = c.self();
  require(x.is_whole(), "the tensor may be a part of a larger storage");
  const Array shape = c.scope.full(c.type(), c["size"].integers(), 0);
  const Dims order = order_for(c["memory_format"], Format::Contiguous, shape);
  const Array memory = pad_axis(flatten(permute(x, order_of(x))), 0, 0, 0, shape.count() - x.count());
  if (shape.dims() == x.dims() && c["memory_format"].is_none()) return x;
  return in_order(permute(reshape(memory, pick(shape.dims(), order)), inverse(order)), order);
}

/// Nested lists of numbers.
Array from_numbers(ArrayScope& scope, const Item& data, ElementType type) {
  if (!data.is_list()) return data.scalar(scope, type);
  Arrays rows;
  for (const Item& item : data.list()) rows.push_back(from_numbers(scope, item, type));
  return stack(rows, 0);
}

Item tensor(const Call& c) {
  require_plain_options(c);
  require(c["requires_grad"].is_none() || !c["requires_grad"].flag(), "it needs gradients");
  const Item* first = &c[0];
  while (first->is_list()) first = &first->list().at(0);
  return from_numbers(c.scope, c[0], dtype_or(c["dtype"], natural_type(*first)));
}

constexpr unsigned kFills = kRunTimeNumbers | kComplex;

template <bool is_upper>
Item triangle_indices(const Call& c) {
  constexpr int64_t kLongestSide = 1 << 10;
  require_plain_options(c);
  const int64_t rows = c["row"].integer();
  const int64_t columns = c["col"].integer();
  const int64_t offset = c["offset"].integer();
  const ElementType type = dtype_or(c["dtype"], I64);
  require(type == I32 || type == I64, "the type is not int32 or int64");
  require(std::min(rows, columns) >= 0 && std::max(rows, columns) <= kLongestSide,
          "a side is negative, or too long for the indices to be constants");
  Dims places[2];
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      if (is_upper ? column - row < offset : column - row > offset) continue;
      places[0].push_back(row);
      places[1].push_back(column);
    }
  }
  return cast(stack({c.scope.integers(places[0]), c.scope.integers(places[1])}, 0), type);
}

constexpr Row kRows[] = {
    {"zeros", "size OPTIONS", 0, constant<0>},
    {"ones", "size OPTIONS", 0, constant<1>},
    {"empty.memory_format", "size OPTIONS memory_format?", 0, constant<0>},
    {"new_zeros new_empty", "self size OPTIONS", kComplex, constant<0>},
    {"new_ones", "self size OPTIONS", kComplex, constant<1>},
    {"zeros_like empty_like", "self OPTIONS memory_format?", kComplex, constant_like<0>},
    {"ones_like", "self OPTIONS memory_format?", kComplex, constant_like<1>},
    {"empty_strided", "size stride OPTIONS", 0, empty_strided},
    {"new_empty_strided", "self size stride OPTIONS", 0, empty_strided},
    {"empty_permuted", "size physical_layout OPTIONS", 0, empty_permuted},
    {"full", "size fill_value OPTIONS", kRunTimeNumbers,
     [](const Call& c) -> Item { return filled(c, c[0].integers(), c[1], natural_type(c[1])); }},
    {"new_full", "self size fill_value OPTIONS", kRunTimeNumbers,
     [](const Call& c) -> Item { return filled(c, c[1].integers(), c[2], c.type()); }},
    {"full_like", "self fill_value OPTIONS memory_format?", kFills,
     [](const Call& c) -> Item { return filled_like(c, c[1]); }},
    {"scalar_tensor", "s OPTIONS", kFills, [](const Call& c) -> Item { return filled(c, {}, c[0], F32); }},
    {"fill.Scalar fill.Tensor", "self value", kFills, fill},
    {"zero", "self", kComplex, constant_like<0>},
    {"arange", "end OPTIONS", 0, arange},
    {"arange.start", "start end OPTIONS", 0, arange},
    {"arange.start_step", "start end step=1 OPTIONS", 0, arange},
    {"linspace", "start end steps OPTIONS", 0, linspace},
    {"tril_indices", "row col offset=0 OPTIONS", 0, triangle_indices<false>},
    {"triu_indices", "row col offset=0 OPTIONS", 0, triangle_indices<true>},
    {"eye", "n OPTIONS", 0, eye},
    {"eye.m", "n m OPTIONS", 0, eye},
    {"tensor", "data dtype? device? requires_grad=False", kRunTimeNumbers, tensor},
    {"tensor.bool tensor.int tensor.float", "t dtype? device? requires_grad=False", kRunTimeNumbers, tensor},

    {"clone", "self memory_format?", kComplex, to_copy},
    {"lift_fresh_copy", "self", kComplex,
     [](const Call& c) -> Item { return reshape(c.self(), c.self().dims()); }},
    {"_to_copy", "self OPTIONS non_blocking=False memory_format?", kComplex | kFloat8, to_copy},
    {"to.dtype", "self dtype non_blocking=False copy=False memory_format?", kView | kComplex, to},
    {"to.device", "self device dtype non_blocking=False copy=False memory_format?", kView | kComplex, to},
    {"to.dtype_layout", "self OPTIONS non_blocking=False copy=False memory_format?", kView | kComplex, to},
    {"to.other", "self other non_blocking=False copy=False memory_format?", kView | kComplex, to},
    {"to.prim_Device", "self device dtype? non_blocking=False copy=False", kView | kComplex, to},
    {"to.prim_dtype", "self dtype? non_blocking=False copy=False", kView | kComplex, to},
    {"type_as", "self other", kView | kComplex, to},
    {"cpu", "self", kView | kComplex, to},
    {"copy", "self src non_blocking=False", kComplex, copy},
    {"resize", "self size memory_format?", 0, resize},
    {kAssign, "self src", kComplex, assign},
};

}  // namespace

void require_plain_options(const Call& call) {
  constexpr int64_t kStrided = 0;
  require(call["device"].is_none() || call["device"].text() == "cpu", "the device is not the CPU");
  require(call["layout"].integer_or(kStrided) == kStrided, "the layout is not dense");
  require(call["pin_memory"].is_none() || !call["pin_memory"].flag(), "it pins memory");
  dtype_or(call["dtype"], F32);
}

ConverterRows creation_rows() { return kRows; }

}  // namespace ferrule::aten::converters
