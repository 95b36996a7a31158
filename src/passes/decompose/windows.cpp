#include <algorithm>

#include "passes/combiners.h"
#include "passes/decompose/decompose.h"
#include "passes/query.h"

namespace ferrule::passes {
namespace {

using namespace ir;

bool all_equal(const Dims& values, int64_t expected) {
  return std::ranges::all_of(values, [&](int64_t value) { return value == expected; });
}

bool is_dense(const Attributes& window) {
  return all_equal(window[attr::window_strides], 1) && all_equal(window[attr::base_dilations], 1) &&
         all_equal(window[attr::window_dilations], 1);
}

/// The attributes of the scan that a reduce_window amounts to.
std::optional<Attributes> as_scan(const Op& op, const Dims& dims) {
  const Dims& window = op.attributes[attr::window_dimensions];
  if (dims.empty() || !is_dense(op.attributes) || !is_scalar_region(op.regions[0])) return std::nullopt;
  const int64_t axis = std::ranges::max_element(window) - window.begin();
  if (window[axis] == 1 || window[axis] < dims[axis] || product(window) != window[axis]) return std::nullopt;
  const Dims none(dims.size());
  Dims padding = none;
  padding[axis] = window[axis] - 1;
  const Dims& low = op.attributes[attr::low];
  const Dims& high = op.attributes[attr::high];
  if (low == padding && high == none) return Attributes{{attr::dimension, axis}};
  if (low == none && high == padding) return Attributes{{attr::dimension, axis}, {attr::reverse, true}};
  return std::nullopt;
}

/// Repeats each element `counts` times along each axis.
Value repeat(Builder& b, Value value, const Dims& counts) {
  Dims dims = b.type(value).dims;
  Dims split;
  Dims axes;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    axes.push_back(split.size());
    split.push_back(dims[axis]);
    if (counts[axis] > 1) split.push_back(counts[axis]);
    dims[axis] *= counts[axis];
  }
  return b.reshape(b.broadcast(value, std::move(split), std::move(axes)), std::move(dims));
}

/// Pads the ends of the axes to give a value this shape.
Value extend(Builder& b, Value value, Value padding, const Dims& dims) {
  Dims high = b.type(value).dims;
  for (size_t axis = 0; axis < dims.size(); ++axis) high[axis] = dims[axis] - high[axis];
  return b.pad(value, padding, Dims(dims.size()), std::move(high));
}

/// The gradient of sum pooling adds up windows that each hold one element among zeros, so it only repeats.
std::optional<Value> as_repetition(Builder& b, const Op& op, const Type& type) {
  const Op* pad = b.region().producer(op.operands[0], Opcode::Pad);
  if (!pad || binary_combiner(op.regions[0]) != Opcode::Add || !is_dense(op.attributes) ||
      number_of(b.region(), op.operands[1]) != 0 || number_of(b.region(), pad->operands[1]) != 0 ||
      !all_equal(op.attributes[attr::low], 0) || !all_equal(op.attributes[attr::high], 0)) {
    return std::nullopt;
  }
  const Dims& window = op.attributes[attr::window_dimensions];
  for (size_t axis = 0; axis < window.size(); ++axis) {
    const int64_t gap = window[axis] - 1;
    if (pad->attributes[attr::low][axis] != gap || pad->attributes[attr::interior][axis] != gap ||
        pad->attributes[attr::high][axis] < gap) {
      return std::nullopt;
    }
  }
  return extend(b, repeat(b, pad->operands[0], window), op.operands[1], type.dims);
}

/// Combines (value, position) pairs as `select` would going through them in order, whichever comes first
/// here. Padding has a negative position and is never chosen.
Region selection_combiner(Builder& b, const Region& select, const Type& value, const Type& position) {
  return b.make_region({value, position, value, position}, [&](Builder& inner, const Values& pairs) {
    const Value in_order = inner.compare("LT", pairs[1], pairs[3]);
    const auto earlier = [&](size_t i) { return inner.select(in_order, pairs[i], pairs[2 + i]); };
    const auto later = [&](size_t i) { return inner.select(in_order, pairs[2 + i], pairs[i]); };
    const Values first{earlier(0), earlier(1)};
    const Values second{later(0), later(1)};
    const Value real = inner.compare("GE", first[1], inner.full_integer(position, 0));
    const Value keep =
        inner.apply(Opcode::And, {real, inner.inline_region(select, {first[0], second[0]})[0]});
    return Values{inner.select(keep, first[0], second[0]), inner.select(keep, first[1], second[1])};
  });
}

/// Gives each side of a combiner a last value that says whether the others are there. As in XLA:CPU, padding
/// then takes no part in a window even where no value is neutral.
Region skipping_combiner(Builder& b, const Region& combiner, const Types& side) {
  const size_t count = side.size() - 1;
  Types parameters = side;
  parameters.insert(parameters.end(), side.begin(), side.end());
  return b.make_region(parameters, [&](Builder& inner, const Values& sides) {
    const Values left = subrange(sides, 0, count);
    const Values right = subrange(sides, count + 1, count);
    Values results = inner.inline_region(combiner, join(left, right));
    for (size_t i = 0; i < count; ++i) {
      results[i] = inner.select(sides.back(), inner.select(sides[count], results[i], right[i]), left[i]);
    }
    results.push_back(inner.apply(Opcode::Or, {sides[count], sides.back()}));
    return results;
  });
}

}  // namespace

