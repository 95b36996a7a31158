#include <algorithm>

#include "passes/passes.h"
#include "passes/query.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

using namespace ir;

bool is_empty(const Type& type) { return contains(type.dims, 0); }

/// A gather or scatter whose index vectors have no components addresses the start of its operand. These give
/// the operand a last axis of size 1, which the index vectors then address with a zero.
Value with_unit_axis(Builder& b, Value value) { return b.reshape(value, join(b.type(value).dims, Dims{1})); }

Value address_unit_axis(Builder& b, Op& op, Value indices, int64_t axis, Key<Dims> map, Key<Dims> dropped) {
  op.attributes.set(map, Dims{axis});
  op.attributes.set(dropped, join(op.attributes[dropped], Dims{axis}));
  Type type = b.type(indices);
  type.dims[op.attributes[attr::index_vector_dim]] = 1;
  return b.full_integer(type, 0);
}

Values gather_from_start(Builder& b, Op op, const Types& types) {
  const int64_t rank = b.type(op.operands[0]).rank();
  op.attributes.set(attr::slice_sizes, join(op.attributes[attr::slice_sizes], Dims{1}));
  op.operands = {
      with_unit_axis(b, op.operands[0]),
      address_unit_axis(b, op, op.operands[1], rank, attr::start_index_map, attr::collapsed_slice_dims)};
  return b.append(std::move(op), types);
}

Values scatter_at_start(Builder& b, Op op, const Types& types) {
  const size_t count = types.size();
  op.operands[count] = address_unit_axis(b, op, op.operands[count], types[0].rank(),
                                         attr::scatter_dims_to_operand_dims, attr::inserted_window_dims);
  Types wider = types;
  for (size_t i = 0; i < count; ++i) {
    op.operands[i] = with_unit_axis(b, op.operands[i]);
    wider[i].dims.push_back(1);
  }
  Values results = b.append(std::move(op), std::move(wider));
  for (size_t i = 0; i < count; ++i) results[i] = b.reshape(results[i], types[i].dims);
  return results;
}

/// For an op with an empty operand and results that are not empty.
Replacement without_empty_operands(Builder& b, Op& op, const Types& types) {
  const auto empty = [&](Value value) { return is_empty(b.region().type(value)); };
  const auto for_each_result = [&](size_t first_operand, bool broadcast) {
    Values results;
    for (const Type& type : types) {
      const Value value = b.convert(op.operands[first_operand++], type.element);
      results.push_back(broadcast ? b.broadcast(value, type.dims) : value);
    }
    return results;
  };
  switch (op.opcode) {
    case Opcode::Concatenate:
      std::erase_if(op.operands, empty);
      return Values{b.concatenate(op.operands, op.attributes[attr::dimension])};
    case Opcode::DynamicUpdateSlice: return Values{op.operands[0]};
    case Opcode::Pad:
    case Opcode::Reduce:
    case Opcode::ReduceWindow:
    case Opcode::SelectAndScatter: return for_each_result(op.operands.size() - types.size(), true);
    case Opcode::Scatter:
      return empty(op.operands.back()) ? for_each_result(0, false)
                                       : scatter_at_start(b, std::move(op), types);
    case Opcode::Gather:
      if (!empty(op.operands[0])) return gather_from_start(b, std::move(op), types);
      [[fallthrough]];
    case Opcode::Convolution:
    case Opcode::Dot:
    case Opcode::Fft: return Values{b.full(types[0], 0)};
    default: return std::nullopt;
  }
}

Replacement remove_empty(Builder& b, Op& op, const Types& types) {
  const OpClass op_class = class_of(op.opcode);
  if (op_class == OpClass::Control || op_class == OpClass::External) return std::nullopt;
  if (op.opcode == Opcode::RngBitGenerator && is_empty(types[1])) {
    return Values{op.operands[0], b.constant(Tensor(types[1]))};
  }
  if (is_empty(types[0])) {
    Values results;
    for (const Type& type : types) results.push_back(b.constant(Tensor(type)));
    return results;
  }
  if (std::ranges::none_of(op.operands, [&](Value value) { return is_empty(b.region().type(value)); })) {
    return std::nullopt;
  }
  return without_empty_operands(b, op, types);
}

}  // namespace

Region remove_empty_arrays(Region region) { return rewrite(std::move(region), remove_empty); }

}  // namespace ferrule::passes
