// Data movement along axes whose sizes vary.
#include <algorithm>
#include <numeric>

#include "sizes/writer.h"

namespace ferrule::sizes {
namespace {

using namespace ir;

/// Boxed, if the op does not take all of an axis that varies.
Value source_of(VaryingOp& op, const Padded& x, const Dims& taken) {
  for (size_t axis = 0; axis < taken.size(); ++axis) {
    if (is_symbol(x.dims[axis]) && x.dims[axis] != taken[axis]) return op.writer.boxed(x);
  }
  return x.value;
}

Value broadcast(VaryingOp& op) {
  const Dims& from = op.operands[0].dims;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] != 1 && from[axis] != op.result_dims()[op.attributes[attr::dimensions][axis]]) op.refuse();
  }
  return op.copy()[0];
}

/// Where each element of a run's result is in the flattened capacity of its operand.
Value places_in_run(Writer& w, const AxisRun& run, const Dims& from) {
  const Type type{ElementType::I32, w.capacities().of(run.to)};
  Value rest = w.iota(type, 0);
  for (size_t axis = 1; axis < run.to.size(); ++axis)
    rest =
        w.apply(Opcode::Add, {w.apply(Opcode::Multiply, {rest, w.number(run.to[axis])}), w.iota(type, axis)});
  const Dims strides = strides_of(from);
  Value place = w.full(type, 0);
  for (size_t axis = from.size(); axis-- > 0;) {
    const Value digit = axis == 0 ? rest : w.apply(Opcode::Remainder, {rest, w.number(run.from[axis])});
    place = w.apply(Opcode::Add, {place, w.apply(Opcode::Multiply, {digit, w.number(strides[axis])})});
    if (axis > 0) rest = w.apply(Opcode::Divide, {rest, w.number(run.from[axis])});
  }
  return place;
}

/// The axes of `places` take the place of `axis`.
Value take(Writer& w, Value x, int64_t axis, Value places) {
  const Type type = w.type(x);
  const Dims inner = w.extents(places);
  Dims sizes = type.dims;
  sizes[axis] = 1;
  Dims dims = type.dims;
  dims.insert(dims.erase(dims.begin() + axis), inner.begin(), inner.end());
  return w.add(Opcode::Gather, {x, places}, type.with_dims(dims),
               {{attr::offset_dims, other_axes(std::ssize(dims), sequence(axis, axis + std::ssize(inner)))},
                {attr::collapsed_slice_dims, Dims{axis}},
                {attr::slice_sizes, sizes},
                {attr::operand_batching_dims, Dims{}},
                {attr::start_index_map, Dims{axis}},
                {attr::start_indices_batching_dims, Dims{}},
                {attr::index_vector_dim, std::ssize(inner)}});
}

/// Where padding would come to lie between the elements, a gather closes the gaps.
Value reshape(VaryingOp& op) {
  Writer& w = op.writer;
  Capacities& capacities = w.capacities();
  const std::vector<AxisRun> runs = axis_runs(w.writing().pattern, op.operands[0].dims, op.result_dims());
  // The operand without its axes of size 1, that with room for the result, and that reshaped.
  Dims before;
  Dims fitted;
  Dims after;
  std::vector<std::pair<int64_t, const AxisRun*>> gathered;
  for (const AxisRun& run : runs) {
    if (run.from.empty() || run.to.empty() || contains(join(run.from, run.to), 0)) op.refuse();
    if (run.from != run.to && has_symbols(join(run.from, run.to)))
      capacities.premises().equal_products.emplace(run.from, run.to);
    Dims from = capacities.of(run.from);
    before = join(before, from);
    if (run.is_plain()) {
      const int64_t inner_from = AxisRun::inner_size(run.from);
      const int64_t inner_to = AxisRun::inner_size(run.to);
      const int64_t wanted = capacities.of(run.to[0], ceil_div(product(from), inner_to)) * inner_to;
      const int64_t unit = std::lcm(inner_from, inner_to);
      from[0] = ceil_div(wanted, unit) * unit / inner_from;
      after.push_back(product(from) / inner_to);
      after.insert(after.end(), run.to.begin() + 1, run.to.end());
    } else {
      if (product(from) > INT32_MAX) op.refuse();
      if (run.to.size() == 1) capacities.of(run.to[0], product(from));
      gathered.emplace_back(std::ssize(after), &run);
      after.push_back(product(from));
    }
    fitted = join(fitted, from);
  }
  Value x = gathered.empty() && before == fitted ? op.operands[0].value : w.boxed(op.operands[0]);
  if (before != fitted) x = w.fit(w.reshape(x, before), fitted);
  x = w.reshape(x, after);
  for (auto next = gathered.rbegin(); next != gathered.rend(); ++next)
    x = take(w, x, next->first, places_in_run(w, *next->second, capacities.of(next->second->from)));
  Dims long_dims = op.result_dims();
  std::erase(long_dims, 1);
  return w.reshape(w.fit(x, capacities.of(long_dims)), capacities.of(op.result_dims()));
}

