// Data movement whose indices are values. Each rule trades an op for a cheaper kind: gather and scatter for
// dynamic slices or selects, and dynamic slices for static ones.
#include <algorithm>

#include "passes/indexing.h"
#include "passes/query.h"
#include "passes/simplify/simplifier.h"

namespace ferrule::passes {
namespace {

using namespace ir;

/// Along an axis this short, comparing an index with every position beats addressing memory with it,
/// provided that the axis and those after it hold at most kTinyBlock elements.
constexpr int64_t kTinyAxis = 8;
constexpr int64_t kTinyBlock = 64;
/// A scatter becomes selects only with this few index vectors for each block.
constexpr int64_t kMaxSelectedUpdates = 4;

bool is_tiny(const Dims& dims, int64_t axis) {
  return dims[axis] <= kTinyAxis && dims[axis] * strides_of(dims)[axis] <= kTinyBlock;
}

/// Makes constants of the starts that are the same after clamping whatever their values. Returns them if that
/// is all of them.
std::optional<Dims> resolve_starts(Simplifier& s, Op& op, const Dims& sizes) {
  const Dims dims = s.dims(op.operands[0]);
  Dims constants;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    Value& start = op.operands[op.operands.size() - dims.size() + axis];
    const auto clamped = [&](Wide index) -> int64_t {
      return std::clamp<Wide>(index, 0, dims[axis] - sizes[axis]);
    };
    const ValueRange range = s.range(start);
    if (clamped(range.low) != clamped(range.high)) continue;
    constants.push_back(clamped(range.low));
    if (!range.is_point() || range.low != constants.back())
      start = s.full_integer(s.type(start), constants.back());
  }
  return constants.size() == dims.size() ? std::optional(constants) : std::nullopt;
}

/// An index, clamped to [0, last] and converted to an integer type.
Value clamp_index(Simplifier& s, Value index, int64_t last, ElementType element) {
  const Type type = s.type(index);
  const int64_t high = std::min<Wide>(last, ValueRange::of(type.element).high);
  return s.convert(s.apply(Opcode::Clamp, {s.full_integer(type, 0), index, s.full_integer(type, high)}),
                   element);
}

/// Whether `piece` is what `array` holds at these starts.
bool holds(Simplifier& s, Value array, Value piece, const Values& starts, const std::optional<Dims>& corner) {
  if (const Op* slice = s.region().producer(piece, Opcode::DynamicSlice)) {
    return slice->operands == join({array}, starts);
  }
  const Op* slice = s.region().producer(piece, Opcode::Slice);
  return slice && slice->operands[0] == array && slice->attributes[attr::starts] == corner &&
         slice->attributes[attr::strides] == Dims(starts.size(), 1);
}

/// An update at a constant position of a tiny axis touches every cache line anyway, and as a concatenation it
/// fuses with its neighbours.
Simplified update_as_concatenation(Simplifier& s, Value x, Value update, const Dims& corner,
                                   const Type& type) {
  const Dims sizes = s.dims(update);
  const int64_t axis = std::ranges::mismatch(sizes, type.dims).in1 - sizes.begin();
  if (!is_tiny(type.dims, axis)) return std::nullopt;
  const int64_t end = corner[axis] + sizes[axis];
  Values starts;
  for (int64_t i = 0; i < type.rank(); ++i) {
    starts.push_back(s.full_integer({ElementType::I32, {}}, i == axis ? 0 : corner[i]));
  }
  Values pieces;
  if (corner[axis] > 0) pieces.push_back(s.slice_axis(x, axis, 0, corner[axis]));
  pieces.push_back(s.dynamic_update_slice(s.slice_axis(x, axis, corner[axis], sizes[axis]), update, starts));
  if (end < type.dims[axis]) pieces.push_back(s.slice_axis(x, axis, end, type.dims[axis] - end));
  return s.concatenate(std::move(pieces), axis);
}

/// The starts of the window of a gather or scatter with one index vector.
Values window_starts(Simplifier& s, const Indexing& indexing) {
  Values starts(indexing.operand_dims.size(), s.full_integer({s.element(indexing.indices), {}}, 0));
  for (size_t i = 0; i < indexing.indexed_axes.size(); ++i) {
    starts[indexing.indexed_axes[i]] = s.reshape(indexing.component(s, i), {});
  }
  return starts;
}

/// Whether indices pick one position each on one tiny axis, and windows span all other axes.
bool picks_along_tiny_axis(const Indexing& indexing, ElementType index_element) {
  if (indexing.indexed_axes.size() != 1 || bit_width(index_element) < 8) return false;
  const int64_t axis = indexing.indexed_axes[0];
  for (int64_t other : other_axes(indexing.operand_dims.size(), join({axis}, indexing.batching_axes))) {
    if (indexing.window[other] != indexing.operand_dims[other]) return false;
  }
  return indexing.window[axis] == 1 && is_tiny(indexing.operand_dims, axis);
}

/// For each axis of the operand, the axis of the data that runs along it, or -1.
Dims data_axes(const Indexing& indexing) {
  Dims axes(indexing.operand_dims.size(), -1);
  const Dims windowed = indexing.windowed_axes();
  for (size_t i = 0; i < windowed.size(); ++i) axes[windowed[i]] = indexing.data_window_axes[i];
  const Dims batch_axes = pick(indexing.data_batch_axes(), indexing.batching_positions);
  for (size_t i = 0; i < batch_axes.size(); ++i) axes[indexing.batching_axes[i]] = batch_axes[i];
  return axes;
}

/// The axes of the operand that matter once the indexed one is fixed.
Dims spanned_axes(const Indexing& indexing) {
  Dims axes = other_axes(indexing.operand_dims.size(), indexing.indexed_axes);
  std::erase_if(axes, [&](int64_t axis) { return indexing.operand_dims[axis] == 1; });
  return axes;
}

Value gather_with_selects(Simplifier& s, Value x, const Indexing& indexing) {
  const int64_t axis = indexing.indexed_axes[0];
  const Dims spanned = spanned_axes(indexing);
  const Value index = s.broadcast(indexing.component(s, 0), indexing.data_dims, indexing.data_batch_axes());
  Value result = -1;
  for (int64_t position = 0; position < indexing.operand_dims[axis]; ++position) {
    const Value plane = s.reshape(s.slice_axis(x, axis, position, 1), pick(indexing.operand_dims, spanned));
    const Value candidate = s.broadcast(plane, indexing.data_dims, pick(data_axes(indexing), spanned));
    result = position == 0 ? candidate
                           : s.select(s.compare("GE", index, s.full_integer(s.type(index), position)),
                                      candidate, result);
  }
  return result;
}

Replacement scatter_with_selects(Simplifier& s, const Op& op, const Indexing& indexing, size_t count) {
  const Dims serial = other_axes(indexing.batch_dims.size(), indexing.batching_positions);
  const Dims serial_dims = pick(indexing.batch_dims, serial);
  if (product(serial_dims) > kMaxSelectedUpdates) return std::nullopt;
  const Dims& dims = indexing.operand_dims;
  // Takes the part of an array that belongs to one index vector of each block, and lays it over the operand.
  const auto spread = [&](Value value, const Dims& serial_axes, int64_t step, const Dims& from,
                          const Dims& to) {
    for (size_t i = 0; i < serial.size(); ++i) {
      value = s.slice_axis(value, serial_axes[i], step / strides_of(serial_dims)[i] % serial_dims[i], 1);
    }
    const Dims order = join(from, other_axes(s.dims(value).size(), from));
    return s.broadcast(s.reshape(s.transpose(value, order), pick(dims, to)), dims, to);
  };
  const Dims spanned = spanned_axes(indexing);
  const Value positions = s.iota({s.element(indexing.indices), dims}, indexing.indexed_axes[0]);
  Values results = subrange(op.operands, 0, count);
  for (int64_t step = 0; step < product(serial_dims); ++step) {
    const Value index =
        spread(indexing.component(s, 0), serial, step, indexing.batching_positions, indexing.batching_axes);
    Values arguments = results;
    for (size_t i = 0; i < count; ++i) {
      arguments.push_back(spread(op.operands[count + 1 + i], pick(indexing.data_batch_axes(), serial), step,
                                 pick(data_axes(indexing), spanned), spanned));
    }
    const Values combined = s.map_region(op.regions[0], arguments);
    const Value hit = s.compare("EQ", positions, index);
    for (size_t i = 0; i < count; ++i) results[i] = s.select(hit, combined[i], results[i]);
  }
  return results;
}

Values scatter_one_window(Simplifier& s, const Op& op, const Indexing& indexing, size_t count) {
  const Values starts = window_starts(s, indexing);
  Values arguments;
  for (size_t i = 0; i < count; ++i)
    arguments.push_back(s.dynamic_slice(op.operands[i], starts, indexing.window));
  for (size_t i = 0; i < count; ++i)
    arguments.push_back(s.reshape(op.operands[count + 1 + i], indexing.window));
  Values results = s.map_region(op.regions[0], arguments);
  const Value in_bounds = s.reshape(indexing.in_bounds(s), {});
  for (size_t i = 0; i < count; ++i) {
    results[i] =
        s.dynamic_update_slice(op.operands[i], s.select(in_bounds, results[i], arguments[i]), starts);
  }
  return results;
}

}  // namespace

