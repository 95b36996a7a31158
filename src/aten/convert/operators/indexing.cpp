// Operators that read or write where a tensor of indices says.
#include <algorithm>

#include "aten/convert/functions.h"

namespace ferrule::aten::converters {
namespace {

Array wrapped_index(Array index, int64_t size) {
  require(index.element() == I64 || index.element() == I32, "an index is a mask, so a shape depends on data");
  return checked_index(where(index < 0, index + size, index), size);
}

/// NumPy's advanced indexing: the indexed axes give way to the shape that the indices broadcast to.
struct Selection {
  Dims axes;
  Arrays indices;
  Dims shape;
  int64_t position = 0;

  Selection(Array x, const Items& items) {
    require(std::ssize(items) <= x.rank(), "there are more indices than dimensions");
    for (size_t axis = 0; axis < items.size(); ++axis) {
      if (items[axis].is_none()) continue;
      axes.push_back(axis);
      indices.push_back(items[axis].tensor());
      shape = broadcast_dims(shape, indices.back().dims());
    }
    require(!axes.empty(), "there is no index");
    for (size_t i = 0; i < axes.size(); ++i)
      indices[i] = expand(cast(wrapped_index(indices[i], x.size(axes[i])), I64), shape);
    if (axes.back() - axes.front() + 1 == std::ssize(axes)) position = axes.front();
  }
};

Item index(const Call& c) {
  const Array x = c.self();
  const Selection at(x, c["indices"].list());
  const Array result = take(x, at.axes, at.indices, at.position);
  std::vector<Dims> strides{pick(x.strides(), other_axes(x.rank(), at.axes))};
  strides[0].insert(strides[0].begin() + at.position, at.shape.size(), 0);
  for (const int64_t axis : at.axes) {
    const Array given = c["indices"].list()[axis].tensor();
    Dims& placed = strides.emplace_back(result.rank());
    for (int64_t i = 0; i < given.rank(); ++i) {
      if (given.size(i) > 1)
        placed[at.position + std::ssize(at.shape) - given.rank() + i] = given.strides()[i];
    }
  }
  return in_order(result, order_by_strides(result.dims(), strides));
}

Item index_put(const Call& c) {
  const Array x = c.self();
  const Items& items = c["indices"].list();
  Array values = c.tensor("values");
  require(values.element() == x.element(), "the values have another type");
  const bool adds = c["accumulate"].flag();
  const int64_t first = std::ranges::count_if(items, &Item::is_none);
  if (first + 1 == std::ssize(items) && items.back().is_tensor() && items.back().element() == Bool &&
      values.count() == 1) {
    const Array mask = items.back().tensor();
    const Dims axes = sequence(first, first + mask.rank());
    require(mask.dims() == pick(x.dims(), axes), "the mask has another shape");
    values = reshape(values, {});
    return laid_out_like(where(broadcast(mask, x.dims(), axes), adds ? x + values : values, x), x);
  }
  const Selection at(x, items);
  return laid_out_like(
      put(x, at.axes, at.indices, at.position, values, adds ? Combiner(Opcode::Add) : Combiner()), x);
}

Array index_vector(const Call& c) {
  require(c.tensor("index").rank() <= 1, "the index is not a vector");
  return at_least_1d(c.tensor("index"));
}

Item index_select(const Call& c) {
  const Array x = at_least_1d(c.self());
  const Array result = take(x, c.axis(), checked_index(index_vector(c), x.size(c.axis())));
  return c.self().rank() == 0 ? reshape(result, {}) : result;
}

Array put_slices(const Call& c, Array source, Combiner combiner) {
  const Array x = at_least_1d(c.self());
  const Array index = checked_index(index_vector(c), x.size(c.axis()));
  require(at_least_1d(source).dims() == take(x, c.axis(), index).dims(), "the source has another shape");
  return reshape(put(x, c.axis(), index, source, combiner), c.self().dims());
}

Item index_add(const Call& c) {
  const Array source = c.tensor("source");
  require(source.element() == c.self().element(), "the source has another type");
  if (c["alpha"].is(1)) return put_slices(c, source, Opcode::Add);
  return put_slices(c, widen(cast(source, c.type()) * c["alpha"].scalar(c.scope, c.type())), Opcode::Add);
}

Item index_copy(const Call& c) {
  require(c["index"].element() == I64, "the index is not int64");
  return put_slices(c, c.tensor("source"), {});
}

Item index_fill(const Call& c) {
  const Array x = at_least_1d(c.self());
  require(c["index"].element() == I64, "the index is not int64");
  require(c["value"].is_number() || c.tensor("value").rank() == 0, "the value has dimensions");
  const Array filled = put(x, c.axis(), wrapped_index(index_vector(c), x.size(c.axis())),
                           c["value"].scalar(c.scope, c.type()), {});
  return laid_out_like(reshape(filled, c.self().dims()), c.self());
}

/// The corner of `x` that has the shape of `index`, but for all of `axis`.
Array corner(Array x, Array index, int64_t axis) {
  require(x.rank() == index.rank(), "the index has another number of dimensions");
  for (const int64_t other : other_axes(x.rank(), {axis})) x = slice(x, other, 0, index.size(other));
  return x;
}

Item gather(const Call& c) {
  const Array x = at_least_1d(c.self());
  const Array index = at_least_1d(c.tensor("index"));
  const Array result =
      take_along(corner(x, index, c.axis()), c.axis(), checked_index(index, x.size(c.axis())));
  return reshape(result, c.tensor("index").dims());
}

/// `x` has the shape of `self`. An update of rank 0 serves every index.
Array scattered(const Call& c, Array x, Array updates, Combiner combiner) {
  x = at_least_1d(x);
  const Array index = at_least_1d(c.tensor("index"));
  Array result = put_along(corner(x, index, c.axis()), c.axis(), index, updates, combiner);
  if (result.dims() != x.dims()) {
    Dims high = x.dims();
    for (int64_t axis = 0; axis < x.rank(); ++axis) high[axis] -= result.size(axis);
    const auto extend = [&](Array y) { return pad(y, 0, Dims(x.rank()), high); };
    result = where(extend(c.scope.full(Bool, result.dims(), 1)), extend(result), x);
  }
  return reshape(result, c.self().dims());
}

/// What each index writes, once the indices are checked.
Array scatter_updates(const Call& c) {
  const Array index = checked_index(at_least_1d(c.tensor("index")), at_least_1d(c.self()).size(c.axis()));
  return c[3].is_number() ? c[3].scalar(c.scope, c.self().element())
                          : corner(at_least_1d(c[3].tensor()), index, -1);
}

Item scatter(const Call& c) {
  Combiner combiner;
  if (!c["reduce"].is_none()) {
    require(c["reduce"].text() == "add" || c["reduce"].text() == "multiply", "the reduction is unknown");
    combiner = c["reduce"].text() == "add" ? Opcode::Add : Opcode::Multiply;
  }
  return scattered(c, c.self(), scatter_updates(c), combiner);
}

Item scatter_reduce(const Call& c) {
  const std::string& name = c["reduce"].text();
  Opcode combiner = Opcode::Add;
  if (name == "prod") {
    combiner = Opcode::Multiply;
  } else if (name == "amax" || name == "amin") {
    combiner = name == "amax" ? Opcode::Maximum : Opcode::Minimum;
  } else {
    require(name == "sum" || (name == "mean" && c.type() != Bool),
            "the reduction is unknown, or not for bools");
  }
  Array x = c.self();
  const bool includes_self = c["include_self"].flag();
  const Array updates = scatter_updates(c);
  if (!includes_self) x = scattered(c, x, identity(c.scope, combiner, x.element()), {});
  x = scattered(c, x, updates, combiner);
  if (name != "mean") return x;
  const Array hits =
      scattered(c, full_like(x, includes_self ? 1 : 0), c.scope.integer(x.element(), 1), Opcode::Add);
  const Array count = where(eq(hits, 0), 1, hits);
  return is_float(x.element()) ? x / count : floor_divide(x, count);
}

Item masked_scatter(const Call& c) {
  const Dims dims = broadcast_dims(c.self().dims(), c.tensor("mask").dims());
  const Array mask = flatten(expand(c.tensor("mask"), dims));
  const Array source = flatten(c.tensor("source"));
  const Array taken = scan(Opcode::Add, cast(mask, I64), 0);
  c.scope.check(taken <= source.count(), "the source has fewer elements than the mask selects");
  return reshape(where(mask, take(source, 0, taken - 1), flatten(expand(c.self(), dims))), dims);
}

Item embedding(const Call& c) {
  const Array table = c.tensor("weight");
  require(table.rank() == 2, "the weight is not a matrix");
  return take(table, 0, checked_index(c.tensor("indices"), table.size(0)));
}

Item embedding_backward(const Call& c) {
  const Array index = c.tensor("indices");
  const int64_t rows = c["num_weights"].integer();
  Array grad = reshape(c.self(), join(index.dims(), {c.self().size(-1)}));
  if (c["scale_grad_by_freq"].flag()) {
    const Array counts = put(c.scope.full(grad.element(), {rows}, 0), 0, index,
                             c.scope.integer(grad.element(), 1), Opcode::Add);
    grad = grad / unsqueeze(take(counts, 0, index), index.rank());
  }
  const Array kept = where(eq(index, c["padding_idx"].integer()), -1, index);
  return put(c.scope.full(grad.element(), {rows, grad.size(-1)}, 0), 0, kept, grad, Opcode::Add);
}

/// The sum, mean or maximum of each bag of rows; then what the backward pass needs, in the shapes that
/// PyTorch's CPU kernels give it: the bag of each index, the size of each bag, and the row of each maximum.
template <bool is_for_training>
Item embedding_bag(const Call& c) {
  enum Mode : uint8_t { kSum, kMean, kMax };
  const int64_t mode = c["mode"].integer();
  const Array table = c.self();
  const ElementType integer = promote(c["indices"].element(), c["offsets"].element());
  const Array index = cast(checked_index(c.tensor("indices"), table.size(0)), integer);
  const Array offsets = cast(c.tensor("offsets"), integer);
  const Array weights = c["per_sample_weights"].optional_tensor();
  const int64_t count = index.count();
  const int64_t bags = offsets.count() - (c["include_last_offset"].flag() ? 1 : 0);
  require(table.rank() == 2 && index.rank() == 1 && offsets.rank() == 1 && bags > 0 && count > 0,
          "expected a matrix, and indices and bags that are not empty");
  require(mode >= kSum && mode <= kMax && (!weights || (mode == kSum && weights.dims() == index.dims())),
          "the mode is unknown, or does not suit the weights");
  const Array bounds = pad_axis(offsets, count, 0, 0, 1);
  c.scope.check(eq(slice(bounds, 0, 0, 1), 0) & eq(slice(bounds, 0, bags, 1), count) &
                    (slice(bounds, 0, 0, bags) <= slice(bounds, 0, 1, bags)),
                "the offsets do not rise from 0 to the number of indices");
  const Array one = c.scope.integer(integer, 1);
  const Array bag = scan(Opcode::Add, put(full_like(index, 0), 0, offsets, one, Opcode::Add), 0) - 1;
  const int64_t padding = c["padding_idx"].integer_or(-1);
  const Array target = where(eq(index, padding), -1, bag);
  const Array sizes = put(c.scope.full(integer, {bags}, 0), 0, target, one, Opcode::Add);
  const Array rows = weights ? take(table, 0, index) * unsqueeze(weights, 1) : take(table, 0, index);
  const Dims dims{bags, table.size(1)};
  if (mode == kMax) {
    const Array peaks = put(c.scope.full(rows.element(), dims, -kInfinity), 0, target, rows, Opcode::Maximum);
    const Array hits = where(eq(rows, take(peaks, 0, bag)), c.scope.iota(integer, rows.dims()), count);
    const Array first = put(c.scope.full(integer, dims, count), 0, target, hits, Opcode::Minimum);
    const Array is_empty = unsqueeze(eq(sizes, 0), 1);
    return Items{where(is_empty, 0, peaks), bag, sizes, where(is_empty, 0, take(index, 0, first))};
  }
  const Array totals = put(c.scope.full(rows.element(), dims, 0), 0, target, rows, Opcode::Add);
  if (mode == kMean)
    return Items{totals / unsqueeze(cast(maximum(sizes, 1), rows.element()), 1), bag, sizes, sizes};
  const bool is_fast =
      c.type() != F64 && table.strides()[1] == 1 && padding < 0 && (!weights || weights.strides()[0] == 1);
  const Array zeros = full_like(is_for_training ? sizes : offsets, 0);
  return Items{totals, is_fast ? slice(bag, 0, 0, 0) : bag, zeros, zeros};
}

Item one_hot(const Call& c) {
  const int64_t classes = c["num_classes"].integer();
  require(classes > 0, "the number of classes depends on data");
  require(c.type() == I64, "the tensor is not int64");
  return cast(eq(unsqueeze(checked_index(c.self(), classes), c.self().rank()), c.scope.iota(I64, {classes})),
              I64);
}

constexpr std::string_view kBag =
    "weight indices offsets scale_grad_by_freq=False mode=0 sparse=False per_sample_weights? "
    "include_last_offset=False padding_idx=-1";

Item take_along_dim(const Call& c) {
  const bool is_flat = c["dim"].is_none();
  require(!is_flat || (is_contiguous(c.self()) && is_contiguous(c[1].tensor())),
          "without a dimension, the tensors must be contiguous");
  const Array x = is_flat ? reshape(c.self(), {c.self().count()}) : c.self();
  const Array index = is_flat ? reshape(c[1].tensor(), {c[1].tensor().count()}) : c[1].tensor();
  require(index.element() == I64 && index.rank() == x.rank() && x.rank() > 0,
          "the indices are not int64, or differ in their number of dimensions");
  const int64_t axis = is_flat ? 0 : c.axis();
  const auto with_size = [&](Dims dims, int64_t size) {
    dims[axis] = size;
    return dims;
  };
  const Dims dims = broadcast_dims(with_size(x.dims(), 1), with_size(index.dims(), 1));
  const Array wrapped = is_flat ? index : where(index < 0, index + x.size(axis), index);
  return take_along(expand(x, with_size(dims, x.size(axis))), axis,
                    checked_index(expand(wrapped, with_size(dims, index.size(axis))), x.size(axis)));
}

/// Bisects as PyTorch does, so that NaNs and sequences that are not sorted give its results too.
Item search_sorted(const Call& c) {
  const bool is_right = c["side"].is_none() ? c["right"].flag() : c["side"].text() == "right";
  require(c["side"].is_none() || is_right || (c["side"].text() == "left" && !c["right"].flag()),
          "the side is unknown, or at odds with `right`");
  require(c["sorter"].is_none(), "a sorter is not supported");
  const bool buckets = !c["boundaries"].is_none();
  const Array sorted = c.tensor(buckets ? "boundaries" : "sorted_sequence");
  const Array x = c.tensor("self");
  const int64_t last = sorted.rank() - 1;
  require(last == 0 || (!buckets && last > 0 && x.rank() == sorted.rank() &&
                        std::equal(x.dims().begin(), x.dims().end() - 1, sorted.dims().begin())),
          "the sequence and the values differ in their leading dimensions");
  const int64_t size = sorted.size(last);
  Array low = c.scope.full(I64, x.dims(), 0);
  Array high = low + size;
  for (int64_t left = size; left > 0; left /= 2) {
    const Array middle = (low + high) / 2;
    const Array probe = last == 0 ? take(sorted, 0, middle) : take_along(sorted, last, middle);
    const Array is_below = is_right ? probe > x : probe >= x;
    low = where(is_below, low, minimum(middle + 1, high));
    high = where(is_below, middle, high);
  }
  return cast(low, c["out_int32"].flag() ? I32 : I64);
}

constexpr Row kRows[] = {
    {"index.Tensor index.Tensor_hacked_twin _unsafe_index.Tensor", "self indices", kComplex, index},
    {"index_put index_put.hacked_twin _unsafe_index_put", "self indices values accumulate=False", 0,
     index_put},
    {"index_select", "self dim index", kComplex, index_select},
    {"index_add", "self dim index source alpha=1", kWiden, index_add},
    {"index_copy", "self dim index source", 0, index_copy},
    {"index_fill.int_Scalar index_fill.int_Tensor", "self dim index value", kRunTimeNumbers, index_fill},
    {"gather", "self dim index sparse_grad=False", kComplex, gather},
    {"take_along_dim", "self indices dim?", kComplex, take_along_dim},
    {"searchsorted.Tensor", "$sorted_sequence $self out_int32=False right=False side? sorter?", kNumeric,
     search_sorted},
    {"bucketize.Tensor", "$self $boundaries out_int32=False right=False", kNumeric, search_sorted},
    {"scatter.src", "self dim index src", 0, scatter},
    {"scatter.value", "self dim index value", kRunTimeNumbers, scatter},
    {"scatter.reduce", "self dim index src reduce", 0, scatter},
    {"scatter.value_reduce", "self dim index value reduce", kRunTimeNumbers, scatter},
    {"scatter_add", "self dim index src", kWiden,
     [](const Call& c) -> Item { return scattered(c, c.self(), scatter_updates(c), Opcode::Add); }},
    {"scatter_reduce.two", "self dim index src reduce include_self=True", kWiden, scatter_reduce},
    {"masked_scatter", "self mask source", 0, masked_scatter},
    {"embedding", "weight indices padding_idx=-1 scale_grad_by_freq=False sparse=False", 0, embedding},
    {"embedding_dense_backward", "grad_output indices num_weights padding_idx scale_grad_by_freq", kFloat,
     embedding_backward},
    {"_embedding_bag", kBag, kFloat, embedding_bag<true>},
    {"_embedding_bag_forward_only", kBag, kFloat, embedding_bag<false>},
    {"embedding_bag",
     "weight indices offsets scale_grad_by_freq=False mode=0 sparse=False per_sample_weights? "
     "include_last_offset=False",
     kFloat, embedding_bag<false>},
    {"embedding_bag.padding_idx",
     "weight indices offsets scale_grad_by_freq mode sparse per_sample_weights include_last_offset "
     "padding_idx",
     kFloat,
     [](const Call& c) {
       require(c["padding_idx"].integer_or(0) >= 0 && c["padding_idx"].integer_or(0) < c.self().size(0),
               "padding_idx is negative or out of range");
       return embedding_bag<false>(c);
     }},
    {"one_hot", "self num_classes=-1", 0, one_hot},
};

}  // namespace

Array checked_index(Array index, int64_t size) {
  if (index.element() != I64 && index.element() != I32)
    decline("expected int64 or int32 indices, found ", index.type());
  const Array wide = size > INT32_MAX ? cast(index, I64) : index;
  index.scope().check((wide >= 0) & (wide < size), cat("an index is out of range for a size of ", size));
  return index;
}

ConverterRows indexing_rows() { return kRows; }

}  // namespace ferrule::aten::converters
