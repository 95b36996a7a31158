// Ops that copy elements, or their bits.
#include <algorithm>
#include <cstring>

#include "eval/ops.h"
#include "eval/positions.h"

namespace ferrule::eval {
namespace {

using ir::Opcode;

/// Copies `count` elements, from the positions that `source` gives to those that `target` gives.
template <typename Source, typename Target>
void copy_elements(int64_t count, const Tensor& from, const Source& source, Tensor& to,
                   const Target& target) {
  const int width = byte_width(from.type().element);
  for (int64_t i = 0; i < count; ++i)
    std::memcpy(to.data() + target(i) * width, from.data() + source(i) * width, width);
}

auto listed(const Positions& positions, int64_t start = 0) {
  return [&positions, start](int64_t i) { return start + positions[i]; };
}

Tensor read(const Tensor& from, const Type& type, const Dims& strides, int64_t start = 0) {
  Tensor result(type);
  const Positions positions = strided_positions(type.dims, strides, start);
  copy_elements(type.size(), from, listed(positions), result, std::identity());
  return result;
}

void write(const Tensor& from, Tensor& to, const Dims& strides, int64_t start) {
  const Positions positions = strided_positions(from.type().dims, strides, start);
  copy_elements(from.type().size(), from, std::identity(), to, listed(positions));
}

/// A step along an axis with one element is never taken and may be huge, so the product wraps.
Dims scaled(Dims strides, const Dims& steps) {
  for (size_t axis = 0; axis < strides.size(); ++axis) strides[axis] *= static_cast<uint64_t>(steps[axis]);
  return strides;
}

int64_t position_of(const Dims& index, const Dims& strides) {
  int64_t position = 0;
  for (size_t axis = 0; axis < index.size(); ++axis) position += index[axis] * strides[axis];
  return position;
}

/// The start indices are the last operands.
int64_t clamped_start(const Tensors& operands, const Dims& sizes) {
  const Dims& dims = operands[0].type().dims;
  Dims index(dims.size());
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    const Tensor& start = operands[operands.size() - dims.size() + axis];
    index[axis] = std::clamp<int64_t>(index_at(start, 0), 0, dims[axis] - sizes[axis]);
  }
  return position_of(index, strides_of(dims));
}

Tensor broadcast(const Tensor& operand, const Type& type, const Dims& dimensions) {
  const Dims own = strides_of(operand.type().dims);
  Dims strides(type.rank());
  for (size_t axis = 0; axis < own.size(); ++axis) {
    if (operand.type().dims[axis] != 1) strides[dimensions[axis]] = own[axis];
  }
  return read(operand, type, strides);
}

Tensor concatenate(const Tensors& operands, const Type& type, int64_t axis) {
  Tensor result(type);
  const Dims strides = strides_of(type.dims);
  int64_t start = 0;
  for (const Tensor& operand : operands) {
    write(operand, result, strides, start * strides[axis]);
    start += operand.type().dims[axis];
  }
  return result;
}

Tensor gather(const Attributes& attributes, const Tensor& operand, const Tensor& indices, const Type& type) {
  Tensor result(type);
  if (operand.type().size() == 0) return result;
  const Dims& sizes = attributes[attr::slice_sizes];
  const Dims& offset_dims = attributes[attr::offset_dims];
  const Positions starts =
      window_starts(operand.type().dims, sizes, indices,
                    {attributes[attr::operand_batching_dims], attributes[attr::start_indices_batching_dims],
                     attributes[attr::start_index_map], attributes[attr::index_vector_dim]},
                    OutOfBounds::Clamp);
  const Positions window = strided_positions(sizes, strides_of(operand.type().dims));
  const Positions result_starts = positions_along(type.dims, other_axes(type.rank(), offset_dims));
  const Positions result_window = positions_along(type.dims, offset_dims);
  for (size_t i = 0; i < starts.size(); ++i) {
    copy_elements(std::ssize(window), operand, listed(window, starts[i]), result,
                  listed(result_window, result_starts[i]));
  }
  return result;
}

Tensor pad(const Attributes& attributes, const Tensor& operand, const Tensor& padding, const Type& type) {
  Tensor result = broadcast(padding, type, {});
  // Negative padding cuts elements off. The others form a box, from `first` in the operand.
  Type kept = operand.type();
  Dims first(type.rank()), target(type.rank()), steps = attributes[attr::interior];
  for (int64_t axis = 0; axis < type.rank(); ++axis) {
    const int64_t low = attributes[attr::low][axis];
    const int64_t step = ++steps[axis];
    first[axis] = low < 0 ? ceil_div(-low, step) : 0;
    target[axis] = low + first[axis] * step;
    kept.dims[axis] = std::min(kept.dims[axis] - first[axis], ceil_div(type.dims[axis] - target[axis], step));
    if (kept.dims[axis] <= 0) return result;
  }
  const Dims from = strides_of(operand.type().dims);
  const Dims to = strides_of(type.dims);
  write(read(operand, kept, from, position_of(first, from)), result, scaled(to, steps),
        position_of(target, to));
  return result;
}

Tensor reverse(const Tensor& operand, const Dims& axes) {
  Dims strides = strides_of(operand.type().dims);
  int64_t start = 0;
  for (int64_t axis : axes) {
    start += (operand.type().dims[axis] - 1) * strides[axis];
    strides[axis] = -strides[axis];
  }
  return read(operand, operand.type(), strides, start);
}

}  // namespace

