// Steps that move elements.
#include <algorithm>

#include "compiler/random/scope.h"

namespace ferrule::testing {

using ir::Opcode;
using ir::Value;
using ir::Values;

namespace {

/// Often one or all.
int64_t part_of(Dice& dice, int64_t size) {
  if (size == 0 || dice.chance(40)) return size;
  return dice.chance(50) ? 1 : dice.between(1, size);
}

Dims parts_of(Dice& dice, Dims dims) {
  for (int64_t& size : dims) size = part_of(dice, size);
  return dims;
}

Values start_indices(Scope& scope, const Dims& dims, const Dims& sizes) {
  const Type type{scope.dice.index_element(), {}};
  Values starts;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    const bool whole = dims[axis] == sizes[axis] && scope.dice.chance(80);
    starts.push_back(whole ? scope.full(type, 0) : scope.indices(type, dims[axis]));
  }
  return starts;
}

Dims sorted(Dims values) {
  std::ranges::sort(values);
  return values;
}

/// The dimension numbers of a gather or a scatter on an operand that is not empty.
struct Indexing {
  Indexing(Dice& dice, const Dims& operand) : sizes(parts_of(dice, operand)) {
    const int64_t rank = std::ssize(operand);
    batching = dice.some_of(sequence(0, rank), 15);
    index_map = dice.shuffled(dice.some_of(other_axes(rank, batching), 60));
    if (index_map.empty() && std::ssize(batching) < rank) index_map = {other_axes(rank, batching)[0]};
    collapsed = sorted(dice.some_of(index_map, 65));
    for (int64_t axis : join(batching, collapsed)) sizes[axis] = 1;

    Dims batch = pick(operand, batching);
    for (auto extra = dice.one_of<int>({0, 1, 1, 1, 2}); extra > 0; --extra) batch.push_back(dice.size());
    const Dims order = dice.shuffled(sequence(0, std::ssize(batch)));
    indices = windows = pick(batch, order);
    const bool implicit = index_map.size() == 1 && dice.chance(30);
    vector_axis = implicit || dice.chance(70) ? std::ssize(batch) : dice.between(0, std::ssize(batch));
    if (!implicit) indices.insert(indices.begin() + vector_axis, std::ssize(index_map));
    for (size_t i = 0; i < batching.size(); ++i) {
      const int64_t axis = std::ranges::find(order, i) - order.begin();
      indices_batching.push_back(axis + (axis >= vector_axis));
    }

    const Dims window = pick(sizes, other_axes(rank, join(batching, collapsed)));
    window_dims = sequence(0, std::ssize(batch) + std::ssize(window));
    if (dice.chance(40)) window_dims = dice.shuffled(window_dims);
    window_dims = sorted(Dims(window_dims.end() - std::ssize(window), window_dims.end()));
    for (size_t i = 0; i < window.size(); ++i) windows.insert(windows.begin() + window_dims[i], window[i]);
    count = product(batch);
    range = index_map.empty() ? 1 : std::ranges::min(pick(operand, index_map));
  }

  Dims sizes, batching, indices_batching, index_map, collapsed, window_dims;
  /// The shapes of the indices, and of what is gathered or scattered.
  Dims indices, windows;
  int64_t vector_axis, count, range;
};

}  // namespace

Terms add_broadcast(Scope& scope, const Term& x) {
  Dice& dice = scope.dice;
  Dims axes = dice.shuffled(sequence(0, x.type.rank() + dice.between(x.type.rank() == 0, 1)));
  Dims dims(axes.size(), dice.size());
  axes.resize(x.type.rank());
  if (dice.chance(80)) axes = sorted(axes);
  for (size_t i = 0; i < axes.size(); ++i) dims[axes[i]] = x.type.dims[i] == 1 ? dice.size() : x.type.dims[i];
  if (!dice.affords(dims)) return {};
  return {scope.term(scope.broadcast(x.value, dims, axes), x.bound)};
}