Values decompose_reduce_window(Builder& b, const Op& op, const Types& types) {
  const size_t count = types.size();
  if (std::optional<Attributes> scan = as_scan(op, b.type(op.operands[0]).dims)) {
    return b.append({Opcode::Scan, op.operands, {}, std::move(*scan), op.regions, op.location}, types);
  }
  if (const std::optional<Value> repeated = as_repetition(b, op, types[0])) return {*repeated};
  const Attributes& attributes = op.attributes;
  Dims interior = attributes[attr::base_dilations];
  for (int64_t& holes : interior) --holes;
  const Dims& low = attributes[attr::low];
  const Dims& high = attributes[attr::high];
  Values inputs = subrange(op.operands, 0, count);
  Values inits = subrange(op.operands, count, count);
  Region combiner = op.regions[0];
  const std::optional<Values> neutral = neutral_inits(b, combiner, inits);
  Values padding = neutral.value_or(inits);
  if (!neutral &&
      std::ranges::any_of(join(join(low, high), interior), [](int64_t added) { return added > 0; })) {
    const Type flag{ElementType::Bool, {}};
    inputs.push_back(b.full(flag.with_dims(b.type(inputs[0]).dims), 1));
    inits.push_back(b.full(flag, 1));
    padding.push_back(b.full(flag, 0));
    combiner = skipping_combiner(b, combiner, b.region().types(inits));
  }
  Values windows;
  for (size_t i = 0; i < inputs.size(); ++i) {
    windows.push_back(b.window(b.pad(inputs[i], padding[i], low, high, interior),
                               attributes[attr::window_dimensions], attributes[attr::window_strides],
                               attributes[attr::window_dilations]));
  }
  Op reduction{Opcode::Reduce,
               join(windows, inits),
               {},
               {{attr::dimensions, sequence(types[0].rank(), 2 * types[0].rank())}}};
  // Such a combiner may pick among equal elements by their order, as the derivative of max pooling does.
  if (!binary_combiner(op.regions[0])) reduction.attributes.set(attr::in_order, true);
  Types results = combiner.types(combiner.results());
  for (Type& result : results) result.dims = types[0].dims;
  reduction.regions.push_back(std::move(combiner));
  return subrange(b.append(std::move(reduction), std::move(results)), 0, count);
}

Value decompose_select_and_scatter(Builder& b, const Op& op, const Type& type) {
  const Value operand = op.operands[0];
  const Value source = op.operands[1];
  const Value init = op.operands[2];
  const Dims& window = op.attributes[attr::window_dimensions];
  const Dims& strides = op.attributes[attr::window_strides];
  const Dims& low = op.attributes[attr::low];
  const Dims& high = op.attributes[attr::high];
  const Type value_type = b.type(operand).with_dims({});
  const Type position_type{type.size() <= INT32_MAX ? ElementType::I32 : ElementType::I64, {}};

  const Value positions = b.reshape(b.iota(position_type.with_dims({type.size()}), 0), type.dims);
  const Values padding{b.full(value_type, 0), b.full_integer(position_type, -1)};
  const Values windows{b.window(b.pad(operand, padding[0], low, high), window, strides, {}),
                       b.window(b.pad(positions, padding[1], low, high), window, strides, {})};
  const Value chosen = b.reduce(windows, padding, sequence(type.rank(), 2 * type.rank()),
                                selection_combiner(b, op.regions[0], value_type, position_type))[1];

  const Region& scatter = op.regions[1];
  if (window == strides && all_equal(low, 0) && is_scalar_region(scatter)) {
    // Each element lies in one window at most, and can look up whether that one chose it.
    const Value hit = b.compare("EQ", positions, extend(b, repeat(b, chosen, window), padding[1], type.dims));
    const Value inits = b.broadcast(init, type.dims);
    const Value updates = extend(b, repeat(b, source, window), init, type.dims);
    return b.select(hit, b.map_region(scatter, {inits, updates})[0], inits);
  }
  Op add_up{Opcode::Scatter,
            {b.broadcast(init, {type.size()}), chosen, source},
            {},
            {{attr::update_window_dims, Dims{}},
             {attr::inserted_window_dims, Dims{0}},
             {attr::input_batching_dims, Dims{}},
             {attr::scatter_indices_batching_dims, Dims{}},
             {attr::scatter_dims_to_operand_dims, Dims{0}},
             {attr::index_vector_dim, type.rank()}},
            {scatter},
            op.location};
  return b.reshape(b.append(std::move(add_up), {type.with_dims({type.size()})})[0], type.dims);
}

}  // namespace ferrule::passes
