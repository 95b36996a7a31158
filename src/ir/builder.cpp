#include "ir/builder.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "base/float_format.h"
#include "base/stack.h"
#include "ir/rules/rules.h"
#include "ir/shapes.h"

namespace ferrule::ir {
namespace {

/// A tensor of rank 0 whose first part, which is all of it unless it is complex, has these bits.
Tensor scalar_of_bits(ElementType element, uint64_t bits) {
  Tensor part(Type{part_type(element), {}});
  part.set_bits(0, bits);
  Tensor scalar(Type{element, {}});
  std::memcpy(scalar.data(), part.data(), part.type().bytes());
  return scalar;
}

/// Broadcasts the operands of rank 0 to the shape of the others, and returns that shape.
Dims match_shapes(Builder& builder, Values& operands) {
  Dims dims;
  for (Value operand : operands) {
    if (dims.empty()) dims = builder.region().type(operand).dims;
  }
  for (Value& operand : operands) {
    if (builder.region().type(operand).rank() == 0) operand = builder.broadcast(operand, dims);
  }
  return dims;
}

/// Calls `copy` on each op of a region, with its operands renamed, and returns the region's renamed results.
template <typename Copy>
Values replay(const Region& source, const Values& arguments, const Copy& copy) {
  ensure(arguments.size() == source.parameters().size(), "a region gets one argument for each parameter");
  Values renamed(source.value_count());
  const auto rename = [&](Values values) {
    for (Value& value : values) value = renamed[value];
    return values;
  };
  for (size_t i = 0; i < arguments.size(); ++i) renamed[source.parameters()[i]] = arguments[i];
  for (const Op& op : source.ops()) {
    Op clone = op;
    clone.operands = rename(std::move(clone.operands));
    const Values results = copy(std::move(clone), source.types(op.results));
    for (size_t i = 0; i < results.size(); ++i) renamed[op.results[i]] = results[i];
  }
  return rename(source.results());
}

Values concatenated(Values front, const Values& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

}  // namespace

Values Builder::append(Op op, std::vector<Type> result_types) {
  check_stack();
  if (!op.location) op.location = location_;
  return region_.append(std::move(op), std::move(result_types)).results;
}

Value Builder::add(Opcode opcode, Values operands, Type type, Attributes attributes) {
  std::vector<Type> types;
  types.push_back(std::move(type));
  return append({opcode, std::move(operands), {}, std::move(attributes), {}, location_}, std::move(types))
      .front();
}

Values Builder::inline_region(const Region& source, const Values& arguments) {
  return replay(source, arguments,
                [&](Op op, std::vector<Type> types) { return append(std::move(op), std::move(types)); });
}

Values Builder::map_region(const Region& source, const Values& arguments) {
  const Dims dims = arguments.empty() ? Dims{} : type(arguments[0]).dims;
  if (dims.empty()) return inline_region(source, arguments);
  return replay(source, arguments, [&](Op op, std::vector<Type> types) -> Values {
    const bool scalar = types.size() == 1 && types[0].rank() == 0;
    if (scalar && op.opcode == Opcode::Constant) return {broadcast(append(std::move(op), types)[0], dims)};
    // Every earlier value is a scalar too, so these move nothing.
    if (scalar && (op.opcode == Opcode::Broadcast || op.opcode == Opcode::Reshape)) return op.operands;
    if (!scalar || !is_elementwise(op.opcode)) {
      fail(Code::Unimplemented, describe(op),
           " is not supported in a region that is applied to each element");
    }
    return append(std::move(op), {types[0].with_dims(dims)});
  });
}

Value Builder::constant(Tensor value) {
  Type type = value.type();
  return add(Opcode::Constant, {}, std::move(type), {{attr::value, std::move(value)}});
}

Value Builder::full(const Type& type, double value) {
  const ElementType part = part_type(type.element);
  uint64_t bits = value != 0;
  if (is_float(part)) bits = encode(part, value);
  if (is_integer(part)) bits = saturate(part, value);
  const Dims dims = type.dims;  // `type` may refer into the region.
  return broadcast(constant(scalar_of_bits(type.element, bits)), dims);
}

Value Builder::full_integer(const Type& type, int64_t value) {
  if (!is_integer(type.element)) return full(type, static_cast<double>(value));
  const Dims dims = type.dims;
  return broadcast(constant(scalar_of_bits(type.element, value)), dims);
}

Value Builder::iota(Type type, int64_t dimension) {
  return add(Opcode::Iota, {}, std::move(type), {{attr::dimension, dimension}});
}

Value Builder::apply(Opcode opcode, Values operands) {
  Dims dims = match_shapes(*this, operands);
  const ElementType element = rules::result_element(opcode, region_.type(operands.front()).element,
                                                    region_.type(operands.back()).element);
  return add(opcode, std::move(operands), {element, std::move(dims)});
}

Value Builder::product_term(Value a, Value b) {
  const Type result = type(a);
  const bool may_contract = result.element == ElementType::F32 || result.element == ElementType::F64;
  return add(Opcode::Multiply, {a, b}, result,
             may_contract ? Attributes{{attr::contracts, true}} : Attributes{});
}

Value Builder::compare(std::string_view direction, Value a, Value b, bool total_order) {
  Values operands{a, b};
  Dims dims = match_shapes(*this, operands);
  Attributes attributes{{attr::direction, std::string(direction)}};
  if (total_order) attributes.set(attr::total_order, true);
  return add(Opcode::Compare, std::move(operands), {ElementType::Bool, std::move(dims)},
             std::move(attributes));
}

Value Builder::select(Value condition, Value on_true, Value on_false) {
  return apply(Opcode::Select, {condition, on_true, on_false});
}

Value Builder::convert(Value value, ElementType element) {
  const Type& from = region_.type(value);
  return from.element == element ? value : add(Opcode::Convert, {value}, from.with_element(element));
}

Value Builder::bitcast(Value value, ElementType element) {
  const Type from = type(value);
  if (from.element == element) return value;
  const int from_bits = bit_width(from.element);
  const int to_bits = bit_width(element);
  Type to{element, bitcast_dims(from.dims, from_bits, to_bits)};
  const bool elementwise = from_bits == to_bits && !is_complex(from.element) && !is_complex(element);
  return add(elementwise ? Opcode::Bitcast : Opcode::Repack, {value}, std::move(to));
}

Value Builder::broadcast(Value value, Dims result_dims, Dims dimensions) {
  const Type& from = region_.type(value);
  if (from.dims == result_dims && std::ranges::is_sorted(dimensions)) return value;
  return add(Opcode::Broadcast, {value}, from.with_dims(std::move(result_dims)),
             {{attr::dimensions, std::move(dimensions)}});
}

Value Builder::reshape(Value value, Dims dims) {
  const Type& from = region_.type(value);
  return from.dims == dims ? value : add(Opcode::Reshape, {value}, from.with_dims(std::move(dims)));
}

Value Builder::transpose(Value value, Dims permutation) {
  if (std::ranges::is_sorted(permutation)) return value;
  Type result = type(value);
  result.dims = transposed_dims(result.dims, permutation);
  return add(Opcode::Transpose, {value}, std::move(result), {{attr::permutation, std::move(permutation)}});
}

Value Builder::reverse(Value value, Dims dimensions) {
  if (dimensions.empty()) return value;
  return add(Opcode::Reverse, {value}, type(value), {{attr::dimensions, std::move(dimensions)}});
}

Value Builder::slice(Value value, Dims starts, Dims sizes, Dims strides) {
  const Type& from = region_.type(value);
  if (from.dims == sizes) return value;
  if (strides.empty()) strides.assign(sizes.size(), 1);
  return add(Opcode::Slice, {value}, from.with_dims(std::move(sizes)),
             {{attr::starts, std::move(starts)}, {attr::strides, std::move(strides)}});
}

Value Builder::slice_axis(Value value, int64_t axis, int64_t start, int64_t size) {
  Dims sizes = type(value).dims;
  Dims starts(sizes.size());
  starts.at(axis) = start;
  sizes.at(axis) = size;
  return slice(value, std::move(starts), std::move(sizes));
}

Value Builder::concatenate(Values values, int64_t dimension) {
  if (values.size() == 1) return values[0];
  std::vector<Dims> pieces;
  for (const Value value : values) pieces.push_back(region_.type(value).dims);
  Type result = region_.type(values.at(0)).with_dims(concatenated_dims(pieces, dimension));
  return add(Opcode::Concatenate, std::move(values), std::move(result), {{attr::dimension, dimension}});
}

Value Builder::pad(Value value, Value padding, Dims low, Dims high, Dims interior) {
  Type result = type(value);
  const Dims zeros(result.rank());
  if (interior.empty()) interior = zeros;
  if (low == zeros && high == zeros && interior == zeros) return value;
  result.dims = padded_dims(result.dims, low, high, interior);
  return add(
      Opcode::Pad, {value, padding}, std::move(result),
      {{attr::low, std::move(low)}, {attr::high, std::move(high)}, {attr::interior, std::move(interior)}});
}

Value Builder::dynamic_slice(Value value, const Values& starts, Dims sizes) {
  const Type& from = region_.type(value);
  if (from.dims == sizes) return value;
  return add(Opcode::DynamicSlice, concatenated({value}, starts), from.with_dims(std::move(sizes)));
}

Value Builder::dynamic_update_slice(Value value, Value update, const Values& starts) {
  if (region_.type(update).size() == 0) return value;
  return add(Opcode::DynamicUpdateSlice, concatenated({value, update}, starts), type(value));
}

Value Builder::window(Value value, const Dims& window_dims, Dims strides, Dims dilations) {
  Type result = type(value);
  if (result.rank() == 0) return value;
  if (strides.empty()) strides.assign(result.rank(), 1);
  if (dilations.empty()) dilations.assign(result.rank(), 1);
  result.dims = join(window_counts(result.dims, {window_dims, strides, dilations}), window_dims);
  return add(Opcode::Window, {value}, std::move(result),
             {{attr::strides, std::move(strides)}, {attr::dilations, std::move(dilations)}});
}

Values Builder::reduce(const Values& inputs, const Values& inits, Dims dimensions, Region combiner) {
  std::ranges::sort(dimensions);
  const Type input = type(inputs.at(0));
  std::vector<Type> types = combiner.types(combiner.results());
  for (Type& result : types) result.dims = reduced_dims(input.dims, dimensions);
  Op op{Opcode::Reduce, concatenated(inputs, inits), {}, {{attr::dimensions, std::move(dimensions)}}, {},
        location_};
  op.regions.push_back(std::move(combiner));
  return append(std::move(op), std::move(types));
}

Value Builder::reduce(Opcode combiner, Value input, Value init, Dims dimensions) {
  const Type scalar = type(init);
  Region region = make_region({scalar, scalar}, [&](Builder& builder, const Values& parameters) {
    return Values{builder.apply(combiner, parameters)};
  });
  return reduce(Values{input}, Values{init}, std::move(dimensions), std::move(region)).front();
}

Value Builder::dot(Value lhs, Value rhs, Dims lhs_batch, Dims rhs_batch, Dims lhs_contracting,
                   Dims rhs_contracting) {
  const Type& left = region_.type(lhs);
  const Type& right = region_.type(rhs);
  Dims dims = dot_dims(left.dims, right.dims, lhs_batch, rhs_batch, lhs_contracting, rhs_contracting);
  return add(Opcode::Dot, {lhs, rhs}, left.with_dims(std::move(dims)),
             {{attr::lhs_batch, std::move(lhs_batch)},
              {attr::rhs_batch, std::move(rhs_batch)},
              {attr::lhs_contracting, std::move(lhs_contracting)},
              {attr::rhs_contracting, std::move(rhs_contracting)}});
}

Values Builder::custom_call(std::string_view target, Values operands, std::vector<Type> result_types,
                            Attributes config, Dims aliases) {
  Op op{Opcode::CustomCall, std::move(operands), {}, {{attr::target, std::string(target)}}, {}, location_};
  if (!config.entries().empty()) op.attributes.set(attr::config, std::move(config));
  if (!aliases.empty()) op.attributes.set(attr::aliases, std::move(aliases));
  return append(std::move(op), std::move(result_types));
}

Region Builder::make_region(const std::vector<Type>& parameter_types, const Body& body) const {
  Region region;
  Values parameters;
  for (const Type& type : parameter_types) parameters.push_back(region.add_parameter(type));
  Builder builder(region);
  builder.set_location(location_);
  region.set_results(body(builder, parameters));
  return region;
}

Values Builder::counted_loop(int64_t count, const Values& carried, const Values& invariants,
                             const Body& body) {
  if (count <= 0) return carried;
  if (count > std::numeric_limits<int32_t>::max()) {
    fail(Code::ResourceExhausted, "a loop of ", count, " iterations overflows its 32-bit counter");
  }
  const Type counter{ElementType::I32, {}};
  Op loop{Opcode::While, concatenated(concatenated({full_integer(counter, 0)}, carried), invariants)};
  loop.location = location_;
  std::vector<Type> types = region_.types(loop.operands);
  loop.regions.push_back(make_region(types, [&](Builder& builder, const Values& parameters) {
    return Values{builder.compare("LT", parameters[0], builder.full_integer(counter, count))};
  }));
  loop.regions.push_back(make_region(types, [&](Builder& builder, const Values& parameters) {
    const Values next = body(builder, parameters);
    return concatenated({builder.apply(Opcode::Add, {parameters[0], builder.full_integer(counter, 1)})},
                        next);
  }));
  types.resize(carried.size() + 1);
  Values results = append(std::move(loop), std::move(types));
  results.erase(results.begin());
  return results;
}

}  // namespace ferrule::ir
