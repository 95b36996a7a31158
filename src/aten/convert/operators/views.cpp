// Operators whose results share memory with their argument in PyTorch, and so keep its strides.
#include <algorithm>

#include "aten/convert/functions.h"
#include "aten/convert/writes.h"

namespace ferrule::aten::converters {
namespace {

/// Fills in a size of -1.
Dims inferred(Dims dims, int64_t count) {
  const auto open = std::ranges::find(dims, -1);
  if (open != dims.end()) {
    *open = 1;
    require(product(dims) > 0, "a size cannot be inferred");
    *open = count / product(dims);
  }
  return dims;
}

/// A view where there is one, otherwise a copy.
Array reshaped(Array x, const Dims& dims) {
  const Array result = reshape(x, inferred(dims, x.count()));
  const std::optional<Dims> strides = view_strides(x, result.dims());
  return strides ? result.with_strides(*strides) : result;
}

Array viewed(Array x, const Dims& dims) {
  const Array result = reshaped(x, dims);
  require(view_strides(x, result.dims()).has_value(), "the tensor's strides allow no view of that shape");
  return result;
}

Array permuted(Array x, const Dims& permutation) {
  const Array result = without_turns(permute(x, permutation));
  return result.with_strides(pick(x.strides(), permutation));
}

Array transposed(Array x, int64_t first, int64_t second) {
  Dims permutation = sequence(0, std::max<int64_t>(x.rank(), 1));
  std::swap(permutation[wrap_axis(first, x.rank())], permutation[wrap_axis(second, x.rank())]);
  return x.rank() == 0 ? x : permuted(x, permutation);
}

Array expanded(Array x, Dims dims) {
  const int64_t added = std::ssize(dims) - x.rank();
  require(added >= 0, "there are fewer sizes than dimensions");
  Dims strides = join(Dims(added), x.strides());
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (dims[added + axis] == -1) dims[added + axis] = x.size(axis);
    if (dims[added + axis] != x.size(axis)) strides[added + axis] = 0;
  }
  return expand(x, dims).with_strides(strides);
}

Array sliced(Array x, int64_t axis, int64_t start, int64_t size, int64_t step = 1) {
  Dims strides = x.strides();
  if (size > 1) strides.at(axis) *= step;
  return slice(x, axis, start, size, step).with_strides(strides);
}

Array without_axes(Array x, const Dims& axes) {
  const Dims kept = other_axes(x.rank(), axes);
  return reshape(x, pick(x.dims(), kept)).with_strides(pick(x.strides(), kept));
}

Item squeeze_axes(const Call& c) {
  const Array x = c.self();
  Dims axes = c["dim"].is_none() ? sequence(0, x.rank()) : wrap_axes(c["dim"].integers(), x.rank());
  std::erase_if(axes, [&](int64_t axis) { return x.size(axis) != 1; });
  return without_axes(x, axes);
}

Item unsqueeze_axis(const Call& c) {
  const Array x = c.self();
  const int64_t axis = wrap_axis(c["dim"].integer(), x.rank() + 1);
  Dims strides = x.strides();
  strides.insert(strides.begin() + axis, axis == x.rank() ? 1 : x.size(axis) * strides[axis]);
  return unsqueeze(x, axis).with_strides(strides);
}

Item flatten_axes(const Call& c) {
  const Array x = at_least_1d(c.self());
  const int64_t first = c.axis("start_dim");
  const int64_t end = c.axis("end_dim") + 1;
  require(first < end, "start_dim comes after end_dim");
  const auto sizes = [&](int64_t from, int64_t to) { return pick(x.dims(), sequence(from, to)); };
  return reshaped(x, join(join(sizes(0, first), {product(sizes(first, end))}), sizes(end, x.rank())));
}

Item unflatten(const Call& c) {
  const Array x = c.self();
  const Dims sizes = inferred(c["sizes"].integers(), x.size(c.axis()));
  require(!sizes.empty() && product(sizes) == x.size(c.axis()),
          "the sizes do not multiply to that of the dimension");
  const Dims front = join(pick(x.dims(), sequence(0, c.axis())), sizes);
  return viewed(x, join(front, pick(x.dims(), sequence(c.axis() + 1, x.rank()))));
}

Item move_axes(const Call& c) {
  const Array x = c.self();
  const Dims from = wrap_axes(c["source"].integers(), x.rank());
  const Dims to = wrap_axes(c["destination"].integers(), x.rank());
  require(from.size() == to.size(), "source and destination differ in length");
  return permuted(x,
                  pick(join(from, other_axes(x.rank(), from)), inverse(join(to, other_axes(x.rank(), to)))));
}

/// The part of an axis that Python's `start:end:step` names.
struct Range {
  int64_t start = 0;
  int64_t size = 0;
  int64_t step = 1;

