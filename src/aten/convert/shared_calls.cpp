#include "aten/convert/shared_calls.h"

#include <algorithm>

#include "aten/convert/table.h"

namespace ferrule::aten::converters {
namespace {

/// Replaces the items that need their arrays, depth first.
template <typename Change>
Item map_arrays(const Item& item, const Change& change) {
  if (item.kind() != Item::Kind::List)
    return item.needs_array() ? item.with_array(change(item.own_array()))
           : item.has_array() ? item.peek()
                              : item;
  Items items;
  items.reserve(item.list().size());
  for (const Item& member : item.list()) items.push_back(map_arrays(member, change));
  return items;
}

}  // namespace

Item SharedCalls::convert(ArrayScope& scope, const aten::Attributes& attributes, const Items& operands) {
  key_ = attributes.name;
  for (const std::string& name : attributes.argument_names) (key_ += ' ') += name;
  key_ += '\0';
  arrays_.clear();
  for (const Item& operand : operands) operand.add_to_key(key_, arrays_);

  Written alone;
  const auto found = known_.find(key_);
  const Written* written =
      found == known_.end() ? &(alone = write(scope.ledger(), attributes, operands)) : &found->second;
  // A check knows the place of its call.
  const bool has_checks = static_cast<bool>(written->scope->status());
  if (written == &alone && !has_checks) written = &known_.emplace(key_, std::move(alone)).first->second;

  ir::Op call{Opcode::Call};
  call.attributes.set(attr::callee, written->callee);
  call.operands.reserve(arrays_.size());
  for (const Array array : arrays_) call.operands.push_back(array.value());
  const Values results = scope.builder().append(std::move(call), written->types);
  if (has_checks) scope.merge_status(scope.wrap(results.back()));
  auto next = results.begin();
  return map_arrays(written->result,
                    [&](Array own) { return scope.wrap(*next++, own.strides(), own.is_whole()); });
}

SharedCalls::Written SharedCalls::write(Ledger& ledger, const aten::Attributes& attributes,
                                        const Items& operands) const {
  auto scope = std::make_unique<ArrayScope>(ledger);
  scope->builder().set_location(nullptr);
  Arrays parameters;
  for (const Array array : arrays_) parameters.push_back(scope->parameter_like(array));
  const Item inside = map_arrays(operands, [&](Array outer) {
    const Array parameter =
        parameters[std::ranges::find(arrays_, outer.value(), &Array::value) - arrays_.begin()];
    return parameter.with_strides(outer.strides(), outer.is_whole());
  });
  Arrays outputs;
  Item result = map_arrays(convert_call(*scope, attributes, inside.list()),
                           [&](Array own) { return outputs.emplace_back(own); });
  if (scope->status()) outputs.push_back(scope->status());
  std::vector<Type> types;
  for (const Array output : outputs) types.push_back(output.type());
  const std::string callee = cat('f', ledger.functions.size());
  ledger.functions.emplace_back("", ir::Function{callee, scope->finish(outputs)});
  return {std::move(scope), result, callee, std::move(types)};
}

}  // namespace ferrule::aten::converters
