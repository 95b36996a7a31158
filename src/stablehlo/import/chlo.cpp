#include <algorithm>
#include <limits>

#include "stablehlo/import/source_op.h"

namespace ferrule::stablehlo {
namespace {

using ir::Opcode;
using ir::Value;
using ir::Values;

/// Broadcasts as NumPy does, unless the op says where the axes of its smaller operand go.
void broadcast_operands(SourceOp& op) {
  const Type& result = op.result_type();
  for (Value& operand : op.operands) {
    const Type type = op.builder.type(operand);
    if (type.dims == result.dims) continue;
    Dims axes = type.rank() < result.rank() ? op.dims("broadcast_dimensions") : Dims{};
    if (axes.empty()) axes = sequence(result.rank() - type.rank(), result.rank());
    operand =
        op.builder.add(Opcode::Broadcast, {operand}, type.with_dims(result.dims), {{attr::dimensions, axes}});
  }
}

template <Opcode opcode>
Values broadcasting(SourceOp& op) {
  broadcast_operands(op);
  return op.emit(opcode);
}

template <Opcode opcode>
Values real_only(SourceOp& op) {
  op.require_operands(1);
  if (is_complex(op.operand_type(0).element)) op.unsupported("complex operands are not supported");
  return op.emit(opcode);
}

Values square(SourceOp& op) {
  op.require_operands(1);
  return {op.builder.apply(Opcode::Multiply, {op.operand(0), op.operand(0)})};
}

Values conj(SourceOp& op) {
  op.require_operands(1);
  if (!is_complex(op.operand_type(0).element)) return op.operands;
  const Value imaginary = op.builder.apply(Opcode::Negate, {op.builder.apply(Opcode::Imag, op.operands)});
  return {op.builder.apply(Opcode::Complex, {op.builder.apply(Opcode::Real, op.operands), imaginary})};
}

/// Tests for the infinity of one sign, or of either where `sign` is 0.
template <int sign>
Values is_infinite(SourceOp& op) {
  op.require_operands(1);
  const Value x = sign == 0 ? op.builder.apply(Opcode::Abs, op.operands) : op.operand(0);
  const double infinity = (sign < 0 ? -1 : 1) * std::numeric_limits<double>::infinity();
  const Value equal = op.builder.compare("EQ", x, op.builder.full(op.operand_type(0), infinity));
  // In a format without infinities the constant is a NaN or the largest number.
  const Value finite = op.builder.apply(Opcode::IsFinite, {x});
  return {op.builder.apply(Opcode::And, {equal, op.builder.apply(Opcode::Not, {finite})})};
}

Values constant_like(SourceOp& op) {
  const Value scalar = build_constant(op, op.builder);
  return {op.builder.add(Opcode::Broadcast, {scalar}, op.result_type(), {{attr::dimensions, Dims{}}})};
}

/// The upper half of the full product, by long multiplication of half words.
Values mulhi(SourceOp& op) {
  op.require_operands(2);
  const Type& type = op.result_type();
  op.require(is_integer(type.element), "expected integers, found ", type);
  const auto apply = [&](Opcode opcode, Value a, Value b) { return op.builder.apply(opcode, {a, b}); };
  const int width = bit_width(type.element);
  const Value half = op.builder.full_integer(type, width / 2);
  const Value mask = op.builder.full_integer(type, (int64_t{1} << width / 2) - 1);
  const auto low = [&](Value x) { return apply(Opcode::And, x, mask); };
  const auto high = [&](Value x) { return apply(Opcode::ShiftRightLogical, x, half); };
  const auto multiply_add = [&](Value a, Value b, Value c) {
    return apply(Opcode::Add, apply(Opcode::Multiply, a, b), c);
  };
  const Value a = op.operand(0);
  const Value b = op.operand(1);
  const Values halves{low(a), high(a), low(b), high(b)};
  const Value middle =
      multiply_add(halves[1], halves[2], high(apply(Opcode::Multiply, halves[0], halves[2])));
  const Value carry = high(multiply_add(halves[0], halves[3], low(middle)));
  Value upper = multiply_add(halves[1], halves[3], apply(Opcode::Add, high(middle), carry));
  if (!is_signed(type.element)) return {upper};
  // Read without its sign, a negative factor is too large by 2^width.
  const Value top = op.builder.full_integer(type, width - 1);
  for (const auto& [factor, other] : {std::pair(a, b), std::pair(b, a)}) {
    upper = apply(Opcode::Subtract, upper,
                  apply(Opcode::And, apply(Opcode::ShiftRightArithmetic, factor, top), other));
  }
  return {upper};
}

/// The starts of the slab at `index` along one axis.
Values slab_starts(ir::Builder& builder, int64_t rank, int64_t axis, Value index) {
  Values starts(rank, builder.full_integer(builder.type(index), 0));
  starts[axis] = index;
  return starts;
}

/// The array at `index` along an axis, without that axis.
Value slab(ir::Builder& builder, Value array, int64_t axis, Value index) {
  Dims dims = builder.type(array).dims;
  dims[axis] = 1;
  const Value sliced =
      builder.dynamic_slice(array, slab_starts(builder, std::ssize(dims), axis, index), dims);
  dims.erase(dims.begin() + axis);
  return builder.reshape(sliced, dims);
}

/// (inputs..., carries...) -> (outputs..., carries...), which the region does for one slab of each array.
Values scan(SourceOp& op) {
  const int64_t axis = op.integer("dimension");
  const Dims groups = op.dims("operandSegmentSizes");
  const int64_t inputs = groups.empty() ? 0 : groups[0];
  op.require(inputs > 0 && inputs <= std::ssize(op.operands) && op.regions.size() == 1,
             "expected inputs and a region");
  const int64_t outputs = std::ssize(op.result_types) - (std::ssize(op.operands) - inputs);
  const ir::Region& body = op.regions[0];
  op.require(outputs >= 0 && body.parameters().size() == op.operands.size() &&
                 body.results().size() == op.result_types.size(),
             "expected the region to have a parameter for each operand, and a result for each result");
  const auto length_of = [&](const Type& type) {
    op.require(axis >= 0 && axis < type.rank(), type, " has no axis ", axis);
    return type.dims[axis];
  };
  const int64_t length = length_of(op.operand_type(0));
  const Values arrays(op.operands.begin(), op.operands.begin() + inputs);
  for (Value array : arrays)
    op.require(length_of(op.builder.type(array)) == length, "the inputs differ in length");
  Values carried;
  for (int64_t i = 0; i < outputs; ++i) {
    op.require(length_of(op.result_types[i]) == length, "an output differs in length from the inputs");
    carried.push_back(op.builder.full(op.result_types[i], 0));
  }
  carried.insert(carried.end(), op.operands.begin() + inputs, op.operands.end());

  return op.builder.counted_loop(
      length, carried, arrays, [&](ir::Builder& builder, const Values& parameters) {
        Value index = parameters[0];
        if (op.flag("is_reverse"))
          index =
              builder.apply(Opcode::Subtract, {builder.full_integer(builder.type(index), length - 1), index});
        const auto state = parameters.begin() + 1;
        const auto invariants = state + carried.size();
        Values arguments;
        for (int64_t i = 0; i < inputs; ++i) arguments.push_back(slab(builder, invariants[i], axis, index));
        arguments.insert(arguments.end(), state + outputs, invariants);
        Values next = builder.inline_region(body, arguments);
        for (int64_t i = 0; i < outputs; ++i) {
          Dims dims = op.result_types[i].dims;
          dims[axis] = 1;
          const Value update = builder.reshape(next[i], dims);
          next[i] = builder.dynamic_update_slice(state[i], update,
                                                 slab_starts(builder, std::ssize(dims), axis, index));
        }
        return next;
      });
}

/// Consecutive groups of the left operand's rows meet their own slabs of the right operand.
Values ragged_dot(SourceOp& op) {
  op.require_operands(3);
  const Dims lhs_batch = op.dims("lhs_batching_dimensions");
  const Dims lhs_contracting = op.dims("lhs_contracting_dimensions");
  const Dims ragged = op.dims("lhs_ragged_dimensions");
  const Dims grouped = op.dims("rhs_group_dimensions");
  const Type sizes = op.operand_type(2);
  const Dims free = other_axes(op.operand_type(0).rank(), join(lhs_batch, lhs_contracting));
  if (ragged.size() != 1 || grouped.size() != 1 || !contains(free, ragged[0]) || sizes.rank() != 1) {
    op.unsupported(
        "only one list of groups, along an axis that is neither batched nor contracted, is supported");
  }
  const int64_t group_axis = grouped[0];
  const Type rhs = op.operand_type(1);
  op.require(group_axis >= 0 && group_axis < rhs.rank() && rhs.dims[group_axis] == sizes.dims[0] &&
                 is_integer(sizes.element),
             "expected an integer size for each group of ", rhs, ", found ", sizes);
  const auto in_slab = [&](std::string_view name) {
    Dims axes = op.dims(name);
    for (int64_t& axis : axes) axis -= axis > group_axis;
    return axes;
  };
  const Attributes product{{attr::lhs_batch, lhs_batch},
                           {attr::rhs_batch, in_slab("rhs_batching_dimensions")},
                           {attr::lhs_contracting, lhs_contracting},
                           {attr::rhs_contracting, in_slab("rhs_contracting_dimensions")}};
  const Type& result = op.result_type();
  const int64_t row_axis = std::ssize(lhs_batch) + (std::ranges::find(free, ragged[0]) - free.begin());

  const Values carried{op.builder.full(result, 0), op.builder.full_integer({ElementType::I64, {}}, 0)};
  return {op.builder.counted_loop(
      sizes.dims[0], carried, op.operands, [&](ir::Builder& builder, const Values& parameters) {
        const Value group = parameters[0];
        const Value begin = parameters[2];
        const Value size = builder.convert(slab(builder, parameters[5], 0, group), ElementType::I64);
        const Value end = builder.apply(Opcode::Add, {begin, size});
        const Value all = builder.add(
            Opcode::Dot, {parameters[3], slab(builder, parameters[4], group_axis, group)}, result, product);
        const Value row = builder.iota(result.with_element(ElementType::I64), row_axis);
        const Value inside =
            builder.apply(Opcode::And, {builder.compare("GE", row, begin), builder.compare("LT", row, end)});
        return Values{builder.select(inside, all, parameters[1]), end};
      })[0]};
}

constexpr NamedRule kRules[] = {
    {"chlo.broadcast_add", broadcasting<Opcode::Add>},
    {"chlo.broadcast_and", broadcasting<Opcode::And>},
    {"chlo.broadcast_atan2", broadcasting<Opcode::Atan2>},
    {"chlo.broadcast_complex", broadcasting<Opcode::Complex>},
    {"chlo.broadcast_divide", broadcasting<Opcode::Divide>},
    {"chlo.broadcast_maximum", broadcasting<Opcode::Maximum>},
    {"chlo.broadcast_minimum", broadcasting<Opcode::Minimum>},
    {"chlo.broadcast_multiply", broadcasting<Opcode::Multiply>},
    {"chlo.broadcast_or", broadcasting<Opcode::Or>},
    {"chlo.broadcast_power", broadcasting<Opcode::Power>},
    {"chlo.broadcast_remainder", broadcasting<Opcode::Remainder>},
    {"chlo.broadcast_select", broadcasting<Opcode::Select>},
    {"chlo.broadcast_shift_left", broadcasting<Opcode::ShiftLeft>},
    {"chlo.broadcast_shift_right_arithmetic", broadcasting<Opcode::ShiftRightArithmetic>},
    {"chlo.broadcast_shift_right_logical", broadcasting<Opcode::ShiftRightLogical>},
    {"chlo.broadcast_subtract", broadcasting<Opcode::Subtract>},
    {"chlo.broadcast_xor", broadcasting<Opcode::Xor>},
    {"chlo.conj", conj},
    {"chlo.constant_like", constant_like},
    {"chlo.cosh", real_only<Opcode::Cosh>},
    {"chlo.digamma", plain<Opcode::Digamma>},
    {"chlo.erf", plain<Opcode::Erf>},
    {"chlo.is_inf", is_infinite<0>},
    {"chlo.is_neg_inf", is_infinite<-1>},
    {"chlo.is_pos_inf", is_infinite<1>},
    {"chlo.lgamma", plain<Opcode::Lgamma>},
    {"chlo.mulhi", mulhi},
    {"chlo.ragged_dot", ragged_dot},
    {"chlo.scan", scan},
    {"chlo.sinh", real_only<Opcode::Sinh>},
    {"chlo.square", square},
    {"chlo.tan", plain<Opcode::Tan>},
    {"chlo.top_k", plain<Opcode::TopK>},
};

}  // namespace

std::span<const NamedRule> chlo_rules() { return kRules; }

}  // namespace ferrule::stablehlo