  Range(const Call& c, int64_t length) : step(c["step"].integer()) {
    require(step > 0, "the step is not positive");
    const auto bound = [&](int64_t position) {
      return std::clamp<int64_t>(position < 0 ? position + length : position, 0, length);
    };
    start = bound(c["start"].integer_or(0));
    const int64_t end = bound(c["end"].integer_or(length));
    size = end > start ? (end - start - 1) / step + 1 : 0;
  }
};

Item slice_range(const Call& c) {
  const Range range(c, c.self().size(c.axis()));
  return sliced(c.self(), c.axis(), range.start, range.size, range.step);
}

/// A position along an axis, which may count from the end, without reading a run-time number.
Array from_start(const Call& c, std::string_view name, int64_t size) {
  require(c[name].element() == I64, "a position is no integer");
  const Array position = c[name].array(c.scope);
  return where(position < 0, position + size, position);
}

bool varies(const Item& bound) { return bound.is_number() && !bound.is_constant(); }

/// `x`, with `part` in the place of a slice.
Array with_slice(const Call& c, Array x, Array part) {
  const int64_t axis = wrap_axis(c["dim"].integer(), x.rank());
  if ((varies(c["start"]) || varies(c["end"])) && c["step"].integer() == 1) {
    const int64_t size = x.size(axis);
    require(part.rank() == x.rank() && slice(x, axis, 0, part.size(axis)).dims() == part.dims(),
            "the source has another shape than the slice");
    const auto bound = [&](std::string_view name, int64_t absent) {
      return c[name].is_none() ? c.scope.integer(I64, absent) : clamp(from_start(c, name, size), 0, size);
    };
    const Array start = bound("start", 0);
    c.scope.check(eq(maximum(bound("end", size) - start, 0), part.size(axis)),
                  "the source has another shape than the slice");
    return with_part(x, axis, start, part);
  }
  const Range range(c, x.size(axis));
  require(slice(x, axis, range.start, range.size, range.step).dims() == part.dims(),
          "the source has another shape than the slice");
  if (range.size == 0) return x;
  if (range.step == 1 || range.size == 1) return with_part(x, axis, c.scope.integer(I64, range.start), part);
  const int64_t after = x.size(axis) - range.start - (range.size - 1) * range.step - 1;
  const auto spread = [&](Array y) { return pad_axis(y, 0, axis, range.start, after, range.step - 1); };
  return where(spread(c.scope.full(Bool, part.dims(), 1)), spread(part), x);
}

Array position_in(const Call& c, int64_t size) {
  require(c["index"].element() == I64 && size > 0, "the index is out of range");
  return checked_index(from_start(c, "index", size), size);
}

int64_t constant_position_in(const Call& c, int64_t size) {
  const int64_t index = c["index"].integer();
  if (index < -size || index >= size) decline("the index ", index, " is out of range for a size of ", size);
  return index < 0 ? index + size : index;
}

Item select(const Call& c) {
  const Array x = c.self();
  const int64_t axis = c.axis();
  if (c["index"].is_constant())
    return without_axes(sliced(x, axis, constant_position_in(c, x.size(axis)), 1), {axis});
  return slab(x, axis, position_in(c, x.size(axis)))
      .with_strides(pick(x.strides(), other_axes(x.rank(), {axis})));
}

Array with_selection(const Call& c, Array x, Array part) {
  const int64_t axis = wrap_axis(c["dim"].integer(), x.rank());
  require(part.dims() == pick(x.dims(), other_axes(x.rank(), {axis})),
          "the source has another shape than the slice");
  const int64_t size = x.size(axis);
  return with_part(
      x, axis,
      c["index"].is_constant() ? c.scope.integer(I64, constant_position_in(c, size)) : position_in(c, size),
      unsqueeze(part, axis));
}

Item narrow(const Call& c) {
  const int64_t size = c.self().size(c.axis());
  if (varies(c["start"])) {
    const Array first = sliced(c.self(), c.axis(), 0, c["length"].integer());
    const Array start = from_start(c, "start", size);
    c.scope.check((start >= 0) & (start <= size - first.size(c.axis())), "the start is out of range");
    if (first.count() == 0) return first;
    Values starts(first.rank(), c.scope.integer(I64, 0).value());
    starts[c.axis()] = start.value();
    return c.scope.wrap(c.scope.builder().dynamic_slice(c.self().value(), starts, first.dims()))
        .with_strides(first.strides());
  }
  const int64_t start = c["start"].integer();
  require(start >= -size && start <= size, "the start is out of range");
  return sliced(c.self(), c.axis(), start < 0 ? start + size : start, c["length"].integer());
}

Item split(const Call& c, const Dims& sizes) {
  Arrays parts;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    parts.push_back(sliced(c.self(), c.axis(), start, size));
    start += size;
  }
  require(start == c.self().size(c.axis()), "the sizes do not add up to that of the dimension");
  return parts;
}

