// Data movement with static indices. In the canonical form a broadcast has an operand without axes of size 1
// and makes more elements than it reads; any other is a reshape or a transpose.
#include <algorithm>

#include "passes/query.h"
#include "passes/simplify/simplifier.h"

namespace ferrule::passes {
namespace {

using namespace ir;

/// Nested concatenations merge up to this many pieces, so that a long chain of them stays linear.
constexpr size_t kMaxMergedPieces = 32;

Dims long_axes(const Dims& dims) {
  Dims axes;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis] != 1) axes.push_back(axis);
  }
  return axes;
}

/// Where these axes end up in a reshape, if it neither splits nor merges any of them.
std::optional<Dims> axes_after_reshape(const Dims& from, const Dims& to, Dims axes) {
  const Dims from_strides = strides_of(from);
  const Dims to_strides = strides_of(to);
  for (int64_t& axis : axes) {
    size_t found = 0;
    while (found < to.size() && (to[found] != from[axis] || to_strides[found] != from_strides[axis])) ++found;
    if (found == to.size() || from[axis] == 1) return std::nullopt;
    axis = found;
  }
  return axes;
}

/// The positions 0, 1, ... in the order that sorts `keys`.
Dims sorting_order(const Dims& keys) {
  Dims order = sequence(0, keys.size());
  std::ranges::sort(order, {}, [&](int64_t i) { return keys[i]; });
  return order;
}

/// `axes` are where the value's axes go.
Simplified simplify_broadcast(Simplifier& s, Value x, const Dims& axes, const Type& type) {
  const Dims dims = s.dims(x);
  if (contains(dims, 1)) {
    const Dims kept = long_axes(dims);
    return s.broadcast(s.reshape(x, pick(dims, kept)), type.dims, pick(axes, kept));
  }
  if (const auto inner = s.made_by(x, Opcode::Broadcast)) {
    return s.broadcast(inner->operands[0], type.dims, pick(axes, inner->attributes[attr::dimensions]));
  }
  if (const auto iota = s.made_by(x, Opcode::Iota))
    return s.iota(type, axes[iota->attributes[attr::dimension]]);
  if (s.size(x) == type.size()) return s.reshape(s.transpose(x, sorting_order(axes)), type.dims);
  return std::nullopt;
}

Simplified simplify_reshape(Simplifier& s, Value x, const Type& type) {
  const Dims dims = s.dims(x);
  if (dims == type.dims) return x;
  if (const auto inner = s.made_by(x, Opcode::Reshape)) return s.reshape(inner->operands[0], type.dims);
  if (const auto constant = s.made_by(x, Opcode::Constant)) {
    return s.constant(constant->attributes[attr::value].viewed_as(type));
  }
  if (const auto inner = s.made_by(x, Opcode::Broadcast)) {
    const auto axes = axes_after_reshape(dims, type.dims, inner->attributes[attr::dimensions]);
    if (axes) return s.broadcast(inner->operands[0], type.dims, *axes);
  }
  if (const auto iota = s.made_by(x, Opcode::Iota)) {
    const auto axes = axes_after_reshape(dims, type.dims, {iota->attributes[attr::dimension]});
    if (axes) return s.iota(type, axes->front());
  }
  return std::nullopt;
}

/// A transpose that swaps the free axes of a dot's two sides is the dot with its operands swapped.
Simplified swap_dot(Simplifier& s, const Op& dot, const Dims& permutation, const Type& type) {
  const Attributes& axes = dot.attributes;
  const int64_t batch = axes[attr::lhs_batch].size();
  const int64_t rhs_begin = s.dims(dot.operands[0]).size() - axes[attr::lhs_contracting].size();
  if (permutation !=
      join(join(sequence(0, batch), sequence(rhs_begin, type.rank())), sequence(batch, rhs_begin))) {
    return std::nullopt;
  }
  return s.add(Opcode::Dot, {dot.operands[1], dot.operands[0]}, type,
               {{attr::lhs_batch, axes[attr::rhs_batch]},
                {attr::rhs_batch, axes[attr::lhs_batch]},
                {attr::lhs_contracting, axes[attr::rhs_contracting]},
                {attr::rhs_contracting, axes[attr::lhs_contracting]}});
}

