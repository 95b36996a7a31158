#include "stablehlo/write/expansions.h"

#include <algorithm>
#include <numbers>

#include "ir/builder.h"

namespace ferrule::stablehlo {
namespace {

using namespace ir;

/// Replaces one axis by two: the window, and the position within it.
Value split_axis(Builder& b, Value value, int64_t axis, int64_t count, int64_t size, int64_t stride,
                 int64_t dilation) {
  const Type from = b.type(value);
  Dims dims = from.dims;
  dims[axis] = count;
  dims.insert(dims.begin() + axis + 1, size);
  if (count == 1 || size == 1 || (dilation == 1 && stride == size)) {
    Dims sizes = from.dims;
    sizes[axis] = count * size;
    Dims strides(from.rank(), 1);
    strides[axis] = size == 1 ? stride : dilation;
    return b.reshape(b.slice(value, Dims(from.rank()), sizes, strides), dims);
  }
  const Type index{from.dims[axis] <= INT32_MAX ? ElementType::I32 : ElementType::I64, {count, size}};
  const auto offsets = [&](int64_t along, int64_t step) {
    return b.apply(Opcode::Multiply, {b.iota(index, along), b.full_integer(index, step)});
  };
  const Value positions = b.apply(Opcode::Add, {offsets(0, stride), offsets(1, dilation)});
  Dims slice_sizes = from.dims;
  slice_sizes[axis] = 1;
  return b.add(Opcode::Gather, {value, positions}, from.with_dims(dims),
               {{attr::offset_dims, other_axes(from.rank() + 1, {axis, axis + 1})},
                {attr::collapsed_slice_dims, Dims{axis}},
                {attr::slice_sizes, slice_sizes},
                {attr::operand_batching_dims, Dims{}},
                {attr::start_indices_batching_dims, Dims{}},
                {attr::start_index_map, Dims{axis}},
                {attr::index_vector_dim, int64_t{2}}});
}

Value expand_window(Builder& b, const Op& op, Value value, const Type& result) {
  if (result.size() == 0) return b.constant(Tensor(result));
  const int64_t rank = result.rank() / 2;
  Dims permutation(2 * rank);
  for (int64_t axis = rank; axis-- > 0;) {
    value = split_axis(b, value, axis, result.dims[axis], result.dims[rank + axis],
                       op.attributes[attr::strides][axis], op.attributes[attr::dilations][axis]);
    permutation[axis] = 2 * axis;
    permutation[rank + axis] = 2 * axis + 1;
  }
  return b.transpose(value, permutation);
}

/// A window that ends at each element, which is how compilers expect a scan. Windows are combined from their
/// start, so a reverse scan works on reversed arrays.
Values expand_scan(Builder& b, const Op& op, Values operands, const std::vector<Type>& results) {
  const int64_t axis = op.attributes[attr::dimension];
  const Dims reversed = op.attributes[attr::reverse] ? Dims{axis} : Dims{};
  const Dims ones(results[0].rank(), 1);
  const Dims zeros(results[0].rank());
  Dims window = ones;
  window[axis] = std::max<int64_t>(results[0].dims[axis], 1);
  Dims low = zeros;
  low[axis] = window[axis] - 1;
  for (size_t i = 0; i < results.size(); ++i) operands[i] = b.reverse(operands[i], reversed);
  Attributes attributes{{attr::window_dimensions, window},
                        {attr::window_strides, ones},
                        {attr::base_dilations, ones},
                        {attr::window_dilations, ones},
                        {attr::low, low},
                        {attr::high, zeros}};
  Values scanned =
      b.append({Opcode::ReduceWindow, std::move(operands), {}, std::move(attributes), op.regions}, results);
  for (Value& value : scanned) value = b.reverse(value, reversed);
  return scanned;
}

/// The element type that XLA requires of an operand: it has no combiners that are wider than their inputs.
ElementType required_element(const Op& op, const Region& owner, size_t position) {
  const size_t count = op.results.size();
  if (op.opcode == Opcode::Reduce || op.opcode == Opcode::ReduceWindow) {
    return owner.type(op.results[position % count]).element;
  }
  if (op.opcode == Opcode::Scatter && position != count) {
    return owner.type(op.results[position % (count + 1)]).element;
  }
  return owner.type(op.operands[position]).element;
}

bool promotes(const Op& op, const Region& owner) {
  for (size_t i = 0; i < op.operands.size(); ++i) {
    if (owner.type(op.operands[i]).element != required_element(op, owner, i)) return true;
  }
  return false;
}

Region make_region(const std::vector<Type>& parameters, const Location& location, const Builder::Body& body) {
  Region unused;
  Builder builder(unused);
  builder.set_location(location);
  return builder.make_region(parameters, body);
}

}  // namespace

std::optional<Region> expand(const Op& op, const Region& owner) {
  if (op.opcode != Opcode::Window && op.opcode != Opcode::Scan && !promotes(op, owner)) return std::nullopt;
  const std::vector<Type> results = owner.types(op.results);
  return make_region(owner.types(op.operands), op.location, [&](Builder& b, const Values& operands) {
    if (op.opcode == Opcode::Window) return Values{expand_window(b, op, operands[0], results[0])};
    if (op.opcode == Opcode::Scan) return expand_scan(b, op, operands, results);
    Op converted = op;
    for (size_t i = 0; i < operands.size(); ++i) {
      converted.operands[i] = b.convert(operands[i], required_element(op, owner, i));
    }
    return b.append(std::move(converted), results);
  });
}

Region decompose(Opcode opcode, const Type& type) {
  const std::vector<Type> parameters(opcode == Opcode::Fma ? 3 : 1, type);
  return make_region(parameters, nullptr, [&](Builder& b, Values x) {
    if (opcode == Opcode::Exp2) return Values{b.apply(Opcode::Power, {b.full(type, 2), x[0]})};
    // A wider type keeps the product of a multiply-add exact, and the logarithms of powers of two whole.
    const bool is_narrow = is_float(type.element) && bit_width(type.element) < 32;
    const Type wide = type.with_element(is_narrow                ? ElementType::F32
                                        : is_float(type.element) ? ElementType::F64
                                                                 : type.element);
    for (Value& value : x) value = b.convert(value, wide.element);
    const Value result =
        opcode == Opcode::Fma
            ? b.apply(Opcode::Add, {b.apply(Opcode::Multiply, {x[0], x[1]}), x[2]})
            : b.apply(Opcode::Divide, {b.apply(Opcode::Log, {x[0]}), b.full(wide, std::numbers::ln2)});
    return Values{b.convert(result, type.element)};
  });
}

}  // namespace ferrule::stablehlo