Item split_evenly(const Call& c, int64_t each) {
  const int64_t size = c.self().size(c.axis());
  require(each > 0 || (each == 0 && size == 0), "the size of the parts is not positive");
  if (size <= each) return split(c, {size});
  return split(c, join(Dims((size - 1) / each, each), {(size - 1) % each + 1}));
}

Item chunk(const Call& c) {
  const int64_t size = c.self().size(c.axis());
  const int64_t chunks = c["chunks"].integer();
  require(chunks > 0, "the number of chunks is not positive");
  return size == 0 ? split(c, Dims(chunks)) : split_evenly(c, (size - 1) / chunks + 1);
}

Item split_at_indices(const Call& c) {
  const int64_t size = c.self().size(c.axis());
  Items pieces;
  int64_t start = 0;
  for (const int64_t index : join(c["indices"].integers(), {size})) {
    const int64_t end = std::clamp<int64_t>(index < 0 ? index + size : index, 0, size);
    pieces.emplace_back(sliced(c.self(), c.axis(), start, std::max<int64_t>(end - start, 0)));
    start = end;
  }
  return pieces;
}

Item split_into_sections(const Call& c) {
  const int64_t size = c.self().size(c.axis());
  const int64_t sections = c["sections"].integer();
  require(sections > 0, "the number of sections is not positive");
  return split(
      c, join(Dims(size % sections, size / sections + 1), Dims(sections - size % sections, size / sections)));
}

Item unbind(const Call& c) {
  Arrays parts;
  for (int64_t i = 0; i < c.self().size(c.axis()); ++i)
    parts.push_back(without_axes(sliced(c.self(), c.axis(), i, 1), {c.axis()}));
  return parts;
}

struct Diagonal {
  Dims axes;
  Arrays indices;

  Diagonal(const Call& c, Array x) : axes(wrap_axes({c["dim1"].integer(), c["dim2"].integer()}, x.rank())) {
    const int64_t rows = x.size(axes.at(0));
    const int64_t columns = x.size(axes[1]);
    const int64_t offset = std::clamp(c["offset"].integer(), -rows, columns);
    const Dims starts{std::max<int64_t>(-offset, 0), std::max<int64_t>(offset, 0)};
    const Array steps = c.scope.iota(I64, {std::min(rows - starts[0], columns - starts[1])});
    indices = {steps + starts[0], steps + starts[1]};
    if (axes[0] > axes[1]) {
      std::swap(axes[0], axes[1]);
      std::swap(indices[0], indices[1]);
    }
  }
};