Simplified simplify_transpose(Simplifier& s, Value x, const Dims& permutation, const Type& type) {
  if (std::ranges::is_sorted(pick(permutation, long_axes(type.dims)))) return s.reshape(x, type.dims);
  if (const auto inner = s.made_by(x, Opcode::Transpose)) {
    return s.transpose(inner->operands[0], pick(inner->attributes[attr::permutation], permutation));
  }
  if (const auto inner = s.made_by(x, Opcode::Broadcast)) {
    return s.broadcast(inner->operands[0], type.dims,
                       pick(inverse(permutation), inner->attributes[attr::dimensions]));
  }
  if (const auto iota = s.made_by(x, Opcode::Iota)) {
    return s.iota(type, index_of(permutation, iota->attributes[attr::dimension]));
  }
  const auto dot = s.made_by(x, Opcode::Dot);
  return dot && s.used_once(x) ? swap_dot(s, *dot, permutation, type) : std::nullopt;
}

/// The elements that a slice takes.
struct Box {
  Dims starts;
  Dims sizes;
  Dims strides;

  int64_t last(size_t axis) const { return starts[axis] + (sizes[axis] - 1) * strides[axis]; }
  Box along(const Dims& axes) const { return {pick(starts, axes), pick(sizes, axes), pick(strides, axes)}; }
  Value of(Simplifier& s, Value value) const { return s.slice(value, starts, sizes, strides); }

  /// The same elements, counted from the corner of a block that holds them all.
  std::optional<Box> inside(const Dims& corner, const Dims& extents) const {
    Box moved = *this;
    for (size_t axis = 0; axis < starts.size(); ++axis) {
      moved.starts[axis] -= corner[axis];
      if (moved.starts[axis] < 0 || moved.last(axis) >= extents[axis]) return std::nullopt;
    }
    return moved;
  }

  bool misses(const Dims& corner, const Dims& extents) const {
    for (size_t axis = 0; axis < starts.size(); ++axis) {
      if (last(axis) < corner[axis] || starts[axis] >= corner[axis] + extents[axis]) return true;
    }
    return false;
  }
};

Simplified slice_of_concatenate(Simplifier& s, const Op& concatenate, const Box& box) {
  const int64_t axis = concatenate.attributes[attr::dimension];
  Dims corner(box.starts.size());
  for (Value piece : concatenate.operands) {
    const Dims& extents = s.region().type(piece).dims;
    if (box.starts[axis] < corner[axis] + extents[axis]) {
      const std::optional<Box> part = box.inside(corner, extents);
      return part ? Simplified(part->of(s, piece)) : std::nullopt;
    }
    corner[axis] += extents[axis];
  }
  return std::nullopt;
}

Simplified slice_of_pad(Simplifier& s, const Op& pad, const Box& box) {
  if (pad.attributes[attr::interior] != Dims(box.starts.size())) return std::nullopt;
  const Dims& corner = pad.attributes[attr::low];
  const Dims extents = s.dims(pad.operands[0]);
  if (const std::optional<Box> part = box.inside(corner, extents)) return part->of(s, pad.operands[0]);
  if (box.misses(corner, extents)) return s.broadcast(pad.operands[1], box.sizes);
  return std::nullopt;
}

/// Reads what was just written. Reading around an update from the array before it would keep that array
/// alive, and the update from running in place.
Simplified slice_of_update(Simplifier& s, const Op& update, const Box& box) {
  const Dims extents = s.dims(update.operands[1]);
  const Dims dims = s.dims(update.operands[0]);
  Dims corner;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    const ValueRange start = s.range(update.operands[2 + axis]);
    if (!start.is_point()) return std::nullopt;
    corner.push_back(std::clamp<Wide>(start.low, 0, dims[axis] - extents[axis]));
  }
  const std::optional<Box> part = box.inside(corner, extents);
  return part ? Simplified(part->of(s, update.operands[1])) : std::nullopt;
}

