#include "torch/state.h"

#include <ATen/core/class_type.h>

#include <algorithm>
#include <bit>

#include "base/error.h"

namespace ferrule::bridge {

bool is_same(const IValue& a, const IValue& b) {
  if (a.isDouble() && b.isDouble())
    return std::bit_cast<int64_t>(a.toDouble()) == std::bit_cast<int64_t>(b.toDouble());
  if (a.isString() && b.isString()) return a.toStringRef() == b.toStringRef();
  if (a.isDevice() && b.isDevice()) return a.toDevice() == b.toDevice();
  if (a.isInt() && b.isInt()) return a.toInt() == b.toInt();
  return a.isSameIdentity(b);
}

bool still_hold(const Assumptions& assumptions) {
  return std::ranges::all_of(assumptions,
                             [](const auto& entry) { return is_same(entry.first.value(), entry.second); });
}

ModuleState::ModuleState(const c10::intrusive_ptr<c10::ivalue::Object>& module) { survey(module, {}, ""); }

void ModuleState::survey(const IValue& value, const AttributeSlot& holder, const std::string& path) {
  if (value.isTensor()) paths_.emplace(value.toTensor().unsafeGetTensorImpl(), path);
  if (value.isList() || value.isGenericDict()) holders_.emplace(value.internalToPointer(), holder);
  const Stack items = items_of(value);
  for (size_t i = 0; i < items.size(); ++i) {
    if (items[i].isPtrType() && !items[i].isString()) survey(items[i], holder, cat(path, '.', i));
  }
  if (!value.isObject() || !paths_.emplace(value.internalToPointer(), path).second) return;
  const auto object = value.toObject();
  if (object->type()->is_module()) modules_.emplace_back(path, name_of(*object->type()));
  for (AttributeSlot slot{object}; slot.index < object->slots().size(); ++slot.index)
    survey(slot.value(), slot, path_of(slot));
}

std::string ModuleState::path_of(const c10::ivalue::Object& object) const {
  // Freezing makes constants of objects, which are then nobody's attribute.
  const auto entry = paths_.find(&object);
  return entry != paths_.end() ? entry->second : name_of(*object.type());
}

std::string ModuleState::path_of(const AttributeSlot& slot) const {
  const std::string owner = path_of(*slot.object);
  return cat(owner, owner.empty() ? "" : ".", slot.object->type()->getAttributeName(slot.index));
}

std::optional<std::string> ModuleState::path_of(const at::Tensor& tensor) const {
  const auto entry = paths_.find(tensor.unsafeGetTensorImpl());
  return entry != paths_.end() ? std::optional(entry->second) : std::nullopt;
}

const IValue* ModuleState::assume(const AttributeSlot& slot) {
  return state_.contains(slot) ? nullptr : &assumptions_.try_emplace(slot, slot.value()).first->second;
}

void ModuleState::mark_as_state(const AttributeSlot& slot) {
  if (state_.insert(slot).second) escape(slot.value());
}

void ModuleState::escape(const IValue& value) {
  if (value.isList() || value.isGenericDict()) {
    const auto [begin, end] = holders_.equal_range(value.internalToPointer());
    for (auto holder = begin; holder != end; ++holder) mark_as_state(holder->second);
  }
  for (const IValue& item : items_of(value)) escape(item);
  if (!value.isObject() || !escaped_objects_.insert(value.internalToPointer()).second) return;
  for (AttributeSlot slot{value.toObject()}; slot.index < slot.object->slots().size(); ++slot.index) {
    // Submodules are not replaced, so calls to them can still be inlined.
    if (slot.value().isModule())
      escape(slot.value());
    else
      mark_as_state(slot);
  }
}

std::optional<Assumptions> ModuleState::take_assumptions() {
  Assumptions taken = std::exchange(assumptions_, {});
  if (std::ranges::any_of(taken, [&](const auto& entry) { return state_.contains(entry.first); }))
    return std::nullopt;
  return taken;
}

}  // namespace ferrule::bridge