Array diagonal(const Call& c, Array x) {
  const Diagonal at(c, x);
  const Dims strides = join(pick(x.strides(), other_axes(x.rank(), at.axes)),
                            {x.strides()[at.axes[0]] + x.strides()[at.axes[1]]});
  return take(x, at.axes, at.indices, x.rank() - 2).with_strides(strides);
}

Array with_diagonal(const Call& c, Array x, Array part) {
  require(diagonal(c, x).dims() == part.dims(), "the source has another shape than the diagonal");
  const Diagonal at(c, x);
  return put(x, at.axes, at.indices, x.rank() - 2, part, {});
}

/// `self`, with "src" in the place of a view.
template <Array (*put_back)(const Call&, Array, Array)>
Item scatter_view(const Call& c) {
  return laid_out_like(put_back(c, c.self(), cast(c.tensor("src"), c.type())), c.self());
}

template <Array (*put_back)(const Call&, Array, Array)>
Item view_backward(const Call& c) {
  return put_back(c, c.scope.full(c.type(), c["input_sizes"].integers(), 0), c.self());
}

Item unfold(const Call& c) {
  const Array x = at_least_1d(c.self());
  const int64_t axis = c.axis("dimension");
  const int64_t size = c["size"].integer();
  const int64_t step = c["step"].integer();
  require(size >= 0 && size <= x.size(axis) && step > 0,
          "the window does not fit, or the step is not positive");
  if (c.self().rank() == 0) return slice(x, 0, 0, size);
  const Dims windows{(x.size(axis) - size) / step + 1, size};
  Dims strides = join(x.strides(), {x.strides()[axis]});
  if (windows[0] > 1) strides[axis] *= step;
  const Array index = c.scope.iota(I64, windows, 0) * step + c.scope.iota(I64, windows, 1);
  return move_axis(take(x, axis, index), axis + 1, x.rank()).with_strides(strides);
}

Item unfold_backward(const Call& c) {
  const Dims dims = c["input_sizes"].integers();
  const int64_t axis = wrap_axis(c["dim"].integer(), std::ssize(dims));
  const Array grad = move_axis(c.self(), std::ssize(dims), axis + 1);
  const Dims windows{grad.size(axis), c["size"].integer()};
  const Array index = c.scope.iota(I64, windows, 0) * c["step"].integer() + c.scope.iota(I64, windows, 1);
  return put(c.scope.full(grad.element(), dims, 0), axis, index, grad, Opcode::Add);
}

Item meshgrid(const Call& c) {
  const std::string& indexing = c["indexing"].text();
  require(indexing == "ij" || indexing == "xy", "the indexing is unknown");
  Arrays grids = c[0].tensors();
  Dims axes = sequence(0, std::ssize(grids));
  if (indexing == "xy" && axes.size() > 1) std::swap(axes[0], axes[1]);
  Dims dims;
  for (const int64_t axis : axes) dims.push_back(grids[axis].count());
  for (size_t i = 0; i < grids.size(); ++i) {
    require(grids[i].rank() <= 1 && grids[i].element() == c.type(), "expected vectors of one type");
    Dims shape(dims.size(), 1);
    shape[axes[i]] = grids[i].count();
    grids[i] = expanded(reshaped(grids[i], shape), dims);
  }
  require(!grids.empty(), "expected at least one tensor");
  return grids;
}

