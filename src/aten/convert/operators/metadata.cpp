// Questions about tensors that need none of their elements, assertions, and reading lists.
#include <algorithm>

#include "aten/convert/functions.h"

namespace ferrule::aten::converters {
namespace {

Array whole(const Call& c) {
  require(c.self().is_whole(), "the tensor may be a part of a larger storage");
  return c.self();
}

Item stride(const Call& c) {
  const Array x = whole(c);
  require(x.size(c.axis()) > 1, "the stride of a dimension of one element is not tracked");
  return x.strides()[c.axis()];
}

Item is_in_format(const Call& c) {
  return is_dense_in(whole(c), order_for(c["memory_format"], Format::Contiguous, c.self()));
}

Item assert_metadata(const Call& c) {
  require_plain_options(c);
  const Array x = c.self();
  require(c["size"].is_none() || c["size"].integers() == x.dims(), "the tensor has another shape");
  require(dtype_or(c["dtype"], x.element()) == x.element(), "the tensor has another type");
  for (int64_t axis = 0; axis < x.rank() && !c["stride"].is_none(); ++axis)
    require(x.size(axis) <= 1 || c["stride"].integers().at(axis) == x.strides()[axis],
            "the tensor has other strides");
  return {};
}

Item assert_that(const Call& c) {
  const Item holds = c[0].unboxed();
  const std::string message = c[1].is_none() ? "an assertion failed" : c[1].text();
  if (!holds.is_constant()) {
    c.scope.check(holds.array(c.scope, Bool), message);
  } else if (!holds.flag()) {
    decline(message);
  }
  return {};
}

Item constrain_range(const Call& c) {
  const Array size = c[0].array(c.scope, I64);
  c.scope.check((size >= c["min"].integer_or(INT64_MIN)) & (size <= c["max"].integer_or(INT64_MAX)),
                "a size is outside its range");
  return {};
}

Item get_item(const Call& c) {
  const Items& items = c[0].list();
  const int64_t index = c[1].integer();
  require(index >= -std::ssize(items) && index < std::ssize(items), "the index is out of range");
  return items[index < 0 ? index + items.size() : index];
}

Item slice_list(const Call& c) {
  const Items& items = c[0].list();
  const int64_t size = std::ssize(items);
  const int64_t step = c["step"].integer();
  require(step > 0, "the step is not positive");
  const auto bound = [&](int64_t position) {
    return std::clamp<int64_t>(position < 0 ? position + size : position, 0, size);
  };
  Items result;
  for (int64_t i = bound(c["start"].integer_or(0)); i < bound(c["end"].integer_or(size));
       i += std::min(step, size))
    result.push_back(items[i]);
  return result;
}

template <bool is_same>
Item is_none(const Call& c) {
  require(c[0].is_none() || c[1].is_none(), "it compares the identities of values");
  return (c[0].is_none() && c[1].is_none()) == is_same;
}

constexpr unsigned kAssertion = kFree | kRunTimeNumbers;

constexpr Row kRows[] = {
    {"size sym_size", "self", kFree, [](const Call& c) -> Item { return c.self().dims(); }},
    {"size.int sym_size.int", "self dim", kFree,
     [](const Call& c) -> Item { return c.self().size(c["dim"].integer()); }},
    {"dim", "self", kFree, [](const Call& c) -> Item { return c.self().rank(); }},
    {"numel sym_numel", "self", kFree, [](const Call& c) -> Item { return c.self().count(); }},
    {"len.Tensor", "t", kFree, [](const Call& c) -> Item { return c.self().size(0); }},
    {"stride.int sym_stride.int", "self dim", kFree, stride},
    {"storage_offset sym_storage_offset", "self", kFree,
     [](const Call& c) -> Item {
       whole(c);
       return 0;
     }},
    {"sym_is_contiguous", "self memory_format=0", kFree, is_in_format},
    {"is_floating_point", "self", kFree, [](const Call& c) -> Item { return is_float(c.type()); }},
    {"is_complex", "self", kFree, [](const Call& c) -> Item { return is_complex(c.type()); }},
    {"prim::dtype", "a", kFree, [](const Call& c) -> Item { return dtype_code(c.type()); }},
    // Only dense tensors on the CPU enter a segment.
    {"prim::device", "a", kFree, [](const Call&) -> Item { return "cpu"; }},
    {"prim::layout", "a", kFree, [](const Call&) -> Item { return 0; }},
    {"prim::is_cuda prim::is_nested prim::is_sparse prim::is_quantized", "a", kFree,
     [](const Call&) -> Item { return false; }},

    {"_assert_tensor_metadata", "a size? stride? dtype? device? layout?", kFree, assert_metadata},
    {"_assert_scalar _assert_async.msg", "self assert_msg", kAssertion, assert_that},
    {"_assert_async", "self", kAssertion, assert_that},
    {"sym_constrain_range", "size min? max?", kAssertion, constrain_range},
    {"sym_constrain_range_for_size", "size min=0 max?", kAssertion, constrain_range},

    {"_operator.getitem __getitem__.t prim::TupleIndex", "...", kFree | kView, get_item},
    {"len.t", "a", kFree, [](const Call& c) -> Item { return std::ssize(c[0].list()); }},
    {"slice.t", "l start? end? step=1", kFree | kView, slice_list},
    {"list.t", "l", kFree | kView, [](const Call& c) -> Item { return c[0].list(); }},
    {"__is__", "...", kFree, is_none<true>},
    {"__isnot__", "...", kFree, is_none<false>},
    {"prim::unchecked_cast", "...", kFree | kView, [](const Call& c) -> Item { return c[0]; }},
};

}  // namespace

ConverterRows metadata_rows() { return kRows; }

}  // namespace ferrule::aten::converters
