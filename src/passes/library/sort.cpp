// Sorts become three steps: generated code makes unsigned keys, a call finds their order, and gathers move
// the operands that are used.
#include <algorithm>
#include <limits>

#include "base/calls/simple.h"
#include "passes/library/comparator.h"
#include "passes/library/lowerings.h"
#include "passes/query.h"

namespace ferrule::passes::library {
namespace {

using namespace ir;

/// Integers of 32 or 64 bits that ascend as `value` does, or the other way.
Value unsigned_key(Builder& builder, Value value, bool descending, bool total_order) {
  ElementType element = builder.type(value).element;
  const auto scalar = [&](int64_t bits) {
    return builder.full_integer({builder.type(value).element, {}}, bits);
  };
  if (is_float(element)) {
    if (bit_width(element) < 16) value = builder.convert(value, element = ElementType::F32);
    if (!total_order) {
      const Value zero = scalar(0);
      value = builder.select(builder.compare("EQ", value, zero), zero, value);
    }
    const int bits = bit_width(element);
    value = builder.bitcast(value, element = *find_element_type(Kind::Signed, bits));
    // A negative float grows as its magnitude shrinks.
    const Value sign = builder.apply(Opcode::ShiftRightArithmetic, {value, scalar(bits - 1)});
    value = builder.apply(Opcode::Xor, {value, builder.apply(Opcode::ShiftRightLogical, {sign, scalar(1)})});
  }
  const int bits = std::max(bit_width(element), 32);
  const ElementType key = *find_element_type(Kind::Unsigned, bits);
  if (is_signed(element)) {
    value = builder.bitcast(builder.convert(value, *find_element_type(Kind::Signed, bits)), key);
    value = builder.apply(Opcode::Xor, {value, scalar(static_cast<int64_t>(uint64_t{1} << (bits - 1)))});
  }
  value = builder.convert(value, key);
  return descending ? builder.apply(Opcode::Not, {value}) : value;
}

/// result[row, i] = values[row, positions[row, i]]
Value take(Builder& builder, Value values, Value positions) {
  const Type type = builder.type(positions).with_element(builder.type(values).element);
  return builder.add(Opcode::Gather, {values, positions}, type,
                     {{attr::offset_dims, Dims{}},
                      {attr::collapsed_slice_dims, Dims{1}},
                      {attr::slice_sizes, Dims{1, 1}},
                      {attr::operand_batching_dims, Dims{0}},
                      {attr::start_indices_batching_dims, Dims{0}},
                      {attr::start_index_map, Dims{1}},
                      {attr::index_vector_dim, int64_t{2}}});
}

/// Arguments for a comparator: first[0], second[0], first[1], ...
Values interleaved(const Values& first, const Values& second) {
  Values arguments;
  for (size_t i = 0; i < first.size(); ++i) arguments.insert(arguments.end(), {first[i], second[i]});
  return arguments;
}

/// Given what each place holds, what its partner holds, and whether the place is the one in front: whether
/// the two trade. It also gets the network's invariants.
using Trades = std::function<Value(Builder&, const Values& own, const Values& others, Value in_front,
                                   const Values& invariants)>;

/// A bitonic sorting network over the rows of `carried`, in the form whose exchanges all ascend, so that
/// partners past the end can be ignored.
Values run_network(Builder& outer, const Values& carried, const Values& invariants, const Trades& trades) {
  const Type type = outer.type(carried[0]).with_element(ElementType::I32);
  const int64_t length = type.dims[1];
  std::vector<int32_t> masks;
  for (int64_t half = 1; half < length; half *= 2) {
    masks.push_back(2 * half - 1);
    for (int64_t distance = half / 2; distance > 0; distance /= 2) masks.push_back(distance);
  }
  const int64_t steps = masks.size();
  if (steps == 0) return carried;
  return outer.counted_loop(steps, carried, invariants, [&](Builder& builder, const Values& parameters) {
    const Value table = builder.constant(Tensor({ElementType::I32, {steps}}, masks.data()));
    const Value mask = builder.reshape(builder.dynamic_slice(table, {parameters[0]}, {1}), {});
    const Value place = builder.iota(type, 1);
    Value partner = builder.apply(Opcode::Xor, {place, mask});
    partner =
        builder.select(builder.compare("LT", partner, builder.full_integer(type, length)), partner, place);
    Values own = subrange(parameters, 1, carried.size());
    Values others;
    for (const Value array : own) others.push_back(take(builder, array, partner));
    const Value swaps = trades(builder, own, others, builder.compare("LT", place, partner),
                               subrange(parameters, 1 + carried.size(), invariants.size()));
    for (size_t i = 0; i < own.size(); ++i) own[i] = builder.select(swaps, others[i], own[i]);
    return own;
  });
}

Value places(Builder& builder, Value rows) {
  return builder.iota(builder.type(rows).with_element(ElementType::I32), 1);
}

/// For any comparator. Ties go by position, which makes it stable.
Value order_by_comparator(Builder& outer, const Values& rows, const Region& comparator) {
  const auto trades = [&](Builder& builder, const Values& own, const Values& others, Value in_front,
                          const Values& arrays) {
    const Value front = builder.select(in_front, own[0], others[0]);
    const Value back = builder.select(in_front, others[0], own[0]);
    Values fronts;
    Values backs;
    for (const Value array : arrays) {
      fronts.push_back(take(builder, array, front));
      backs.push_back(take(builder, array, back));
    }
    const Value ascends = builder.map_region(comparator, interleaved(fronts, backs))[0];
    const Value descends = builder.map_region(comparator, interleaved(backs, fronts))[0];
    const Value decided = builder.apply(Opcode::Xor, {ascends, descends});
    return builder.select(decided, descends, builder.compare("LT", back, front));
  };
  return run_network(outer, {places(outer, rows[0])}, rows, trades)[0];
}

/// The keys travel with the positions, so that a GPU's neighbouring threads read neighbouring elements.
Value order_by_keys(Builder& outer, const Values& keys) {
  const auto trades = [&](Builder& builder, const Values& own, const Values& others, Value in_front,
                          const Values&) {
    Value other_is_less = builder.compare("LT", others.back(), own.back());
    for (size_t i = keys.size(); i-- > 0;) {
      other_is_less = builder.select(builder.compare("EQ", others[i], own[i]), other_is_less,
                                     builder.compare("LT", others[i], own[i]));
    }
    return builder.compare("EQ", other_is_less, in_front);
  };
  return run_network(outer, join(keys, {places(outer, keys[0])}), {}, trades).back();
}

/// Moves arrays to the shape [rows, length], with the sorted axis last, and back.
class Rows {
 public:
  Rows(Builder& builder, const Op& op, const Dims& dims, int64_t axis)
      : builder_(builder), dims_(dims), axis_(axis), others_(other_axes(dims.size(), {axis})) {
    if (dims[axis] > std::numeric_limits<int32_t>::max()) {
      fail(Code::Unimplemented, describe(op), ": cannot sort ", dims[axis],
           " elements; the limit is 2^31 - 1");
    }
  }

