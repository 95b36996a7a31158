#include "torch/emitter.h"

#include <ATen/core/Tensor.h>
#include <ATen/core/class_type.h>

#include <algorithm>

#include "base/error.h"

namespace ferrule::bridge {
namespace {

using aten::Opcode;

/// A larger list or dict, such as a vocabulary, is read from the module rather than built at each use.
constexpr size_t kLargestRebuilt = 256;

size_t size_of(const IValue& value) {
  return value.isList() ? value.toListRef().size() : value.isGenericDict() ? value.toGenericDict().size() : 0;
}

/// Whether `make_known` builds it from constants and weights alone.
bool can_rebuild(const IValue& value) {
  if (value.isList() || value.isTuple() || value.isGenericDict())
    return std::ranges::all_of(items_of(value), can_rebuild);
  return value.isTensor() || to_literal(value, host_type(*value.type()));
}

}  // namespace

aten::Value Emitter::use(RegionWriter& scope, const ScriptValue& item) {
  if (item.kind == ScriptValue::Kind::Known) state_.escape(item.known);
  if (item.kind != ScriptValue::Kind::Tuple) return read(scope, item);
  aten::Values operands;
  for (const ScriptValue& member : item.items) operands.push_back(use(scope, member));
  return make_container(scope, item.type, std::move(operands));
}

aten::Value Emitter::borrow(RegionWriter& scope, const ScriptValue& item) {
  if (item.kind != ScriptValue::Kind::Known || item.known.isObject()) return use(scope, item);
  for (const IValue& member : items_of(item.known)) state_.escape(member);
  return read(scope, item);
}

aten::Value Emitter::read(RegionWriter& scope, const ScriptValue& item) {
  switch (item.kind) {
    case ScriptValue::Kind::Undefined: return scope.append({Opcode::Undef}, {host_type(*item.type)})[0];
    case ScriptValue::Kind::Computed: return scope.reach(*item.scope, item.computed);
    case ScriptValue::Kind::Known:
      if (size_of(item.known) > kLargestRebuilt) state_.escape(item.known);
      return make_known(scope, item.known);
    case ScriptValue::Kind::Size: {
      const aten::Op op{Opcode::Call,
                        {read(scope, item.items[0])},
                        {},
                        {"prim::NumToTensor.Scalar", {"a"}, aten::Aliasing{}}};
      return scope.append(op, {{aten::Type::Kind::Tensor}})[0];
    }
    case ScriptValue::Kind::Tuple: break;
  }
  aten::Values operands;
  for (const ScriptValue& member : item.items) operands.push_back(read(scope, member));
  return make_container(scope, item.type, std::move(operands));
}

aten::Value Emitter::make_known(RegionWriter& scope, const IValue& value) {
  if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    if (!tensor.defined()) return make_known(scope, IValue());
    // Tracing records a Python number so, and it must go on promoting as a number.
    if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) return make_known(scope, tensor.item());
    return scope.append({.opcode = Opcode::Weight, .attributes = {.index = weight_index(tensor)}},
                        {host_type(tensor)})[0];
  }
  const c10::TypePtr type = value.type();
  const aten::Type host = host_type(*type);
  if (!value.isTuple() && !value.isGenericDict()) {
    if (std::optional<aten::Literal> literal = to_literal(value, host))
      return scope.append({.opcode = Opcode::Constant, .attributes = {.literal = std::move(*literal)}},
                          {host})[0];
  }
  if (value.isList() || value.isTuple() || value.isGenericDict()) {
    aten::Values operands;
    for (const IValue& member : items_of(value)) operands.push_back(make_known(scope, member));
    return make_container(scope, type, std::move(operands));
  }
  aten::Op op{.opcode = Opcode::Call, .attributes = {.name = "prim::Constant"}};
  bind(op, [value](Stack& stack) { stack.push_back(value); });
  forbid_storing(cat("it uses an object of type ", type->repr_str()));
  return scope.append(std::move(op), {host})[0];
}

aten::Value Emitter::make_container(RegionWriter& scope, const c10::TypePtr& type, aten::Values operands) {
  const aten::Type host = host_type(*type);
  const Opcode opcode = host.kind == aten::Type::Kind::List   ? Opcode::MakeList
                        : host.kind == aten::Type::Kind::Dict ? Opcode::MakeDict
                                                              : Opcode::MakeTuple;
  aten::Op op{opcode, std::move(operands)};
  // The host graph's types have no names for classes or for the fields of a tuple.
  bind(op, container_maker(type));
  return scope.append(std::move(op), {host})[0];
}

int64_t Emitter::weight_index(const at::Tensor& tensor) {
  const auto [entry, is_new] = weights_.try_emplace(tensor.unsafeGetTensorImpl(), imported_.weights.size());
  if (!is_new) return entry->second;
  const int64_t index = entry->second;
  const std::string name = state_.path_of(tensor).value_or(cat("constant", index));
  const int64_t storage =
      can_cross(tensor) ? storages_.try_emplace(tensor.storage().unsafeGetStorageImpl(), index).first->second
                        : -1;
  if (!can_cross(tensor))
    forbid_storing(cat("its tensor ", name, " is no plain array, but a ", tensor.toString()));
  imported_.program.weights.push_back({name, host_type(tensor), storage});
  imported_.weights.push_back(tensor);
  return index;
}

aten::Value Emitter::get_state(RegionWriter& scope, const AttributeSlot& slot, aten::Op call) {
  const aten::Type type = host_type(*slot.object->type()->getAttribute(slot.index));
  const std::string path = state_.path_of(slot);
  aten::Literal::List details = {{path}};
  if (std::optional<aten::Literal> literal = to_literal(slot.value(), type))
    details.push_back(std::move(*literal));
  else if (can_rebuild(slot.value()))
    call.operands = {make_known(scope, slot.value())};
  else
    forbid_storing(cat("its attribute ", path, " holds an object of type ", slot.value().type()->repr_str()));
  call.attributes.name = kAttribute;
  call.attributes.literal = {std::move(details)};
  bind(call, [slot](Stack& stack) { stack = {slot.value()}; });
  return scope.append(std::move(call), {type})[0];
}

void Emitter::set_state(RegionWriter& scope, const AttributeSlot& slot, const ScriptValue& item,
                        aten::Op call) {
  call.operands = {use(scope, item)};
  call.attributes.name = kSetAttribute;
  call.attributes.literal = {aten::Literal::List{{state_.path_of(slot)}}};
  bind(call, [slot](Stack& stack) { slot.object->setSlot(slot.index, std::move(stack[0])); });
  scope.append(std::move(call), {});
}

void Emitter::bind(aten::Op& op, Operation operation) {
  op.attributes.index = std::ssize(imported_.bound);
  imported_.bound.push_back(std::move(operation));
}

void Emitter::forbid_storing(std::string cause) {
  if (imported_.obstacle_to_storing.empty()) imported_.obstacle_to_storing = std::move(cause);
}

}  // namespace ferrule::bridge