Item as_strided(const Call& c) {
  const Array x = c.self();
  require(x.is_whole(), "the tensor may be a part of a larger storage");
  const Dims dims = c["size"].integers();
  const Dims strides = c["stride"].integers();
  require(dims.size() == strides.size(), "sizes and strides differ in length");
  int64_t last = c["storage_offset"].integer_or(0);
  require(last >= 0, "the offset is negative");
  Array index = c.scope.integer(I64, last);
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    require(strides[axis] >= 0, "a stride is negative");
    index = index + c.scope.iota(I64, dims, axis) * strides[axis];
    require(!__builtin_add_overflow(last, product({dims[axis] - 1, strides[axis]}), &last),
            "a stride is too large");
  }
  require(index.count() == 0 || last < x.count(), "it reaches past the end of the tensor");
  const Array memory = flatten(permute(x, order_of(x)));
  const Array spread = index.with_strides(strides);
  if (index.count() != x.count() || !is_dense(spread)) return take(memory, 0, index).with_strides(strides);
  const Dims order = order_of(spread);
  return permute(reshape(memory, pick(dims, order)), inverse(order)).with_strides(strides);
}

Item view_as_type(const Call& c) {
  const Array x = c.self();
  const ElementType element = dtype_or(c["dtype"], c.type());
  require(bit_width(element) == bit_width(c.type()) && !is_complex(element), "the types differ in width");
  return bitcast(x, element).with_strides(x.strides());
}

Item contiguous(const Call& c) {
  const Dims order = order_for(c["memory_format"], Format::Contiguous, c.self());
  return is_dense_in(c.self(), order) ? c.self() : in_order(c.self(), order);
}

Item view_as_real(const Call& c) {
  const Array x = c.self();
  require(is_complex(c.type()), "the tensor is not complex");
  Dims strides = x.strides();
  for (int64_t& stride : strides) stride *= 2;
  return stack({apply(Opcode::Real, x), apply(Opcode::Imag, x)}, x.rank()).with_strides(join(strides, {1}));
}

Item view_as_complex(const Call& c) {
  const Array x = c.self();
  require((c.type() == F32 || c.type() == F64) && x.size(-1) == 2 && x.strides().back() == 1,
          "expected adjacent pairs of floats");
  const int64_t last = x.rank() - 1;
  Dims strides = pick(x.strides(), sequence(0, last));
  for (int64_t& stride : strides) {
    require(stride % 2 == 0, "a stride is odd");
    stride /= 2;
  }
  return squeeze(apply(Opcode::Complex, slice(x, last, 0, 1), slice(x, last, 1, 1)), last)
      .with_strides(strides);
}

constexpr unsigned kAny = kView | kComplex;