Value slice(VaryingOp& op) {
  Writer& w = op.writer;
  const Dims& to = op.result_dims();
  const Dims& strides = op.attributes[attr::strides];
  Dims starts = op.attributes[attr::starts];
  Dims sizes = to;
  Value x = source_of(op, op.operands[0], to);
  for (int64_t axis = 0; axis < std::ssize(to); ++axis) {
    const int64_t room = w.extents(x)[axis];
    const int64_t left = ceil_div(room - (is_symbol(starts[axis]) ? 0 : starts[axis]), strides[axis]);
    sizes[axis] = w.capacities().of(to[axis], std::min(left, w.capacities().grown(to[axis])));
    const int64_t length = (sizes[axis] - 1) * strides[axis] + 1;
    if (is_symbol(starts[axis])) {
      x = w.stretch(x, axis, w.number(std::exchange(starts[axis], 0)), length);
    } else {
      x = w.fit(x, axis, std::max(room, starts[axis] + length));
    }
  }
  return w.slice(x, starts, sizes, strides);
}

Value pad(VaryingOp& op) {
  Writer& w = op.writer;
  const Padded& source = op.operands[0];
  const Value fill = op.operands[1].value;
  Dims low = op.attributes[attr::low];
  Dims high = op.attributes[attr::high];
  Dims interior = op.attributes[attr::interior];
  Value x = w.masked(source, sequence(0, std::ssize(low)), fill);
  for (int64_t axis = 0; axis < std::ssize(low); ++axis) {
    const int64_t filled = (w.extents(x)[axis] - 1) * (interior[axis] + 1) + 1;
    const int64_t length = w.capacities().of(
        op.result_dims()[axis], w.capacities().grown(low[axis]) + filled + w.capacities().grown(high[axis]));
    if (is_symbol(low[axis])) {
      x = w.placed(x, axis, fill, std::exchange(low[axis], 0), std::exchange(interior[axis], 0), length);
      high[axis] = 0;
    } else if (is_symbol(source.dims[axis]) || is_symbol(high[axis])) {
      high[axis] = length - low[axis] - filled;
    }
  }
  return w.pad(x, fill, low, high, interior);
}

/// Each piece is written where the one before ends, over its padding.
Value concatenate(VaryingOp& op) {
  Writer& w = op.writer;
  const int64_t axis = op.attributes[attr::dimension];
  Dims lengths;
  Values values;
  int64_t total = 0;
  for (const Padded& piece : op.operands) {
    lengths.push_back(piece.dims[axis]);
    values.push_back(piece.value);
    total += w.extents(piece.value)[axis];
  }
  const int64_t capacity = w.capacities().of(op.result_dims()[axis], total);
  if (!has_symbols({lengths.begin(), lengths.end() - 1})) return w.concatenate(values, axis);
  Value whole = w.fit(w.boxed(op.operands[0]), axis,
                      has_symbols({lengths.begin() + 1, lengths.end()}) ? total : capacity);
  Values starts(op.result_dims().size(), w.number(0));
  for (size_t i = 1; i < values.size(); ++i) {
    starts[axis] = w.apply(Opcode::Add, {starts[axis], w.number(lengths[i - 1])});
    whole =
        w.dynamic_update_slice(whole, is_symbol(lengths[i]) ? w.boxed(op.operands[i]) : values[i], starts);
  }
  return whole;
}

