#include "passes/library/views.h"

namespace ferrule::passes::library {

using namespace ir;

std::optional<Dims> reshaped_strides(const Dims& dims, const Dims& strides, const Dims& new_dims) {
  Dims result(new_dims.size());
  int64_t axis = dims.size();
  // A run of `room` evenly spaced elements that no new axis has taken yet.
  int64_t room = 1;
  int64_t stride = 1;
  for (int64_t i = new_dims.size() - 1; i >= 0; --i) {
    while (room % new_dims[i] != 0) {
      if (dims[--axis] == 1) continue;
      if (room == 1) stride = strides[axis];
      if (strides[axis] != stride * room) return std::nullopt;
      room *= dims[axis];
    }
    result[i] = stride;
    stride *= new_dims[i];
    room /= new_dims[i];
  }
  return result;
}

View dense_view(const Region& region, Value value) { return {value, 0, strides_of(region.type(value).dims)}; }

View deep_view(const Region& region, Value value, int depth) {
  const Op* op = region.producer(value);
  if (!op || depth == 0 || op->operands.size() != 1 || class_of(op->opcode) != OpClass::Movement) {
    return dense_view(region, value);
  }
  View view = deep_view(region, op->operands[0], depth - 1);
  const Dims& from = region.type(op->operands[0]).dims;
  const Dims& dims = region.type(value).dims;
  const Op* source = region.producer(view.base);
  std::optional<Dims> strides;
  if (op->opcode == Opcode::Transpose) {
    strides = pick(view.strides, op->attributes[attr::permutation]);
  } else if (op->opcode == Opcode::Reshape) {
    strides = reshaped_strides(from, view.strides, dims);
  } else if (op->opcode == Opcode::Broadcast) {
    strides.emplace(dims.size());
    for (size_t axis = 0; axis < from.size(); ++axis) {
      if (from[axis] > 1) (*strides)[op->attributes[attr::dimensions][axis]] = view.strides[axis];
    }
  } else if (op->opcode == Opcode::Slice && (!source || source->opcode == Opcode::CustomCall)) {
    // Any other source might never be stored whole, were it not for this view.
    strides = view.strides;
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      view.offset += op->attributes[attr::starts][axis] * view.strides[axis];
      if (dims[axis] > 1) (*strides)[axis] *= op->attributes[attr::strides][axis];
    }
  }
  return strides ? View{view.base, view.offset, *strides} : dense_view(region, value);
}

}  // namespace ferrule::passes::library