Simplified simplify_dynamic_slice(Simplifier& s, Op& op, const Type& type) {
  const Value x = op.operands[0];
  if (const std::optional<Dims> corner = resolve_starts(s, op, type.dims))
    return s.slice(x, *corner, type.dims);
  const Values starts = subrange(op.operands, 1, type.rank());
  if (const auto broadcast = s.made_by(x, Opcode::Broadcast);
      broadcast && !contains(s.dims(broadcast->operands[0]), 1)) {
    const Dims& axes = broadcast->attributes[attr::dimensions];
    Values inner_starts;
    for (int64_t axis : axes) inner_starts.push_back(starts[axis]);
    return s.broadcast(s.dynamic_slice(broadcast->operands[0], inner_starts, pick(type.dims, axes)),
                       type.dims, axes);
  }
  if (const auto iota = s.made_by(x, Opcode::Iota); iota && is_integer(type.element)) {
    const int64_t axis = iota->attributes[attr::dimension];
    const Value first = clamp_index(s, starts[axis], s.dims(x)[axis] - type.dims[axis], type.element);
    return s.apply(Opcode::Add, {s.iota(type, axis), first});
  }
  const auto update = s.made_by(x, Opcode::DynamicUpdateSlice);
  if (update && subrange(update->operands, 2, type.rank()) == starts &&
      s.dims(update->operands[1]) == type.dims) {
    return update->operands[1];
  }
  return std::nullopt;
}