Simplified slice_of_reshape(Simplifier& s, Value source, const Dims& dims, const Box& box) {
  Dims cut;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (box.sizes[axis] != dims[axis]) cut.push_back(axis);
  }
  const Dims source_dims = s.dims(source);
  const std::optional<Dims> axes = axes_after_reshape(dims, source_dims, cut);
  if (!axes) return std::nullopt;
  Box part{Dims(source_dims.size()), source_dims, Dims(source_dims.size(), 1)};
  for (size_t i = 0; i < cut.size(); ++i) {
    part.starts[(*axes)[i]] = box.starts[cut[i]];
    part.sizes[(*axes)[i]] = box.sizes[cut[i]];
    part.strides[(*axes)[i]] = box.strides[cut[i]];
  }
  return s.reshape(part.of(s, source), box.sizes);
}

Simplified slice_of_iota(Simplifier& s, int64_t axis, const Box& box, const Type& type) {
  if (box.starts[axis] == 0 && box.strides[axis] == 1) return s.iota(type, axis);
  if (!is_integer(type.element)) return std::nullopt;
  const Value steps =
      s.apply(Opcode::Multiply, {s.iota(type, axis), s.full_integer(type, box.strides[axis])});
  return s.apply(Opcode::Add, {steps, s.full_integer(type, box.starts[axis])});
}

Simplified simplify_slice(Simplifier& s, Op& op, const Type& type) {
  const Value x = op.operands[0];
  const Dims dims = s.dims(x);
  if (dims == type.dims) return x;
  Box box{op.attributes[attr::starts], type.dims, op.attributes[attr::strides]};
  for (int64_t axis = 0; axis < type.rank(); ++axis) {
    if (type.dims[axis] == 1) box.strides[axis] = 1;
  }
  op.attributes.set(attr::strides, box.strides);
  const Op* producer = s.region().producer(x);
  if (!producer) return std::nullopt;
  if (producer->opcode == Opcode::Iota)
    return slice_of_iota(s, producer->attributes[attr::dimension], box, type);
  if (class_of(producer->opcode) != OpClass::Movement) return std::nullopt;
  const Op inner = *producer;
  const Value source = inner.operands[0];
  switch (inner.opcode) {
    case Opcode::Broadcast: {
      const Dims& axes = inner.attributes[attr::dimensions];
      if (contains(s.dims(source), 1)) return std::nullopt;
      return s.broadcast(box.along(axes).of(s, source), type.dims, axes);
    }
    case Opcode::Concatenate: return slice_of_concatenate(s, inner, box);
    case Opcode::DynamicUpdateSlice: return slice_of_update(s, inner, box);
    case Opcode::Pad: return slice_of_pad(s, inner, box);
    case Opcode::Reshape: return slice_of_reshape(s, source, dims, box);
    case Opcode::Slice:
      for (int64_t axis = 0; axis < type.rank(); ++axis) {
        const int64_t stride = inner.attributes[attr::strides][axis];
        box.starts[axis] = inner.attributes[attr::starts][axis] + box.starts[axis] * stride;
        box.strides[axis] *= stride;
      }
      return box.of(s, source);
    case Opcode::Transpose: {
      const Dims& permutation = inner.attributes[attr::permutation];
      return s.transpose(box.along(inverse(permutation)).of(s, source), permutation);
    }
    default: return std::nullopt;
  }
}

