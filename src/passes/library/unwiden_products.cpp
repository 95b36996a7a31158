#include "base/calls/box.h"
#include "passes/library/lowerings.h"
#include "passes/library/narrow_operand.h"
#include "passes/query.h"

namespace ferrule::passes {
namespace {

using namespace ir;
using namespace library;

/// For each value, the op that is its only use, or null.
std::vector<const Op*> find_only_users(const Region& region) {
  const std::vector<int> uses = count_uses(region);
  std::vector<const Op*> users(region.value_count());
  for (const Op& op : region.ops()) {
    for (const Value operand : op.operands) {
      if (uses[operand] == 1) users[operand] = &op;
    }
  }
  return users;
}

/// The type that the result is converted to, if it is only moved before that, or `additions` times added to.
ElementType final_type(const Region& region, const std::vector<const Op*>& users, Value value,
                       int additions) {
  for (; users[value]; value = users[value]->result()) {
    const Op& user = *users[value];
    if (user.opcode == Opcode::Convert) return region.type(user.result()).element;
    const bool moves = class_of(user.opcode) == OpClass::Movement ||
                       (user.opcode == Opcode::CustomCall && user.attributes[attr::target] == kBoxTarget);
    if (!moves && (user.opcode != Opcode::Add || additions-- == 0)) break;
  }
  return ElementType::F32;
}

}  // namespace

Region unwiden_products(Region region, const Options& options, const Target& target) {
  const std::vector<const Op*> users = find_only_users(region);
  // By position, for the products in f32.
  std::vector<std::optional<ElementType>> final_types;
  for (const Op& op : region.ops()) {
    const bool convolves = op.opcode == Opcode::Convolution;
    const bool is_candidate =
        (convolves || op.opcode == Opcode::Dot) && region.type(op.result()).element == ElementType::F32;
    // On a GPU, PyTorch rounds a convolution before it adds the bias.
    const int additions = convolves && options.numerics.rounds_each_op;
    final_types.push_back(is_candidate ? std::optional(final_type(region, users, op.result(), additions))
                                       : std::nullopt);
  }
  Region result;
  Builder builder(result);
  const Values parameters = add_parameters(result, region.types(region.parameters()));
  auto next = final_types.begin();
  result.set_results(replay(std::move(region), builder, parameters, [&](Op op, Types types) -> Values {
    if (class_of(op.opcode) == OpClass::Control) {
      for (Region& inner : op.regions) inner = unwiden_products(std::move(inner), options, target);
    }
    const std::optional<ElementType> wanted = *next++;
    if (!wanted) return builder.append(std::move(op), std::move(types));
    Values operands = op.operands;
    for (Value& operand : operands) operand = before_widening(builder, operand).value_or(operand);
    const ElementType element = builder.type(operands[0]).element;
    // cuDNN writes the type that it reads.
    if (builder.type(operands[1]).element != element || !suits_tensor_cores(element, target) ||
        (op.opcode == Opcode::Convolution && wanted != element))
      return builder.append(std::move(op), std::move(types));
    op.operands = std::move(operands);
    if (wanted == element) types[0].element = element;
    return {builder.convert(builder.append(std::move(op), std::move(types))[0], ElementType::F32)};
  }));
  return result;
}

}  // namespace ferrule::passes