Simplified simplify_dynamic_update_slice(Simplifier& s, Op& op, const Type& type) {
  const Value x = op.operands[0];
  const Value update = op.operands[1];
  const Dims sizes = s.dims(update);
  if (sizes == type.dims) return update;
  const std::optional<Dims> corner = resolve_starts(s, op, sizes);
  if (holds(s, x, update, subrange(op.operands, 2, type.rank()), corner)) return x;
  return corner ? update_as_concatenation(s, x, update, *corner, type) : std::nullopt;
}

Simplified simplify_gather(Simplifier& s, const Op& op, const Type& type) {
  const Value x = op.operands[0];
  // The specification lets a slice be empty along an axis that the result lacks.
  if (contains(op.attributes[attr::slice_sizes], 0)) return std::nullopt;
  if (const auto broadcast = s.made_by(x, Opcode::Broadcast);
      broadcast && s.dims(broadcast->operands[0]).empty()) {
    return s.broadcast(broadcast->operands[0], type.dims);
  }
  const Indexing indexing(s.region(), op, type);
  if (product(indexing.batch_dims) == 1) {
    return s.reshape(s.dynamic_slice(x, window_starts(s, indexing), indexing.window), type.dims);
  }
  if (s.region().producer(x, Opcode::Iota) && is_integer(type.element) && indexing.window == Dims{1} &&
      indexing.batching_axes.empty()) {
    return s.reshape(clamp_index(s, indexing.component(s, 0), s.size(x) - 1, type.element), type.dims);
  }
  if (picks_along_tiny_axis(indexing, s.element(indexing.indices)))
    return gather_with_selects(s, x, indexing);
  return std::nullopt;
}

Replacement simplify_scatter(Simplifier& s, const Op& op, const Types& types) {
  if (!is_scalar_region(op.regions[0])) return std::nullopt;
  const Indexing indexing(s.region(), op, types[0]);
  if (s.range(indexing.indices).high < 0 && !indexing.indexed_axes.empty())
    return subrange(op.operands, 0, types.size());
  if (product(indexing.batch_dims) == 1) return scatter_one_window(s, op, indexing, types.size());
  if (!picks_along_tiny_axis(indexing, s.element(indexing.indices))) return std::nullopt;
  return scatter_with_selects(s, op, indexing, types.size());
}

}  // namespace ferrule::passes