constexpr Row kRows[] = {
    {"alias detach lift_fresh", "self", kAny, [](const Call& c) -> Item { return c.self(); }},
    {"positive", "self", kAny | kNumeric, [](const Call& c) -> Item { return c.self(); }},
    {"meshgrid.indexing", "tensors indexing", kAny, meshgrid},
    {"contiguous", "self memory_format=0", kAny, contiguous},
    {"view _unsafe_view", "self size", kAny,
     [](const Call& c) -> Item { return viewed(c.self(), c[1].integers()); }},
    {"view_as", "self other", kAny,
     [](const Call& c) -> Item { return viewed(c.self(), c[1].tensor().dims()); }},
    {"view.dtype", "self dtype", kView, view_as_type},
    {"view_as_real", "self", kAny, view_as_real},
    {"view_as_complex", "self", kView, view_as_complex},
    {"reshape", "self shape", kAny,
     [](const Call& c) -> Item { return reshaped(c.self(), c[1].integers()); }},
    {"reshape_as", "self other", kAny,
     [](const Call& c) -> Item { return reshaped(c.self(), c[1].tensor().dims()); }},
    {"flatten.using_ints", "self start_dim=0 end_dim=-1", kAny, flatten_axes},
    {"unflatten.int", "self dim sizes", kAny, unflatten},
    {"squeeze", "self", kAny, squeeze_axes},
    {"squeeze.dim squeeze.dims", "self dim", kAny, squeeze_axes},
    {"unsqueeze", "self dim", kAny, unsqueeze_axis},
    {"permute", "self dims", kAny,
     [](const Call& c) -> Item { return permuted(c.self(), wrap_axes(c[1].integers(), c.self().rank())); }},
    {"transpose.int swapdims", "self dim0 dim1", kAny,
     [](const Call& c) -> Item { return transposed(c.self(), c[1].integer(), c[2].integer()); }},
    {"swapaxes", "self axis0 axis1", kAny,
     [](const Call& c) -> Item { return transposed(c.self(), c[1].integer(), c[2].integer()); }},
    {"t", "self", kAny,
     [](const Call& c) -> Item {
       require(c.self().rank() <= 2, "the tensor has more than two dimensions");
       return transposed(c.self(), 0, -1);
     }},
    {"mT mT.a", "self", kAny, [](const Call& c) -> Item { return transposed(c.self(), -2, -1); }},
    {"numpy_T numpy_T.a", "self", kAny,
     [](const Call& c) -> Item {
       Dims permutation = sequence(0, c.self().rank());
       std::ranges::reverse(permutation);
       return permuted(c.self(), permutation);
     }},
    {"movedim.int movedim.intlist moveaxis.int moveaxis.intlist", "self source destination", kAny, move_axes},
    {"expand", "self size implicit=False", kAny,
     [](const Call& c) -> Item { return expanded(c.self(), c[1].integers()); }},
    {"broadcast_to", "self size", kAny,
     [](const Call& c) -> Item { return expanded(c.self(), c[1].integers()); }},
    {"expand_as", "self other", kAny,
     [](const Call& c) -> Item { return expanded(c.self(), c[1].tensor().dims()); }},
    {"broadcast_tensors", "tensors", kAny,
     [](const Call& c) -> Item {
       Arrays tensors = c[0].tensors();
       Dims dims;
       for (const Array x : tensors) dims = broadcast_dims(dims, x.dims());
       for (Array& x : tensors) x = expanded(x, dims);
       return tensors;
     }},
    {"slice.Tensor", "self dim=0 start? end? step=1", kAny, slice_range},
    {"select.int", "self dim index", kAny | kRunTimeNumbers, select},
    {"narrow", "self dim start length", kAny | kRunTimeNumbers, narrow},
    {"split.Tensor unsafe_split.Tensor", "self split_size dim=0", kAny,
     [](const Call& c) { return split_evenly(c, c[1].integer()); }},
    {"split.sizes", "self split_size dim=0", kAny, [](const Call& c) { return split(c, c[1].integers()); }},
    {"split split_with_sizes unsafe_split_with_sizes", "self split_sizes dim=0", kAny,
     [](const Call& c) { return split(c, c[1].integers()); }},
    {"chunk unsafe_chunk", "self chunks dim=0", kAny, chunk},
    {"tensor_split.indices", "self indices dim=0", kAny, split_at_indices},
    {"tensor_split.sections", "self sections dim=0", kAny, split_into_sections},
    {"unbind.int", "self dim=0", kAny, unbind},
    {"diagonal", "self offset=0 dim1=0 dim2=1", kAny,
     [](const Call& c) -> Item { return diagonal(c, c.self()); }},
    {"unfold", "self dimension size step", kAny, unfold},
    {"as_strided", "self size stride storage_offset?", kAny, as_strided},

    {"slice_scatter", "self src dim=0 start? end? step=1", kRunTimeNumbers, scatter_view<with_slice>},
    {"select_scatter", "self src dim index", kRunTimeNumbers, scatter_view<with_selection>},
    {"diagonal_scatter", "self src offset=0 dim1=0 dim2=1", 0, scatter_view<with_diagonal>},
    {"slice_backward", "grad_output input_sizes dim start end step", 0, view_backward<with_slice>},
    {"select_backward", "grad_output input_sizes dim index", 0, view_backward<with_selection>},
    {"unfold_backward", "grad_in input_sizes dim size step", kFloat, unfold_backward},
    {"diagonal_backward", "grad_output input_sizes offset dim1 dim2", 0, view_backward<with_diagonal>},
};

}  // namespace

Array at_least_1d(Array x) { return x.rank() == 0 ? reshape(x, {1}) : x; }

ConverterRows view_rows() { return kRows; }

}  // namespace ferrule::aten::converters
