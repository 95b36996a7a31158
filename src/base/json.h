// JSON as a plain tree. The parser's library stays out of this header, as it is slow to compile.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace ferrule {

/// A getter throws InvalidArgument, saying what it expected and found, where the tree holds something else.
class Json {
 public:
  using Array = std::vector<Json>;
  /// Keeps its order.
  using Object = std::vector<std::pair<std::string, Json>>;

  Json();
  Json(bool value);
  template <std::integral T>
  Json(T value) : Json(Integer{static_cast<int64_t>(value)}) {}
  Json(double value);
  Json(const char* value);
  Json(std::string value);
  Json(Array value);
  Json(Object value);
  Json(const Json& other);
  Json(Json&& other) noexcept;
  Json& operator=(const Json& other);
  Json& operator=(Json&& other) noexcept;
  ~Json();

  template <typename Range>
  static Json array_of(const Range& items) {
    return Array(items.begin(), items.end());
  }

  /// Takes bare NaN and Infinity too. An integer beyond int64 becomes text. Nesting is limited to 1,000.
  static Json parse(std::string_view text);
  /// On one line where `indent` is negative. Numbers that are not finite become the strings "Infinity",
  /// "-Infinity" and "NaN", which `real` accepts.
  std::string dump(int indent = -1) const;

  bool is_null() const { return value_.index() == 0; }
  bool is_bool() const { return std::holds_alternative<bool>(value_); }
  bool is_integer() const { return std::holds_alternative<int64_t>(value_); }
  bool is_real() const { return std::holds_alternative<double>(value_); }
  bool is_text() const { return std::holds_alternative<std::string>(value_); }
  bool is_array() const { return std::holds_alternative<Array>(value_); }
  bool is_object() const { return std::holds_alternative<Object>(value_); }

  bool boolean() const;
  int64_t integer() const;
  /// Also of an integer.
  double real() const;
  const std::string& text() const;
  const Array& array() const;
  const Object& object() const;
  std::vector<int64_t> integers() const;

  /// Of an object: null where it has no such member.
  const Json* find(std::string_view name) const;
  const Json& operator[](std::string_view name) const;
  /// Of an array.
  const Json& at(size_t position) const;

  bool operator==(const Json& other) const;

 private:
  struct Integer {
    int64_t value;
  };
  explicit Json(Integer integer);

  template <typename T>
  const T& get(const char* expected) const;

  std::variant<std::monostate, bool, int64_t, double, std::string, Array, Object> value_;
};

}  // namespace ferrule
