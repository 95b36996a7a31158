// Named constants, on ops and on library calls.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "base/tensor.h"

namespace ferrule {

struct NamedAttribute;

/// A map that stays sorted by name. A getter throws InvalidArgument where the name is absent or holds
/// another kind of value. Flags are the integers 0 and 1; enumerations are upper-case strings.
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

  void set(std::string_view name, Value value);
  void erase(std::string_view name);
  const Value* find(std::string_view name) const;
  bool has(std::string_view name) const { return find(name) != nullptr; }

  int64_t integer(std::string_view name) const;
  /// False where absent.
  bool flag(std::string_view name) const { return has(name) && integer(name) != 0; }
  double real(std::string_view name) const;
  const std::string& text(std::string_view name) const;
  const Dims& dims(std::string_view name) const;
  const Tensor& tensor(std::string_view name) const;
  const Attributes& nested(std::string_view name) const;

  const std::vector<NamedAttribute>& entries() const { return entries_; }
  bool operator==(const Attributes& other) const;

 private:
  std::vector<NamedAttribute> entries_;
};

struct NamedAttribute {
  std::string name;
  Attributes::Value value;
};

uint64_t hash_of(const Attributes& attributes);

}  // namespace ferrule
