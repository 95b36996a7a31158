// Named constants, on ops and on library calls.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "base/tensor.h"

namespace ferrule {

/// The name of an attribute. It does not own the text.
struct AttributeName {
  constexpr explicit AttributeName(std::string_view text) : name(text) {}
  bool operator==(const AttributeName&) const = default;

  std::string_view name;
};

constexpr std::string_view to_string(AttributeName key) { return key.name; }

/// A name with the type of its value. Those of ops are in ir/keys.h. A `Key<bool>` is a flag, which is stored
/// as the integer 0 or 1 and is false where absent. Enumerations are upper-case strings.
template <typename T>
struct Key : AttributeName {
  using AttributeName::AttributeName;
};

struct NamedAttribute;

/// A map that stays sorted by name.
class Attributes {
 public:
  using Value = std::variant<int64_t, double, std::string, Dims, Tensor, Attributes>;

  Attributes();
  Attributes(std::initializer_list<NamedAttribute> entries);
  Attributes(const Attributes& other);
  Attributes(Attributes&& other) noexcept;
  Attributes& operator=(const Attributes& other);
  Attributes& operator=(Attributes&& other) noexcept;
  ~Attributes();

  /// Throws InvalidArgument where the name is absent or holds another kind of value.
  template <typename T>
  const T& operator[](Key<T> key) const;
  bool operator[](Key<bool> flag) const;
  /// Null where absent.
  const Value* find(AttributeName key) const;
  bool has(AttributeName key) const { return find(key) != nullptr; }

  template <typename T>
  void set(Key<T> key, std::type_identity_t<T> value);
  void set(NamedAttribute entry);
  void erase(AttributeName key);

  const std::vector<NamedAttribute>& entries() const { return entries_; }
  bool operator==(const Attributes& other) const;

 private:
  std::vector<NamedAttribute> entries_;
};

struct NamedAttribute {
  NamedAttribute() = default;
  template <typename T>
  NamedAttribute(Key<T> key, std::type_identity_t<T> typed) : name(key.name), value(std::move(typed)) {}
  /// For readers, which find names and kinds of values in their input.
  static NamedAttribute untyped(std::string_view name, Attributes::Value value);

  std::string name;
  Attributes::Value value;
};

template <typename T>
void Attributes::set(Key<T> key, std::type_identity_t<T> value) {
  set(NamedAttribute(key, std::move(value)));
}

uint64_t hash_of(const Attributes& attributes);

}  // namespace ferrule
