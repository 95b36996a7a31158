// Fits values to types, for containers as they are made and for arguments as they are passed.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "ferrule/value.h"

namespace ferrule::values {

/// A place in a nested value. It lives on the stack, and costs nothing until an error prints it.
struct ValuePath {
  std::string_view root;
  const ValuePath* parent = nullptr;
  const Value* key = nullptr;
  size_t position = 0;

  ValuePath at(size_t index) const { return {{}, this, nullptr, index}; }
  ValuePath at(const Value& name) const { return {{}, this, &name, 0}; }
};

/// For example `inputs["ids"][2]`.
std::string to_string(const ValuePath& path);

/// Throws InvalidArgument: "PATH: expected EXPECTED, got FOUND" and then the remark.
[[noreturn]] void mismatch(const ValuePath& path, std::string_view expected, std::string_view found,
                           std::string_view remark = {});

/// A tensor's element type and shape, as in "float32[3,16]".
std::string describe(const Type& type);
/// That for a tensor, and otherwise the value's type.
std::string describe(const Value& value);

/// A tuple, list or dict as Python prints it.
template <typename Items>
std::string bracketed(ValueType::Kind kind, std::span<const Value> keys, const Items& items) {
  std::string text;
  for (size_t i = 0; i < items.size(); ++i) {
    if (i > 0) text += ", ";
    if (i < keys.size()) text += to_string(keys[i]) + ": ";
    text += to_string(items[i]);
  }
  if (kind == ValueType::Tuple) return "(" + text + (items.size() == 1 ? ",)" : ")");
  return kind == ValueType::Dict ? "{" + text + "}" : "[" + text + "]";
}

/// The one type that serves for both, where they differ only in what is unknown or Any.
std::optional<ValueType> unify(const ValueType& a, const ValueType& b);

/// The bool, int or float in a tensor of rank 0, which is how NumPy's scalars arrive. Any other value itself.
Value unwrap_number(const Value& value);

/// The value as one of exactly this type, or nothing if it is one already. An int becomes a float, a tensor
/// of rank 0 a number, lists and tuples each other, and containers take on the types of their items. Anything
/// else is a `mismatch`.
std::optional<Value> conform(const Value& value, const ValueType& type, const ValuePath& path);

/// Writes a bool, int or float to an element. False where that would change a bool or an integer, or make
/// one of a float.
bool store_number(const Value& number, Tensor& tensor, int64_t position);

}  // namespace ferrule::values