Terms add_reshape(Scope& scope, const Term& x) {
  Dice& dice = scope.dice;
  Dims dims = dice.chance(25) ? dice.shuffled(x.type.dims) : x.type.dims;
  if (dims.size() > 1 && dice.chance(60)) {
    const int64_t axis = dice.below(std::ssize(dims) - 1);
    dims[axis] *= dims[axis + 1];
    dims.erase(dims.begin() + axis + 1);
  }
  if (!dims.empty() && dice.chance(60)) {
    const int64_t axis = dice.below(std::ssize(dims));
    int64_t factor = dice.between(1, 20);
    while (dims[axis] % factor != 0) --factor;
    dims[axis] /= factor;
    dims.insert(dims.begin() + axis + dice.below(2), factor);
  }
  if (dice.chance(20)) std::erase(dims, 1);
  if (!dice.affords(dims)) return {};
  return {scope.term(scope.reshape(x.value, dims), x.bound)};
}

Terms add_permutation(Scope& scope, const Term& x) {
  const Dims axes = scope.dice.shuffled(sequence(0, x.type.rank()));
  const bool transposes = axes.size() > 1 && scope.dice.chance(70);
  return {scope.term(
      transposes ? scope.transpose(x.value, axes) : scope.reverse(x.value, scope.dice.some_of(axes, 70)),
      x.bound)};
}

Terms add_slice(Scope& scope, const Term& x) {
  Dice& dice = scope.dice;
  Dims starts, sizes, strides;
  for (int64_t size : x.type.dims) {
    strides.push_back(dice.chance(75) ? 1 : dice.between(2, 4));
    sizes.push_back(dice.chance(2) ? 0 : part_of(dice, ceil_div(size, strides.back())));
    starts.push_back(
        dice.between(0, sizes.back() == 0 ? size : size - (sizes.back() - 1) * strides.back() - 1));
  }
  const Term part = scope.term(scope.slice(x.value, starts, sizes, strides), x.bound);
  if (dice.chance(70)) return {part};
  // A second view of the same array, as in a stencil.
  return {scope.term(scope.slice(x.value, Dims(sizes.size()), sizes), x.bound), part};
}

Terms add_pad(Scope& scope, const Term& x) {
  Dice& dice = scope.dice;
  Dims low, high, interior, dims;
  for (int64_t size : x.type.dims) {
    interior.push_back(dice.chance(80) ? 0 : dice.between(1, 2));
    low.push_back(dice.chance(40) ? 0 : dice.between(-2, 4));
    high.push_back(dice.chance(20) ? -low.back() : dice.chance(40) ? 0 : dice.between(-2, 4));
    dims.push_back(size + low.back() + high.back() + std::max<int64_t>(size - 1, 0) * interior.back());
    if (dims.back() < 0) return {};
  }
  if (!dice.affords(dims)) return {};
  const Term padding = scope.like(x.type.with_dims({}));
  return {
      scope.term(scope.pad(x.value, padding.value, low, high, interior), std::max(x.bound, padding.bound))};
}

Terms add_concatenate(Scope& scope, const Term& x) {
  Dice& dice = scope.dice;
  if (x.type.rank() == 0) return {};
  const int64_t axis = dice.below(x.type.rank());
  if (const int64_t size = x.type.dims[axis]; size > 1 && dice.chance(30)) {
    const int64_t shift = dice.between(1, size - 1);
    const Values rolled{scope.slice_axis(x.value, axis, shift, size - shift),
                        scope.slice_axis(x.value, axis, 0, shift)};
    return {scope.term(scope.concatenate(rolled, axis), x.bound)};
  }
  Values parts{x.value};
  Dims dims = x.type.dims;
  int64_t bound = x.bound;
  for (auto count = dice.one_of<int>({1, 1, 1, 2, 3, 9}); count > 0; --count) {
    Type type = x.type;
    if (dice.chance(40)) type.dims[axis] = dice.size();
    dims[axis] += type.dims[axis];
    if (!dice.affords(dims)) break;
    const Term part = scope.like(type);
    parts.insert(parts.begin() + dice.between(0, std::ssize(parts)), part.value);
    bound = std::max(bound, part.bound);
  }
  return {scope.term(scope.concatenate(parts, axis), bound)};
}

