#include "aten/convert/array.h"

#include <algorithm>

namespace ferrule::aten::converters {
namespace {

ir::Builder& builder_of(Array x) { return x.scope().builder(); }

void require_same_element(Array a, Array b) {
  if (a.element() != b.element()) decline("expected one element type, found ", a.type(), " and ", b.type());
}

/// Gives two operands one type.
std::pair<Array, Array> unify(const ArrayLike& a, const ArrayLike& b) {
  const Array left = a.beside(b.array());
  const Array right = b.beside(left);
  require_same_element(left, right);
  const Dims dims = broadcast_dims(left.dims(), right.dims());
  return {expand(left, dims), expand(right, dims)};
}

Dims with(Dims dims, int64_t axis, int64_t value) {
  dims.at(axis) = value;
  return dims;
}

Values slab_starts(Array x, int64_t axis, Array position) {
  Values starts(x.rank(), x.scope().integer(position.element(), 0).value());
  starts.at(axis) = position.value();
  return starts;
}

/// How a gather or scatter addresses its operand.
struct Addressing {
  Array index;
  int64_t vector_axis = 0;
  Dims indexed;
  Dims batch;
  /// The shape of what is read or written, and those of its axes that are whole axes of the operand.
  Dims dims;
  Dims window;
};

Addressing address(Array x, const Dims& axes, const Arrays& indices, int64_t position) {
  const Dims& shape = indices.at(0).dims();
  const int64_t rank = std::ssize(shape);
  const Dims window = other_axes(x.rank() - std::ssize(axes) + rank, sequence(position, position + rank));
  const Dims dims = ir::gathered_dims(shape, rank, x.dims(), axes, window);
  return {indices.size() == 1 ? indices[0] : stack(indices, rank), rank, axes, {}, dims, window};
}

Addressing address_along(Array x, int64_t axis, Array index) {
  return {index, index.rank(), {axis}, other_axes(x.rank(), {axis}), index.dims(), {}};
}

Array gather(Array x, const Addressing& at) {
  if (x.count() == 0 || product(at.dims) == 0) return x.scope().full(x.element(), at.dims, 0);
  Dims sizes = x.dims();
  for (const int64_t axis : join(at.indexed, at.batch)) sizes[axis] = 1;
  const ferrule::Attributes attributes{{attr::offset_dims, at.window},
                                       {attr::collapsed_slice_dims, at.indexed},
                                       {attr::slice_sizes, sizes},
                                       {attr::operand_batching_dims, at.batch},
                                       {attr::start_index_map, at.indexed},
                                       {attr::start_indices_batching_dims, at.batch},
                                       {attr::index_vector_dim, at.vector_axis}};
  return x.scope().append({Opcode::Gather, {}, {}, attributes}, {x, at.index}, {{x.element(), at.dims}})[0];
}

Array scatter(Array x, const Addressing& at, Array updates, Combiner combiner) {
  require_same_element(x, updates);
  updates = expand(updates, at.dims);
  if (x.count() == 0 || updates.count() == 0) return x.scope().wrap(x.value());
  ir::Op op{Opcode::Scatter};
  op.attributes = {{attr::update_window_dims, at.window},
                   {attr::inserted_window_dims, at.indexed},
                   {attr::input_batching_dims, at.batch},
                   {attr::scatter_indices_batching_dims, at.batch},
                   {attr::scatter_dims_to_operand_dims, at.indexed},
                   {attr::index_vector_dim, at.vector_axis}};
  op.regions.push_back(combiner_region(x.scope(), combiner, x.element()));
  return x.scope().append(std::move(op), {x, at.index, updates}, {x.type()})[0];
}

}  // namespace

Array ArrayLike::beside(Array other) const {
  if (integer_) return other.scope().integer(other.element(), *integer_);
  return real_ ? other.scope().full(other.element(), {}, *real_) : array_;
}

Array apply(Opcode opcode, Array x) { return x.scope().wrap(builder_of(x).apply(opcode, {x.value()})); }

Array apply(Opcode opcode, ArrayLike a, ArrayLike b) {
  const auto [left, right] = unify(a, b);
  return left.scope().wrap(builder_of(left).apply(opcode, {left.value(), right.value()}));
}

Array compare(std::string_view direction, ArrayLike a, ArrayLike b) {
  const auto [left, right] = unify(a, b);
  return left.scope().wrap(builder_of(left).compare(direction, left.value(), right.value()));
}

Array where(Array condition, ArrayLike on_true, ArrayLike on_false) {
  if (condition.element() != Bool) decline("expected a mask of bools, found ", condition.type());
  const auto [left, right] = unify(on_true, on_false);
  const Dims dims = broadcast_dims(condition.dims(), left.dims());
  const Values operands{expand(condition, dims).value(), expand(left, dims).value(),
                        expand(right, dims).value()};
  return left.scope().wrap(builder_of(left).apply(Opcode::Select, operands));
}

Array fma(Array a, ArrayLike b, ArrayLike c) {
  const auto [left, right] = unify(a, b);
  const Array addend = unify(left, c).second;
  const Values operands{expand(left, addend.dims()).value(), expand(right, addend.dims()).value(),
                        addend.value()};
  return a.scope().wrap(builder_of(a).apply(Opcode::Fma, operands));
}

Array cast(Array x, ElementType element) {
  const ElementType from = x.element();
  if (from != element && element == Bool) return ne(x, 0);
  Value value = x.value();
  // PyTorch rounds to these by way of float32. Bytes fit them exactly.
  if (from != element && (element == F16 || element == BF16) && from != I8 && from != U8)
    value = builder_of(x).convert(value, F32);
  if (is_float(part_type(from)) && is_integer(element) && bit_width(element) < 32)
    value = builder_of(x).convert(value, I64);
  return x.scope().wrap(builder_of(x).convert(value, element));
}

Array bitcast(Array x, ElementType element) {
  return x.scope().wrap(builder_of(x).bitcast(x.value(), element));
}

Array operator+(ArrayLike a, ArrayLike b) { return apply(Opcode::Add, a, b); }
Array operator-(ArrayLike a, ArrayLike b) { return apply(Opcode::Subtract, a, b); }
Array operator*(ArrayLike a, ArrayLike b) { return apply(Opcode::Multiply, a, b); }
Array operator/(ArrayLike a, ArrayLike b) { return apply(Opcode::Divide, a, b); }
Array operator%(ArrayLike a, ArrayLike b) { return apply(Opcode::Remainder, a, b); }
Array operator&(ArrayLike a, ArrayLike b) { return apply(Opcode::And, a, b); }
Array operator|(ArrayLike a, ArrayLike b) { return apply(Opcode::Or, a, b); }
Array operator<(ArrayLike a, ArrayLike b) { return compare("LT", a, b); }
Array operator<=(ArrayLike a, ArrayLike b) { return compare("LE", a, b); }
Array operator>(ArrayLike a, ArrayLike b) { return compare("GT", a, b); }
Array operator>=(ArrayLike a, ArrayLike b) { return compare("GE", a, b); }
Array eq(ArrayLike a, ArrayLike b) { return compare("EQ", a, b); }
Array ne(ArrayLike a, ArrayLike b) { return compare("NE", a, b); }
Array maximum(ArrayLike a, ArrayLike b) { return apply(Opcode::Maximum, a, b); }
Array minimum(ArrayLike a, ArrayLike b) { return apply(Opcode::Minimum, a, b); }
Array clamp(Array x, ArrayLike low, ArrayLike high) { return minimum(maximum(x, low), high); }

Array abs(Array x) {
  return x.element() == U8 || x.element() == Bool ? x.scope().wrap(x.value()) : apply(Opcode::Abs, x);
}

Array full_like(Array x, double value) { return x.scope().full(x.element(), x.dims(), value); }

Array expand(Array x, const Dims& dims) {
  return broadcast(x, dims, sequence(std::ssize(dims) - x.rank(), std::ssize(dims)));
}

Array broadcast(Array x, const Dims& dims, const Dims& axes) {
  bool fits =
      std::ssize(axes) == x.rank() && std::ranges::all_of(dims, [](int64_t size) { return size >= 0; });
  for (int64_t i = 0; fits && i < x.rank(); ++i)
    fits = axes[i] >= 0 && axes[i] < std::ssize(dims) && (x.size(i) == 1 || x.size(i) == dims[axes[i]]);
  if (!fits) decline(x.type(), " does not broadcast to ", dims);
  return x.scope().wrap(builder_of(x).broadcast(x.value(), dims, axes));
}

Array reshape(Array x, const Dims& dims) {
  if (std::ranges::any_of(dims, [](int64_t size) { return size < 0; }) || product(dims) != x.count())
    decline("the shape ", dims, " is invalid for ", x.type());
  return x.scope().wrap(builder_of(x).reshape(x.value(), dims));
}

Array unsqueeze(Array x, int64_t axis) {
  require(axis >= 0 && axis <= x.rank(), "a dimension is out of range");
  Dims dims = x.dims();
  dims.insert(dims.begin() + axis, 1);
  return reshape(x, dims);
}

Array squeeze(Array x, int64_t axis) { return reshape(x, pick(x.dims(), other_axes(x.rank(), {axis}))); }

Array flatten(Array x, int64_t first) {
  return reshape(
      x, join(pick(x.dims(), sequence(0, first)), {product(pick(x.dims(), sequence(first, x.rank())))}));
}

Array permute(Array x, const Dims& permutation) {
  ir::transposed_dims(x.dims(), permutation);  // The builder would pass over one that ascends.
  return x.scope().wrap(builder_of(x).transpose(x.value(), permutation));
}

Array move_axis(Array x, int64_t from, int64_t to) {
  require(std::min(from, to) >= 0 && std::max(from, to) < x.rank(), "a dimension is out of range");
  Dims permutation = other_axes(x.rank(), {from});
  permutation.insert(permutation.begin() + to, from);
  return permute(x, permutation);
}

Array reverse(Array x, const Dims& axes) { return x.scope().wrap(builder_of(x).reverse(x.value(), axes)); }

Array slice(Array x, int64_t axis, int64_t start, int64_t size, int64_t step) {
  if (size == 0) return x.scope().full(x.element(), with(x.dims(), axis, 0), 0);
  if (start < 0 || size < 0 || start >= x.size(axis) || size - 1 > (x.size(axis) - 1 - start) / step)
    decline(size, " elements from ", start, " do not fit dimension ", axis, " of ", x.type());
  return x.scope().wrap(builder_of(x).slice(x.value(), with(Dims(x.rank()), axis, start),
                                            with(x.dims(), axis, size),
                                            with(Dims(x.rank(), 1), axis, size == 1 ? 1 : step)));
}

Array slab(Array x, int64_t axis, Array position) {
  const Value sliced =
      builder_of(x).dynamic_slice(x.value(), slab_starts(x, axis, position), with(x.dims(), axis, 1));
  return squeeze(x.scope().wrap(sliced), axis);
}

Array with_slab(Array x, int64_t axis, Array position, Array update) {
  const Value widened = unsqueeze(update, axis).value();
  return x.scope().wrap(
      builder_of(x).dynamic_update_slice(x.value(), widened, slab_starts(x, axis, position)));
}

Array concatenate(const Arrays& parts, int64_t axis) {
  require(!parts.empty(), "expected at least one tensor");
  const Array first = parts[0];
  std::vector<Dims> pieces;
  Values values;
  for (const Array part : parts) {
    require_same_element(first, part);
    pieces.push_back(part.dims());
    if (part.size(axis) > 0) values.push_back(part.value());
  }
  ir::concatenated_dims(pieces, axis);  // Empty parts must fit too.
  return first.scope().wrap(values.empty() ? first.value() : builder_of(first).concatenate(values, axis));
}

Array stack(const Arrays& parts, int64_t axis) {
  Arrays widened;
  for (const Array part : parts) widened.push_back(unsqueeze(part, axis));
  return concatenate(widened, axis);
}

Array pad(Array x, ArrayLike value, const Dims& low, const Dims& high, const Dims& interior) {
  return x.scope().wrap(builder_of(x).pad(x.value(), value.beside(x).value(), low, high, interior));
}

Array pad_axis(Array x, ArrayLike value, int64_t axis, int64_t low, int64_t high, int64_t interior) {
  const Dims zeros(x.rank());
  return pad(x, value, with(zeros, axis, low), with(zeros, axis, high), with(zeros, axis, interior));
}

Array take(Array x, int64_t axis, Array index) { return take(x, {axis}, {index}, axis); }

Array put(Array x, int64_t axis, Array index, Array updates, Combiner combiner) {
  return put(x, {axis}, {index}, axis, updates, combiner);
}

Array take(Array x, const Dims& axes, const Arrays& indices, int64_t position) {
  return gather(x, address(x, axes, indices, position));
}

Array put(Array x, const Dims& axes, const Arrays& indices, int64_t position, Array updates,
          Combiner combiner) {
  return scatter(x, address(x, axes, indices, position), updates, combiner);
}

Array take_along(Array x, int64_t axis, Array index) { return gather(x, address_along(x, axis, index)); }

Array put_along(Array x, int64_t axis, Array index, Array updates, Combiner combiner) {
  return scatter(x, address_along(x, axis, index), updates, combiner);
}

Array identity(ArrayScope& scope, Opcode combiner, ElementType element) {
  if (combiner == Opcode::Maximum) return scope.full(element, {}, element == Bool ? 0 : -kInfinity);
  if (combiner == Opcode::Minimum) return scope.full(element, {}, kInfinity);
  return scope.full(element, {}, combiner == Opcode::Multiply || combiner == Opcode::And ? 1 : 0);
}

ir::Region combiner_region(ArrayScope& scope, Combiner combiner, ElementType element) {
  ArrayScope inner(scope.ledger());
  const Array old = inner.parameter({element, {}});
  const Array update = inner.parameter({element, {}});
  return inner.finish({combiner ? apply(*combiner, old, update) : update});
}

Array reduce(Opcode combiner, Array x, const Dims& axes, bool keep) {
  if (axes.empty()) return x.scope().wrap(x.value());
  Dims kept = x.dims();
  for (const int64_t axis : axes) kept.at(axis) = 1;
  const Value init = identity(x.scope(), combiner, x.element()).value();
  const Array result = x.scope().wrap(builder_of(x).reduce(combiner, x.value(), init, axes));
  return keep ? reshape(result, kept) : result;
}

Array sum(Array x, const Dims& axes, bool keep) { return reduce(Opcode::Add, x, axes, keep); }

Array sum(Array x) { return sum(x, sequence(0, x.rank())); }

Array mean(Array x, const Dims& axes, bool keep) {
  return sum(x, axes, keep) / product(pick(x.dims(), axes));
}

Array scan(Opcode combiner, Array x, int64_t axis) {
  if (x.count() == 0) return x.scope().wrap(x.value());
  const Dims ones(x.rank(), 1);
  const Dims zeros(x.rank());
  return reduce_windows(
      combiner, x, {with(ones, axis, x.size(axis)), ones, ones, with(zeros, axis, x.size(axis) - 1), zeros});
}

Array dot(Array a, Array b, const Dims& a_summed, const Dims& b_summed, const Dims& a_batch,
          const Dims& b_batch) {
  require_same_element(a, b);
  return a.scope().wrap(builder_of(a).dot(a.value(), b.value(), a_batch, b_batch, a_summed, b_summed));
}

Arrays reduce_windows(const Arrays& inputs, const Arrays& inits, ir::Region combiner,
                      const ir::WindowGeometry& windows) {
  Dims dims = inputs.at(0).dims();
  const size_t leading = dims.size() - windows.sizes.size();
  const Dims counts = ir::window_counts({dims.begin() + leading, dims.end()}, windows);
  std::ranges::copy(counts, dims.begin() + leading);
  ir::Op op{Opcode::ReduceWindow};
  op.attributes = {{attr::window_dimensions, join(Dims(leading, 1), windows.sizes)},
                   {attr::window_strides, join(Dims(leading, 1), windows.strides)},
                   {attr::window_dilations, join(Dims(leading, 1), windows.dilations)},
                   {attr::base_dilations, Dims(dims.size(), 1)},
                   {attr::low, join(Dims(leading), windows.low)},
                   {attr::high, join(Dims(leading), windows.high)}};
  op.regions.push_back(std::move(combiner));
  std::vector<Type> types;
  for (const Array input : inputs) types.push_back({input.element(), dims});
  Arrays operands = inputs;
  operands.insert(operands.end(), inits.begin(), inits.end());
  return inputs[0].scope().append(std::move(op), operands, std::move(types));
}

Array reduce_windows(Opcode combiner, Array x, const ir::WindowGeometry& windows) {
  return reduce_windows({x}, {identity(x.scope(), combiner, x.element())},
                        combiner_region(x.scope(), combiner, x.element()), windows)[0];
}

}  // namespace ferrule::aten::converters