Value reverse(VaryingOp& op) {
  Writer& w = op.writer;
  const Padded& source = op.operands[0];
  const Dims& axes = op.attributes[attr::dimensions];
  if (!has_symbols(pick(source.dims, axes))) return op.copy()[0];
  Value x = w.reverse(w.boxed(source), axes);
  for (const int64_t axis : axes) {
    const int64_t capacity = w.extents(x)[axis];
    if (is_symbol(source.dims[axis]))
      x = w.stretch(x, axis, w.apply(Opcode::Subtract, {w.number(capacity), w.number(source.dims[axis])}),
                    capacity);
  }
  return x;
}

/// Indices as i32, where any that is too large for that stays too large for an axis.
Value narrowed(Writer& w, Value indices) {
  const Type type = w.type(indices);
  if (bit_width(type.element) > 32 || type.element == ElementType::U32) {
    indices = w.apply(Opcode::Minimum, {indices, w.full_integer(type, INT32_MAX)});
    indices = w.apply(Opcode::Maximum, {indices, w.full_integer(type, is_signed(type.element) ? -1 : 0)});
  }
  return w.convert(indices, ElementType::I32);
}

/// An array in which a part fits, padding and all, wherever its elements do.
Value with_room(Writer& w, Value x, const Dims& whole, const Dims& part) {
  Dims room = w.extents(x);
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    if (is_symbol(part[axis]) && part[axis] != whole[axis]) room[axis] += w.capacities().of(part[axis]);
  }
  return w.fit(x, room);
}

/// The starts of a part of an array, moved back to where it fits.
Values locate(VaryingOp& op, const Dims& part, size_t first_start) {
  Writer& w = op.writer;
  const Dims& whole = op.operands[0].dims;
  Values starts;
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    const Value last = w.apply(Opcode::Subtract, {w.number(whole[axis]), w.number(part[axis])});
    starts.push_back(w.apply(Opcode::Minimum, {narrowed(w, op.operands[first_start + axis].value), last}));
  }
  return starts;
}

Value dynamic_slice(VaryingOp& op) {
  Writer& w = op.writer;
  const Dims& part = op.result_dims();
  const Value x = with_room(w, source_of(op, op.operands[0], part), op.operands[0].dims, part);
  return w.dynamic_slice(x, locate(op, part, 1), w.capacities().of(part));
}

/// The padding of an update must not be written, and may not even fit. So along axes where it has any, a
/// scatter writes position by position.
Value dynamic_update_slice(VaryingOp& op) {
  Writer& w = op.writer;
  const Padded& whole = op.operands[0];
  const Padded& update = op.operands[1];
  const Values starts = locate(op, update.dims, 2);
  Dims partial = sequence(0, std::ssize(update.dims));
  std::erase_if(partial, [&](int64_t axis) { return update.dims[axis] == whole.dims[axis]; });
  Dims padded = partial;
  std::erase_if(padded, [&](int64_t axis) { return !is_symbol(update.dims[axis]); });
  if (padded.empty()) return w.dynamic_update_slice(whole.value, update.value, starts);

  const Dims points = pick(update.dims, padded);
  const Type component{ElementType::I32, join(w.capacities().of(points), {1})};
  Values components;
  for (const int64_t axis : partial) {
    const Value offsets = contains(padded, axis)
                              ? w.iota(component, std::ranges::find(padded, axis) - padded.begin())
                              : w.full(component, 0);
    components.push_back(
        w.apply(Opcode::Add, {offsets, w.apply(Opcode::Maximum, {starts[axis], w.number(0)})}));
  }
  const int64_t rank = std::ssize(points);
  const Value indices = w.masked({w.concatenate(components, rank), join(points, {std::ssize(partial)})},
                                 sequence(0, rank), w.number(-1));
  Op scatter{Opcode::Scatter, {whole.value, indices, update.value}};
  scatter.attributes = {{attr::update_window_dims, other_axes(std::ssize(update.dims), padded)},
                        {attr::inserted_window_dims, padded},
                        {attr::input_batching_dims, Dims{}},
                        {attr::scatter_indices_batching_dims, Dims{}},
                        {attr::scatter_dims_to_operand_dims, partial},
                        {attr::index_vector_dim, rank}};
  const Type type = w.type(whole.value);
  scatter.regions.push_back(w.make_region({type.with_dims({}), type.with_dims({})},
                                          [](Builder&, const Values& both) { return Values{both[1]}; }));
  return w.append(std::move(scatter), {type})[0];
}

