// Tells the attributes of a module that its methods change, its state, from those that they only read.
//
// The importer assumes that an attribute is fixed until it meets a reason to doubt that, and starts again if
// it had relied on the assumption. State only grows, so that ends.
#pragma once

#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "torch/values.h"

namespace ferrule::bridge {

/// An attribute of one object.
struct AttributeSlot {
  c10::intrusive_ptr<c10::ivalue::Object> object;
  size_t index = 0;

  const IValue& value() const { return object->getSlot(index); }
  /// The order is arbitrary, and serves only for look-up.
  bool operator<(const AttributeSlot& other) const {
    return std::pair(object.get(), index) < std::pair(other.object.get(), other.index);
  }
};

/// The values that a program takes attributes to have.
using Assumptions = std::map<AttributeSlot, IValue>;
bool still_hold(const Assumptions& assumptions);

/// Compares numbers, strings and devices by value, and all else by identity.
bool is_same(const IValue& a, const IValue& b);

class ModuleState {
 public:
  explicit ModuleState(const c10::intrusive_ptr<c10::ivalue::Object>& module);

  /// Each module as its path and class, the root first.
  const std::vector<std::pair<std::string, std::string>>& modules() const { return modules_; }
  /// Such as "encoder.layers.0"; empty for the root.
  std::string path_of(const c10::ivalue::Object& object) const;
  std::string path_of(const AttributeSlot& slot) const;
  std::optional<std::string> path_of(const at::Tensor& tensor) const;

  /// The attribute's value, which is now assumed, or null if it is state.
  const IValue* assume(const AttributeSlot& slot);
  void mark_as_state(const AttributeSlot& slot);
  /// Records that the program gives a value to code that may change it, or anything inside it.
  void escape(const IValue& value);
  /// Nothing where an assumption has proved wrong. Either way it forgets them.
  std::optional<Assumptions> take_assumptions();

 private:
  void survey(const IValue& value, const AttributeSlot& holder, const std::string& path);

  std::vector<std::pair<std::string, std::string>> modules_;
  std::unordered_map<const void*, std::string> paths_;
  /// For each list and dict, the attributes that hold it at any depth.
  std::unordered_multimap<const void*, AttributeSlot> holders_;
  std::set<AttributeSlot> state_;
  std::unordered_set<const void*> escaped_objects_;
  Assumptions assumptions_;
};

}  // namespace ferrule::bridge
