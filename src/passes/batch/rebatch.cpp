// Ops that can work in either order of axes do so. The others stand between transposes, which fuse.
#include "passes/batch/rebatch.h"

#include <algorithm>

#include "passes/query.h"
#include "passes/rewrite.h"

namespace ferrule::passes::batch {

using namespace ir;

Rebatcher::Rebatcher(const AxisClasses& classes, const Batch& batch, const Region& source, Builder& builder,
                     Value start)
    : classes_(classes), batch_(batch), source_(source), b_(builder), start_(start) {}

bool Rebatcher::prefers_moved(Value value) const {
  const Dims& dims = source_.type(value).dims;
  const int64_t axis = axis_of(value);
  return axis >= 0 && (axis + 1 == std::ssize(dims) || dims.back() < batch_.short_row);
}

Dims Rebatcher::order_of(Value value, bool moved) const {
  const int64_t rank = source_.type(value).rank();
  const int64_t axis = moved ? axis_of(value) : -1;
  return axis < 0 ? sequence(0, rank) : join(other_axes(rank, {axis}), {axis});
}

Type Rebatcher::type_of(Value value, bool moved) const {
  Type type = source_.type(value);
  if (const int64_t axis = axis_of(value); axis >= 0) type.dims[axis] = batch_.width;
  return type.with_dims(pick(type.dims, order_of(value, moved)));
}

Value Rebatcher::get(Value value, bool moved) {
  Forms& forms = forms_.at(value);
  if (moved && forms.moved < 0) forms.moved = b_.transpose(forms.natural, order_of(value, true));
  if (!moved && forms.natural < 0) forms.natural = b_.transpose(forms.moved, inverse(order_of(value, true)));
  return moved ? forms.moved : forms.natural;
}

void Rebatcher::set(Value value, bool moved, Value built) {
  (moved ? forms_[value].moved : forms_[value].natural) = built;
}

void Rebatcher::import(Value value, Value whole) {
  if (const int64_t axis = axis_of(value); axis >= 0 && batch_.is_split()) {
    Values starts(source_.type(value).rank(), b_.full_integer({ElementType::I32, {}}, 0));
    starts[axis] = start_;
    whole = b_.dynamic_slice(whole, starts, type_of(value, false).dims);
  }
  set(value, false, whole);
}

void Rebatcher::rebuild(const Op& op) {
  if (op.location) b_.set_location(op.location);
  if (is_elementwise(op.opcode)) return append(op, prefers_moved(op.result()));
  switch (op.opcode) {
    case Opcode::Constant: return import(op.result(), b_.constant(op.attributes[attr::value]));
    case Opcode::Iota: return iota(op);
    case Opcode::Broadcast:
    case Opcode::Transpose: return broadcast_or_transpose(op);
    case Opcode::Reshape: return append(op, prefers_moved(op.result()));
    case Opcode::Concatenate:
    case Opcode::DynamicSlice:
    case Opcode::DynamicUpdateSlice:
    case Opcode::Pad:
    case Opcode::Reduce:
    case Opcode::Reverse:
    case Opcode::Scan:
    case Opcode::Slice: return axis_by_axis(op);
    case Opcode::Scatter: return scatter(op);
    case Opcode::Barrier:
    case Opcode::Case:
    case Opcode::While: return control(op);
    default: break;
  }
  Op copy = op;
  if (const int64_t axis = op.opcode == Opcode::Gather ? axis_of(op.operands[0]) : -1; axis >= 0) {
    Dims sizes = op.attributes[attr::slice_sizes];
    sizes[axis] = std::min(sizes[axis], batch_.width);
    copy.attributes.set(attr::slice_sizes, std::move(sizes));
  }
  append(std::move(copy), false);
}

void Rebatcher::append(Op op, bool moved) {
  for (Value& operand : op.operands) operand = get(operand, moved);
  const Values old = op.results;
  Types types;
  for (Value result : old) types.push_back(type_of(result, moved));
  const Values results = b_.append(std::move(op), std::move(types));
  for (size_t i = 0; i < old.size(); ++i) set(old[i], moved, results[i]);
}

void Rebatcher::iota(const Op& op) {
  const bool moved = prefers_moved(op.result());
  const Type type = type_of(op.result(), moved);
  const int64_t axis = op.attributes[attr::dimension];
  const int64_t position = index_of(order_of(op.result(), moved), axis);
  if (axis != axis_of(op.result()) || !batch_.is_split())
    return set(op.result(), moved, b_.iota(type, position));
  const Value members =
      b_.apply(Opcode::Add, {b_.iota(type.with_element(ElementType::I32), position), start_});
  set(op.result(), moved, b_.convert(members, type.element));
}

void Rebatcher::broadcast_or_transpose(const Op& op) {
  const Value x = op.operands[0];
  const Value result = op.result();
  const Dims from = order_of(x, prefers_moved(x));
  const Dims to = order_of(result, prefers_moved(result));
  const Value operand = get(x, prefers_moved(x));
  set(result, prefers_moved(result),
      op.opcode == Opcode::Transpose
          ? b_.transpose(operand, pick(inverse(from), pick(op.attributes[attr::permutation], to)))
          : b_.broadcast(operand, type_of(result, prefers_moved(result)).dims,
                         pick(inverse(to), pick(op.attributes[attr::dimensions], from))));
}

/// For ops whose attributes and start indices go by the axes of their first operand.
void Rebatcher::axis_by_axis(Op op) {
  const bool grows = op.opcode == Opcode::Concatenate || op.opcode == Opcode::Pad;
  const bool moved = prefers_moved(grows ? op.result() : op.operands[0]);
  const Dims order = order_of(op.operands[0], moved);
  const Dims positions = inverse(order);
  Attributes& attributes = op.attributes;
  for (const Key<Dims> name : {attr::starts, attr::strides, attr::low, attr::high, attr::interior}) {
    if (attributes.has(name)) attributes.set(name, pick(attributes[name], order));
  }
  if (attributes.has(attr::dimension))
    attributes.set(attr::dimension, positions[attributes[attr::dimension]]);
  if (attributes.has(attr::dimensions)) {
    Dims axes = pick(positions, attributes[attr::dimensions]);
    std::ranges::sort(axes);
    attributes.set(attr::dimensions, std::move(axes));
  }
  if (op.opcode == Opcode::DynamicSlice || op.opcode == Opcode::DynamicUpdateSlice) {
    const size_t first = op.operands.size() - order.size();
    const Values starts = subrange(op.operands, first, order.size());
    for (size_t i = 0; i < order.size(); ++i) op.operands[first + i] = starts[order[i]];
  }
  append(std::move(op), moved);
}

/// The target stays in its own form, so that it is updated in place.
void Rebatcher::scatter(Op op) {
  const Value target = op.operands[0];
  if (!prefers_moved(target)) return append(std::move(op), false);
  const size_t count = op.results.size();
  const Value indices = op.operands[count];
  // The batch is last in the updates too: as the last axis of the window, or of the index vectors.
  const auto renumber = [&](Key<Dims> name, Value array) {
    return pick(inverse(order_of(array, true)), op.attributes[name]);
  };
  const auto sorted = [](Dims axes) {
    std::ranges::sort(axes);
    return axes;
  };
  const Dims batching = renumber(attr::input_batching_dims, target);
  const Dims following = renumber(attr::scatter_indices_batching_dims, indices);
  Dims followers;
  for (int64_t axis : sorted(batching)) followers.push_back(following[index_of(batching, axis)]);
  const int64_t vector_axis = op.attributes[attr::index_vector_dim];
  if (vector_axis < source_.type(indices).rank())
    op.attributes.set(attr::index_vector_dim, index_of(order_of(indices, true), vector_axis));
  op.attributes.set(attr::input_batching_dims, sorted(batching));
  op.attributes.set(attr::scatter_indices_batching_dims, std::move(followers));
  op.attributes.set(attr::update_window_dims, sorted(renumber(attr::update_window_dims, op.operands.back())));
  op.attributes.set(attr::inserted_window_dims, sorted(renumber(attr::inserted_window_dims, target)));
  op.attributes.set(attr::scatter_dims_to_operand_dims, renumber(attr::scatter_dims_to_operand_dims, target));
  append(std::move(op), true);
}

void Rebatcher::control(const Op& op) {
  Op built{op.opcode, {}, {}, op.attributes, {}, op.location};
  for (Value operand : op.operands) built.operands.push_back(get(operand, prefers_moved(operand)));
  if (batch_.is_split() && !op.regions.empty()) built.operands.push_back(start_);
  for (const Region& inner : op.regions) built.regions.push_back(rebuild_region(inner));
  Types types;
  for (Value result : op.results) types.push_back(type_of(result, prefers_moved(result)));
  const Values results = b_.append(std::move(built), std::move(types));
  for (size_t i = 0; i < results.size(); ++i) set(op.results[i], prefers_moved(op.results[i]), results[i]);
}

Region Rebatcher::rebuild_region(const Region& inner) {
  Region region;
  Builder builder(region);
  Rebatcher inside(classes_, batch_, inner, builder, -1);
  for (Value parameter : inner.parameters()) {
    const bool moved = inside.prefers_moved(parameter);
    inside.set(parameter, moved, region.add_parameter(inside.type_of(parameter, moved)));
  }
  if (batch_.is_split()) inside.start_ = region.add_parameter({ElementType::I32, {}});
  for (const Op& op : inner.ops()) inside.rebuild(op);
  Values results;
  for (Value result : inner.results()) results.push_back(inside.get(result, inside.prefers_moved(result)));
  region.set_results(std::move(results));
  return region;
}

}  // namespace ferrule::passes::batch