Value gather(VaryingOp& op) {
  Writer& w = op.writer;
  const Dims& from = op.operands[0].dims;
  const Dims sizes = op.attributes[attr::slice_sizes];
  op.attributes.set(attr::slice_sizes, w.capacities().of(sizes));
  op.operands[0].value = with_room(w, source_of(op, op.operands[0], sizes), from, sizes);
  const Dims indexed = op.attributes[attr::start_index_map];
  if (!has_symbols(join(pick(from, indexed), pick(sizes, indexed)))) return op.copy()[0];
  // An index that is too large must stop at the last element, and not at the capacity.
  Values lasts;
  for (const int64_t axis : indexed)
    lasts.push_back(w.reshape(w.apply(Opcode::Subtract, {w.number(from[axis]), w.number(sizes[axis])}), {1}));
  Value& indices = op.operands[1].value;
  const Value last = lasts.size() == 1 ? w.reshape(lasts[0], {})
                                       : w.broadcast(w.concatenate(lasts, 0), w.extents(indices),
                                                     {op.attributes[attr::index_vector_dim]});
  indices = w.apply(Opcode::Minimum, {narrowed(w, indices), last});
  return op.copy()[0];
}

/// An array as rows, which are the axes after the last that varies.
struct Rows {
  Rows(Writer& w, const Dims& dims) {
    const auto end = std::find_if(dims.rbegin(), dims.rend(), is_symbol).base();
    outer.assign(dims.begin(), end);
    row.assign(end, dims.end());
    count = product(w.capacities().of(outer));
    if (has_gaps() && count > INT32_MAX) fail(Code::Unimplemented, "an array is too large to vary");
  }

  /// Whether padding lies between the rows.
  bool has_gaps() const { return std::ssize(outer) - std::ranges::count(outer, 1) > 1; }

  Dims outer;
  Dims row;
  /// At capacity.
  int64_t count = 0;
};

}  // namespace

Value spread_out(Writer& writer, const Padded& dense) {
  const Rows rows(writer, dense.dims);
  if (!rows.has_gaps() || contains(dense.dims, 0)) return dense.value;
  return take(writer, writer.reshape(dense.value, join({rows.count}, rows.row)), 0,
              places_in_run(writer, {{rows.count}, rows.outer}, {rows.count}));
}

Value close_up(Writer& writer, const Padded& x) {
  const Rows rows(writer, x.dims);
  const Value boxed = writer.boxed(x);
  if (!rows.has_gaps() || contains(x.dims, 0)) return boxed;
  const Value dense =
      take(writer, writer.reshape(boxed, join({rows.count}, rows.row)), 0,
           places_in_run(writer, {rows.outer, {rows.count}}, writer.capacities().of(rows.outer)));
  // No bound is a product of sizes, so all but one of them count at their capacity.
  const int64_t size = rows.outer.back();
  const Dims dims = join({size, rows.count / writer.capacities().of(size)}, rows.row);
  return writer.boxed({writer.reshape(dense, writer.capacities().of(dims)), dims});
}

Value write_movement(VaryingOp& op) {
  switch (op.opcode) {
    case Opcode::Broadcast: return broadcast(op);
    case Opcode::Concatenate: return concatenate(op);
    case Opcode::DynamicSlice: return dynamic_slice(op);
    case Opcode::DynamicUpdateSlice: return dynamic_update_slice(op);
    case Opcode::Gather: return gather(op);
    case Opcode::Pad: return pad(op);
    case Opcode::Reshape: return reshape(op);
    case Opcode::Reverse: return reverse(op);
    case Opcode::Slice: return slice(op);
    case Opcode::Transpose: return op.copy()[0];
    default: op.refuse();
  }
}

}  // namespace ferrule::sizes