Tensor evaluate_movement(const ir::Op& op, const Tensors& operands, const Type& type) {
  const Attributes& attributes = op.attributes;
  const Tensor& operand = operands[0];
  const Dims strides = strides_of(operand.type().dims);
  switch (op.opcode) {
    case Opcode::Broadcast: return broadcast(operand, type, attributes[attr::dimensions]);
    case Opcode::Concatenate: return concatenate(operands, type, attributes[attr::dimension]);
    case Opcode::DynamicSlice: return read(operand, type, strides, clamped_start(operands, type.dims));
    case Opcode::DynamicUpdateSlice: {
      Tensor result(type, operand.data());
      write(operands[1], result, strides, clamped_start(operands, operands[1].type().dims));
      return result;
    }
    case Opcode::Gather: return gather(attributes, operand, operands[1], type);
    case Opcode::Pad: return pad(attributes, operand, operands[1], type);
    case Opcode::Reshape: return operand.viewed_as(type);
    case Opcode::Reverse: return reverse(operand, attributes[attr::dimensions]);
    case Opcode::Slice:
      return read(operand, type, scaled(strides, attributes[attr::strides]),
                  position_of(attributes[attr::starts], strides));
    case Opcode::Transpose: return read(operand, type, pick(strides, attributes[attr::permutation]));
    case Opcode::Window:
      return read(
          operand, type,
          join(scaled(strides, attributes[attr::strides]), scaled(strides, attributes[attr::dilations])));
    default: fail(Code::Internal, "internal error: cannot evaluate ", op.opcode);
  }
}

Tensor evaluate_repack(const Tensor& operand, const Type& type) {
  const int from = bit_width(operand.type().element);
  const int to = bit_width(type.element);
  if (from % 8 == 0 && to % 8 == 0) return operand.viewed_as(type);
  // The first of several narrow elements takes the lowest bits of a wide one.
  Tensor result(type);
  const auto address = [](int64_t bit, int width) {
    return bit / width * ceil_div(width, 8) * 8 + bit % width;
  };
  for (int64_t bit = 0; bit < type.size() * to; ++bit) {
    const int64_t source = address(bit, from);
    const int64_t target = address(bit, to);
    result.data()[target / 8] |= (operand.data()[source / 8] >> source % 8 & std::byte{1}) << target % 8;
  }
  return result;
}

}  // namespace ferrule::eval