  Value flatten(Value value) const {
    return builder_.reshape(builder_.transpose(value, join(others_, {axis_})), {count(), dims_[axis_]});
  }

  Value restore(Value rows) const {
    const int64_t last = others_.size();
    const Value shaped = builder_.reshape(rows, join(pick(dims_, others_), {builder_.type(rows).dims[1]}));
    return builder_.transpose(shaped, join(join(sequence(0, axis_), {last}), sequence(axis_, last)));
  }

  /// The positions of each row's first `k` elements, in order.
  Value order(const Values& keys, int64_t k, const Target& target) const {
    if (target.is_gpu) return builder_.slice_axis(order_by_keys(builder_, keys), 1, 0, k);
    return builder_.custom_call(kArgsortTarget, keys, {{ElementType::I32, {count(), k}}})[0];
  }

  /// Whether an array holds each element's position along the axis.
  bool counts(Value value) const {
    const Region& region = builder_.region();
    int64_t axis = axis_;
    if (const Op* broadcast = region.producer(value, Opcode::Broadcast)) {
      const Dims& dimensions = broadcast->attributes[attr::dimensions];
      value = broadcast->operands[0];
      axis = std::ranges::find(dimensions, axis_) - dimensions.begin();
    }
    const Op* iota = region.producer(value, Opcode::Iota);
    return iota && iota->attributes[attr::dimension] == axis && region.type(value).dims[axis] == dims_[axis_];
  }

 private:
  int64_t count() const { return product(pick(dims_, others_)); }

