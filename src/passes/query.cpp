#include "passes/query.h"

#include <algorithm>

#include "base/float_format.h"

namespace ferrule::passes {

using namespace ir;

bool any_op(const Region& region, const std::function<bool(const Op&)>& predicate) {
  return std::ranges::any_of(region.ops(), [&](const Op& op) {
    return predicate(op) ||
           std::ranges::any_of(op.regions, [&](const Region& inner) { return any_op(inner, predicate); });
  });
}

bool has_empty_arrays(const Region& region) {
  for (Value value = 0; value < region.value_count(); ++value) {
    if (contains(region.type(value).dims, 0)) return true;
  }
  return std::ranges::any_of(region.ops(),
                             [](const Op& op) { return std::ranges::any_of(op.regions, has_empty_arrays); });
}

std::vector<int> count_uses(const Region& region) {
  std::vector<int> uses(region.value_count());
  for (const Op& op : region.ops()) {
    for (Value operand : op.operands) ++uses[operand];
  }
  for (Value result : region.results()) ++uses[result];
  return uses;
}

bool is_elementary(Opcode opcode) {
  using enum Opcode;
  constexpr Opcode kElementary[] = {Abs,
                                    Add,
                                    And,
                                    Bitcast,
                                    Clamp,
                                    Compare,
                                    Convert,
                                    Fma,
                                    Maximum,
                                    Minimum,
                                    Multiply,
                                    Negate,
                                    Not,
                                    Or,
                                    Select,
                                    ShiftLeft,
                                    ShiftRightArithmetic,
                                    ShiftRightLogical,
                                    Subtract,
                                    Xor};
  return std::ranges::count(kElementary, opcode) > 0;
}

const Tensor* splat_of(const Region& region, Value value) {
  const Op* op = region.producer(value);
  if (op && op->opcode == Opcode::Broadcast) op = region.producer(op->operands[0]);
  if (!op || op->opcode != Opcode::Constant) return nullptr;
  const Tensor& tensor = op->attributes[attr::value];
  return tensor.type().size() == 1 ? &tensor : nullptr;
}

std::optional<double> number_of(const Region& region, Value value) {
  const Tensor* splat = splat_of(region, value);
  if (!splat) return std::nullopt;
  const ElementType element = splat->type().element;
  if (is_complex(element)) {
    const Tensor parts = splat->viewed_as({part_type(element), {2}});
    if (parts.bits(1) != 0) return std::nullopt;
    return decode(part_type(element), parts.bits(0));
  }
  if (is_float(element)) return decode(element, splat->bits(0));
  return is_signed(element) ? static_cast<double>(splat->integer(0)) : static_cast<double>(splat->bits(0));
}

bool is_scalar_region(const Region& region) {
  return std::ranges::all_of(region.ops(), [&](const Op& op) {
    return (op.opcode == Opcode::Constant || is_elementwise(op.opcode)) &&
           region.type(op.result()).rank() == 0;
  });
}

bool has_general_combiner(const Op& op) {
  return (op.opcode == Opcode::Reduce || op.opcode == Opcode::Scatter) && !is_scalar_region(op.regions[0]);
}

Dims physical_order(const Op& call, Key<Attributes> layouts, size_t position, int64_t rank) {
  const std::string name = cat(position);
  if (!call.attributes.has(layouts) || !call.attributes[layouts].has(Key<Dims>(name)))
    return sequence(0, rank);
  const Dims& minor_to_major = call.attributes[layouts][Key<Dims>(name)];
  return {minor_to_major.rbegin(), minor_to_major.rend()};
}

bool depends_on_order(const Region& region, const Op& op) {
  const OpClass op_class = class_of(op.opcode);
  if (op_class == OpClass::Combining) return combiner_rounds(op);
  if (op_class == OpClass::Compound || op_class == OpClass::External) {
    return std::ranges::any_of(
        op.results, [&](Value result) { return is_float(part_type(region.type(result).element)); });
  }
  return std::ranges::any_of(op.regions, [](const Region& inner) {
    return std::ranges::any_of(inner.ops(),
                               [&](const Op& nested) { return depends_on_order(inner, nested); });
  });
}

Values subrange(const Values& values, size_t begin, size_t count) {
  return {values.begin() + begin, values.begin() + begin + count};
}

Values join(Values front, const Values& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

int64_t index_of(const Dims& list, int64_t value) { return std::ranges::find(list, value) - list.begin(); }

Dims inverse(const Dims& permutation) {
  Dims result(permutation.size());
  for (size_t i = 0; i < permutation.size(); ++i) result[permutation[i]] = i;
  return result;
}

}  // namespace ferrule::passes
