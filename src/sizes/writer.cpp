#include "sizes/writer.h"

#include <algorithm>

#include "base/calls/attention.h"
#include "base/calls/box.h"
#include "base/stack.h"

namespace ferrule::sizes {
namespace {

using namespace ir;

const Type kIndex{ElementType::I32, {}};

Dims with(Dims dims, int64_t axis, int64_t value) {
  dims[axis] = value;
  return dims;
}

bool varies(const Region& source, const Op& op) {
  const auto has_symbol = [&](Value value) { return has_symbols(source.type(value).dims); };
  return std::ranges::any_of(op.operands, has_symbol) || std::ranges::any_of(op.results, has_symbol) ||
         std::ranges::any_of(op.attributes.entries(), [](const NamedAttribute& entry) {
           return std::holds_alternative<Dims>(entry.value) && has_symbols(std::get<Dims>(entry.value));
         });
}

}  // namespace

bool Writer::is_attention(const Region& source, const Op& op, Device device) {
  if (device == Device::Gpu || !op.attributes.has(attr::composite) ||
      !ferrule::is_attention(op.attributes[attr::composite]) || op.operands.size() <= kKeyCountOperand)
    return false;
  return std::ranges::all_of(op.operands.begin(), op.operands.begin() + 3, [&](Value operand) {
    const Dims& dims = source.type(operand).dims;
    return dims.size() == 4 && !has_symbols({dims[1], dims[3]});
  });
}

Values Writer::write(const Region& source, const Values& arguments) {
  check_stack();
  Values renamed(source.value_count());
  const auto rename = [&](Values values) {
    for (Value& value : values) value = renamed[value];
    return values;
  };
  for (size_t i = 0; i < arguments.size(); ++i) renamed[source.parameters()[i]] = arguments[i];
  for (const Op& op : source.ops()) {
    if (op.location) set_location(op.location);
    const Values results = write(source, op, rename(op.operands));
    for (size_t i = 0; i < results.size(); ++i)
      renamed[op.results[i]] = fit(results[i], capacities().of(source.type(op.results[i]).dims));
  }
  return rename(source.results());
}

Values Writer::write(const Region& source, const Op& op, const Values& operands) {
  if (op.attributes.has(kVaryingConstant)) return {shared_[1 + op.attributes[kVaryingConstant]]};
  if (is_attention(source, op, writing_.device)) return write_attention(source, op, operands);
  if (op.opcode == Opcode::Call)
    return write(writing_.pattern.module.function(op.attributes[attr::callee]).body, operands);
  if (op.opcode == Opcode::While || op.opcode == Opcode::Case) return write_control(source, op, operands);
  if (!varies(source, op))
    return append({op.opcode, operands, {}, op.attributes, op.regions, op.location},
                  source.types(op.results));

  VaryingOp varying{*this, op, op.opcode, op.attributes, {}, source.types(op.results)};
  for (size_t i = 0; i < operands.size(); ++i)
    varying.operands.push_back({operands[i], source.type(op.operands[i]).dims});
  if (is_elementwise(op.opcode) || op.opcode == Opcode::Iota || op.opcode == Opcode::Barrier)
    return varying.copy();
  return class_of(op.opcode) == OpClass::Movement ? Values{write_movement(varying)}
                                                  : write_combining(varying);
}

Values Writer::write_control(const Region& source, const Op& op, Values operands) {
  const size_t skipped = op.opcode == Opcode::Case ? 1 : 0;
  Op control{op.opcode, std::move(operands), {}, op.attributes, {}, op.location};
  control.operands.insert(control.operands.end(), shared_.begin(), shared_.end());
  for (const Region& body : op.regions) {
    Region& inner = control.regions.emplace_back();
    for (size_t i = skipped; i < control.operands.size(); ++i) inner.add_parameter(type(control.operands[i]));
    const Values parameters = inner.parameters();
    const auto first_shared = parameters.end() - std::ssize(shared_);
    Writer writer(inner, writing_, {first_shared, parameters.end()});
    writer.set_location(location());
    inner.set_results(writer.write(body, {parameters.begin(), first_shared}));
  }
  std::vector<Type> types = source.types(op.results);
  for (Type& result : types) result.dims = capacities().of(result.dims);
  return append(std::move(control), std::move(types));
}

Values Writer::write_attention(const Region& source, const Op& op, Values operands) {
  operands[kKeyCountOperand] = number(source.type(op.operands[1]).dims[2]);
  std::vector<Type> types = source.types(op.results);
  for (Type& result : types) result.dims = capacities().of(result.dims);
  return custom_call(op.attributes[attr::composite], std::move(operands), std::move(types));
}

Value Writer::number(int64_t symbol_or_constant) {
  if (!is_symbol(symbol_or_constant)) {
    if (std::abs(symbol_or_constant) > INT32_MAX / 4)
      fail(Code::Unimplemented, "an array is too large to vary");
    return full_integer(kIndex, symbol_or_constant);
  }
  const Bound::Term term = capacities().term(symbol_or_constant);
  const Value size = reshape(slice(shared_[0], {term.size}, {1}), {});
  return term.scale == 1 ? size : apply(Opcode::Multiply, {size, full_integer(kIndex, term.scale)});
}

Value Writer::fit(Value value, const Dims& dims) {
  if (region().type(value).dims == dims) return value;
  Dims kept = extents(value);
  Dims added = dims;
  for (size_t axis = 0; axis < dims.size(); ++axis)
    added[axis] -= kept[axis] = std::min(kept[axis], dims[axis]);
  const Dims zeros(dims.size());
  return pad(slice(value, zeros, kept), full(type(value).with_dims({}), 0), zeros, added);
}

Value Writer::fit(Value value, int64_t axis, int64_t extent) {
  return fit(value, with(extents(value), axis, extent));
}

Value Writer::inside(const Dims& dims, const Dims& axes) {
  const Dims full_dims = capacities().of(dims);
  std::optional<Value> all;
  for (const int64_t axis : axes) {
    if (!is_symbol(dims[axis])) continue;
    const Value along = compare("LT", iota(kIndex.with_dims({full_dims[axis]}), 0), number(dims[axis]));
    const Value spread = broadcast(along, full_dims, {axis});
    all = all ? apply(Opcode::And, {*all, spread}) : spread;
  }
  return all.value();
}

Value Writer::masked(const Padded& x, const Dims& axes, Value fill) {
  if (!has_symbols(pick(x.dims, axes))) return x.value;
  return select(inside(x.dims, axes), x.value, convert(fill, type(x.value).element));
}

Value Writer::zeroed(const Padded& x, const Dims& axes) {
  return masked(x, axes, full(type(x.value).with_dims({}), 0));
}

Value Writer::boxed(const Padded& x) {
  Bounds bounds;
  for (const int64_t extent : x.dims)
    bounds.push_back(is_symbol(extent) ? Bound(capacities().term(extent)) : Bound());
  return custom_call(kBoxTarget, {x.value, shared_[0]}, {type(x.value)}, box_config(bounds))[0];
}

Value Writer::stretch(Value value, int64_t axis, Value start, int64_t length) {
  const Dims dims = extents(value);
  Values starts(dims.size(), number(0));
  starts[axis] = start;
  // A slice that passed the end would be moved back.
  return dynamic_slice(length == 1 ? value : fit(value, axis, dims[axis] + length), starts,
                       with(dims, axis, length));
}

Value Writer::placed(Value x, int64_t axis, Value fill, int64_t low, int64_t interior, int64_t length) {
  const Dims zeros(type(x).rank());
  const int64_t filled = (extents(x)[axis] - 1) * (interior + 1) + 1;
  const auto padded = [&](int64_t before, int64_t total) {
    return pad(x, fill, with(zeros, axis, before), with(zeros, axis, total - before - filled),
               with(zeros, axis, interior));
  };
  if (!is_symbol(low)) return padded(low, length);
  const int64_t most = capacities().of_offset(low);
  Values starts(zeros.size(), number(0));
  starts[axis] = apply(Opcode::Subtract, {number(most), number(low)});
  return dynamic_slice(padded(most, 2 * most + length), starts, with(extents(x), axis, length));
}

Values VaryingOp::copy() const {
  Op made{opcode, {}, {}, attributes, op.regions, op.location};
  for (const Padded& operand : operands) made.operands.push_back(operand.value);
  std::vector<Type> types = results;
  for (Type& type : types) type.dims = writer.capacities().of(type.dims);
  return writer.append(std::move(made), std::move(types));
}

void VaryingOp::doubt_if(Value flags) const {
  if (&writer.region() != writer.writing().main) refuse();
  const Type type = writer.type(flags);
  writer.writing().doubts.push_back(
      writer.reduce(Opcode::Or, flags, writer.full(type.with_dims({}), 0), sequence(0, type.rank())));
}

void VaryingOp::refuse() const {
  fail(Code::Unimplemented,
       describe({.opcode = opcode, .attributes = op.attributes, .location = writer.location()}),
       " does not work along an axis whose size varies");
}

}  // namespace ferrule::sizes