  Builder& builder_;
  Dims dims_;
  int64_t axis_;
  Dims others_;
};

/// The first `k` along `axis` of the operands in sorted order.
Values sort_prefix(Builder& builder, const Op& op, const Values& operands, int64_t axis, int64_t k,
                   const Target& target) {
  const Type type = builder.type(operands[0]);
  Values results;
  if (type.size() == 0 || k == 0 || type.dims[axis] == 1) {
    for (const Value operand : operands) results.push_back(builder.slice_axis(operand, axis, 0, k));
    return results;
  }
  const Rows rows(builder, op, type.dims, axis);
  Values flat;
  for (const Value operand : operands) flat.push_back(rows.flatten(operand));

  const std::vector<SortKey> found = find_sort_keys(op.regions[0]);
  Value order = 0;
  if (found.empty()) {
    order = builder.slice_axis(order_by_comparator(builder, flat, op.regions[0]), 1, 0, k);
  } else {
    Region key_region = op.regions[0];
    Values keys;
    for (const SortKey& key : found) keys.push_back(key.value);
    key_region.set_results(keys);
    keys = builder.map_region(key_region, interleaved(flat, flat));
    for (size_t i = 0; i < keys.size(); ++i)
      keys[i] = unsigned_key(builder, keys[i], found[i].descending, found[i].total_order);
    if (!target.is_gpu && keys.size() == 1 && flat.size() == 1 && k == type.dims[axis] &&
        bit_width(type.element) == bit_width(builder.type(keys[0]).element)) {
      return {rows.restore(builder.custom_call(kSortTarget, {keys[0], flat[0]}, {builder.type(flat[0])})[0])};
    }
    order = rows.order(keys, k, target);
  }
  for (size_t i = 0; i < operands.size(); ++i) {
    const ElementType element = builder.type(operands[i]).element;
    const bool is_position = is_integer(element) && rows.counts(operands[i]);
    results.push_back(
        rows.restore(is_position ? builder.convert(order, element) : take(builder, flat[i], order)));
  }
  return results;
}

}  // namespace

Values lower_sort(Builder& builder, const Op& op, const Target& target) {
  const int64_t axis = op.attributes[attr::dimension];
  return sort_prefix(builder, op, op.operands, axis, builder.type(op.operands[0]).dims[axis], target);
}

Values lower_top_k(Builder& builder, const Op& op, const Types& types, const Target& target) {
  if (types[0].size() == 0) return {builder.constant(Tensor(types[0])), builder.constant(Tensor(types[1]))};
  const Rows rows(builder, op, builder.type(op.operands[0]).dims, types[0].rank() - 1);
  const Value flat = rows.flatten(op.operands[0]);
  const Value order = rows.order({unsigned_key(builder, flat, true, true)}, types[0].dims.back(), target);
  return {rows.restore(take(builder, flat, order)), rows.restore(order)};
}

/// The operands are the arrays and then an initial value for each, which an exact result does not need.
Values lower_approximate_top_k(Builder& builder, const Op& op, const Types& types, const Target& target) {
  const Types operands = builder.region().types(op.operands);
  int64_t axis = -1;
  if (op.attributes.has(attr::config)) {
    const Attributes::Value* setting = op.attributes[attr::config].find(AttributeName("reduction_dim"));
    if (const auto* number = std::get_if<int64_t>(setting)) axis = *number;
    const auto* tensor = std::get_if<Tensor>(setting);
    if (tensor && tensor->type().rank() == 0 && is_integer(tensor->type().element)) axis = tensor->integer(0);
  }
  bool valid = !types.empty() && operands.size() == 2 * types.size() && op.regions.size() == 1 && axis >= 0 &&
               axis < types[0].rank() && axis < operands[0].rank() &&
               types[0].dims[axis] <= operands[0].dims[axis];
  Types parameters;
  for (size_t i = 0; valid && i < types.size(); ++i) {
    Type expected = operands[i];
    valid = expected.dims == operands[0].dims;
    if (valid) expected.dims[axis] = types[0].dims[axis];
    valid = valid && types[i] == expected;
    parameters.insert(parameters.end(), 2, expected.with_dims({}));
  }
  const Region* comparator = valid ? &op.regions[0] : nullptr;
  if (!valid || comparator->types(comparator->parameters()) != parameters ||
      comparator->types(comparator->results()) != Types{{ElementType::Bool, {}}}) {
    fail(Code::InvalidArgument, describe(op),
         ": expected arrays, their initial values, a comparator, a reduction_dim and results that are "
         "shorter along it, found ",
         operands, " -> ", types);
  }
  return sort_prefix(builder, op, {op.operands.begin(), op.operands.begin() + types.size()}, axis,
                     types[0].dims[axis], target);
}

}  // namespace ferrule::passes::library