Terms add_dynamic_slice(Scope& scope, const Term& x) {
  const Dims sizes = parts_of(scope.dice, x.type.dims);
  return {scope.term(scope.dynamic_slice(x.value, start_indices(scope, x.type.dims, sizes), sizes), x.bound)};
}

Terms add_update(Scope& scope, const Term& x) {
  Dice& dice = scope.dice;
  const Dims sizes = parts_of(dice, x.type.dims);
  const Values starts = start_indices(scope, x.type.dims, sizes);
  Term update = x;
  if (dice.chance(50)) {
    update = scope.like(x.type.with_dims(sizes));
  } else {
    // The update reads the array that it goes into, at the same place or at another.
    update =
        scope.term(scope.dynamic_slice(
                       x.value, dice.chance(50) ? starts : start_indices(scope, x.type.dims, sizes), sizes),
                   x.bound);
    if (dice.chance(20)) update.value = scope.reverse(update.value, sequence(0, x.type.rank()));
    if (dice.chance(70)) update = scope.limited(add_arithmetic(scope, update)[0], x.bound);
  }
  return {
      scope.term(scope.dynamic_update_slice(x.value, update.value, starts), std::max(x.bound, update.bound))};
}

Terms add_gather(Scope& scope, const Term& x) {
  if (x.type.size() == 0) return {};
  const Indexing indexing(scope.dice, x.type.dims);
  if (!scope.dice.affords(indexing.indices) || !scope.dice.affords(indexing.windows)) return {};
  const Value indices = scope.indices({scope.dice.index_element(), indexing.indices}, indexing.range);
  const Attributes attributes{{attr::offset_dims, indexing.window_dims},
                              {attr::collapsed_slice_dims, indexing.collapsed},
                              {attr::slice_sizes, indexing.sizes},
                              {attr::operand_batching_dims, indexing.batching},
                              {attr::start_indices_batching_dims, indexing.indices_batching},
                              {attr::start_index_map, indexing.index_map},
                              {attr::index_vector_dim, indexing.vector_axis}};
  return {scope.term(
      scope.add(Opcode::Gather, {x.value, indices}, x.type.with_dims(indexing.windows), attributes),
      x.bound)};
}

Terms add_scatter(Scope& scope, const Term& x) {
  Dice& dice = scope.dice;
  if (x.type.size() == 0) return {};
  const Indexing indexing(dice, x.type.dims);
  if (!dice.affords(indexing.indices) || !dice.affords(indexing.windows)) return {};
  const Combiner combiner(dice, x.type.element, indexing.count + 1);
  const Term input = scope.limited(x, combiner.input_bound);
  const Term updates = scope.limited(scope.like(x.type.with_dims(indexing.windows)), combiner.input_bound);
  const Value indices = scope.indices({dice.index_element(), indexing.indices}, indexing.range);
  ir::Op op{Opcode::Scatter,
            {input.value, indices, updates.value},
            {},
            {{attr::update_window_dims, indexing.window_dims},
             {attr::inserted_window_dims, indexing.collapsed},
             {attr::input_batching_dims, indexing.batching},
             {attr::scatter_indices_batching_dims, indexing.indices_batching},
             {attr::scatter_dims_to_operand_dims, indexing.index_map},
             {attr::index_vector_dim, indexing.vector_axis},
             {attr::unique_indices, indexing.count == 1}},
            {combiner.region(scope)}};
  const int64_t bound = std::max(input.bound, updates.bound);
  if (dice.chance(60)) return {scope.term(scope.append(op, {x.type})[0], bound * combiner.growth)};
  // Of several updates to one element, the last stays.
  op.regions[0] = scope.make_region({2, x.type.with_dims({})},
                                    [](ir::Builder&, const Values& p) { return Values{p[1]}; });
  return {scope.term(scope.append(op, {x.type})[0], bound)};
}

}  // namespace ferrule::testing