/// One slice for two that are neighbours along an axis.
Simplified merge_slices(Simplifier& s, Value first, Value second, int64_t axis) {
  const Op* a = s.region().producer(first, Opcode::Slice);
  const Op* b = s.region().producer(second, Opcode::Slice);
  if (!a || !b || a->operands != b->operands) return std::nullopt;
  Box box{a->attributes[attr::starts], s.dims(first), a->attributes[attr::strides]};
  Dims next = box.starts;
  next[axis] = box.last(axis) + box.strides[axis];
  if (b->attributes[attr::starts] != next || b->attributes[attr::strides] != box.strides) return std::nullopt;
  box.sizes[axis] += s.dims(second)[axis];
  return box.of(s, a->operands[0]);
}

Simplified simplify_concatenate(Simplifier& s, Op& op) {
  const int64_t axis = op.attributes[attr::dimension];
  Values pieces;
  const auto add_piece = [&](Value piece) {
    const Simplified merged = pieces.empty() ? std::nullopt : merge_slices(s, pieces.back(), piece, axis);
    if (merged) pieces.pop_back();
    pieces.push_back(merged.value_or(piece));
  };
  for (Value operand : op.operands) {
    const std::optional<Op> inner = s.made_by(operand, Opcode::Concatenate);
    const bool merges = inner && inner->attributes[attr::dimension] == axis && s.used_once(operand) &&
                        inner->operands.size() + op.operands.size() <= kMaxMergedPieces;
    for (Value piece : merges ? inner->operands : Values{operand}) add_piece(piece);
  }
  op.operands = std::move(pieces);
  return op.operands.size() == 1 ? Simplified(op.operands[0]) : std::nullopt;
}

/// A pad that only crops is a slice.
Simplified simplify_pad(Simplifier& s, const Op& op, const Type& type) {
  Dims starts = op.attributes[attr::low];
  for (int64_t axis = 0; axis < type.rank(); ++axis) {
    if (starts[axis] > 0 || op.attributes[attr::high][axis] > 0 || op.attributes[attr::interior][axis] > 0) {
      return std::nullopt;
    }
    starts[axis] = -starts[axis];
  }
  return s.slice(op.operands[0], std::move(starts), type.dims);
}

Simplified simplify_reverse(Simplifier& s, const Op& op, const Type& type) {
  const std::optional<Op> inner = s.made_by(op.operands[0], Opcode::Reverse);
  const Dims& own = op.attributes[attr::dimensions];
  Dims axes = long_axes(type.dims);
  std::erase_if(axes, [&](int64_t axis) {
    return contains(own, axis) == (inner && contains(inner->attributes[attr::dimensions], axis));
  });
  if (!inner && axes == own && !axes.empty()) return std::nullopt;
  return s.reverse(inner ? inner->operands[0] : op.operands[0], std::move(axes));
}

/// The scalar that all of an op's operands repeat.
Simplified common_scalar(Simplifier& s, const Values& operands) {
  Simplified common;
  for (Value operand : operands) {
    if (const Op* broadcast = s.region().producer(operand, Opcode::Broadcast))
      operand = broadcast->operands[0];
    if (s.region().type(operand).rank() != 0 || operand != common.value_or(operand)) return std::nullopt;
    common = operand;
  }
  return common;
}

}  // namespace

Simplified simplify_movement(Simplifier& s, Op& op, const Type& type) {
  const Value x = op.operands[0];
  if (op.opcode == Opcode::Broadcast) return simplify_broadcast(s, x, op.attributes[attr::dimensions], type);
  if (op.opcode == Opcode::Reshape) return simplify_reshape(s, x, type);
  if (const Simplified scalar = common_scalar(s, op.operands)) return s.broadcast(*scalar, type.dims);
  switch (op.opcode) {
    case Opcode::Concatenate: return simplify_concatenate(s, op);
    case Opcode::Pad: return simplify_pad(s, op, type);
    case Opcode::Reverse: return simplify_reverse(s, op, type);
    case Opcode::Slice: return simplify_slice(s, op, type);
    case Opcode::Transpose: return simplify_transpose(s, x, op.attributes[attr::permutation], type);
    default: return std::nullopt;
  }
}

}  // namespace ferrule::passes
