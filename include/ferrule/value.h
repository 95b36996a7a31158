// What models take and return: Python's plain values and tensors, nested freely.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "ferrule/error.h"
#include "ferrule/export.h"
#include "ferrule/tensor.h"

namespace ferrule {

/// Values and their types nest no deeper than this.
inline constexpr int kDeepestValue = 256;

/// The type of a value, as Python's annotations spell it. It says nothing of a tensor's shape.
class FERRULE_API ValueType {
 public:
  enum Kind : uint8_t {
    None,
    Bool,
    Int,
    Float,
    String,
    Tensor,
    Tuple,
    List,
    Dict,
    // No value is of the kinds below. They describe items and parameters.
    Optional,
    Any,
    /// What an empty list or dict holds that was given no type. A model's signature supplies one.
    Unknown,
  };

  /// Throws InvalidArgument for the kinds that have members.
  ValueType(Kind kind = Any);
  static ValueType tuple(std::vector<ValueType> items);
  static ValueType list(ValueType item);
  /// Keys are strings, ints, floats or bools.
  static ValueType dict(ValueType key, ValueType item);
  static ValueType optional(ValueType item);
  /// Reads what `to_string` writes, and also the lower-case "list[str]".
  static ValueType parse(std::string_view text);

  Kind kind() const { return kind_; }
  /// A tuple's items; what a list or optional holds; a dict's key and item.
  std::span<const ValueType> members() const;

  bool operator==(const ValueType& other) const;

 private:
  ValueType(Kind kind, std::vector<ValueType> members);

  Kind kind_;
  int depth_ = 0;
  std::shared_ptr<const std::vector<ValueType>> members_;
};

/// For example "Dict[str, List[Optional[Tensor]]]" or "Tuple[()]". An unknown type is "?".
FERRULE_API std::string to_string(const ValueType& type);

/// Immutable, cheap to copy, and safe to share between threads. An accessor throws InvalidArgument,
/// saying what it expected and found, on a value of another kind.
class FERRULE_API Value {
 public:
  using Kind = ValueType::Kind;
  using Entries = std::vector<std::pair<Value, Value>>;

  /// None.
  Value() = default;
  Value(std::nullopt_t /*none*/) {}
  template <std::same_as<bool> T>
  Value(T value) : data_(value) {}
  /// Throws OutOfRange where the value does not fit int64.
  template <std::integral T>
    requires(!std::same_as<T, bool> && !std::same_as<T, char>)
  Value(T value) : data_(static_cast<int64_t>(value)) {
    if (!std::in_range<int64_t>(value)) throw Error(Code::OutOfRange, "an integer does not fit int64");
  }
  template <std::floating_point T>
  Value(T value) : data_(static_cast<double>(value)) {}
  /// Strings are UTF-8.
  Value(std::string value) : data_(std::move(value)) {}
  Value(std::string_view value) : data_(std::string(value)) {}
  Value(const char* value);
  Value(Tensor value) : data_(std::move(value)) {}

  /// A tensor without data. It serves to specialise and compile a model; reading it, or calling a model
  /// with it, throws FailedPrecondition.
  static Value placeholder(Type type);
  static Value tuple(std::vector<Value> items = {});
  /// The items share one type. Throws InvalidArgument, naming the first index that does not.
  static Value list(std::vector<Value> items = {});
  static Value list(std::vector<Value> items, const ValueType& item);
  /// Keeps the order of the entries, whose keys are distinct and of one type. Items of several types are
  /// typed Any.
  static Value dict(Entries entries = {});
  static Value dict(Entries entries, const ValueType& key, const ValueType& item);

  Kind kind() const;
  ValueType type() const;
  bool is_none() const { return data_.index() == 0; }
  bool is_placeholder() const { return std::holds_alternative<Type>(data_); }

  bool as_bool() const;
  int64_t as_int() const;
  /// Also of an int.
  double as_float() const;
  const std::string& as_string() const;
  const Tensor& as_tensor() const&;
  Tensor as_tensor() const&& { return as_tensor(); }
  /// Of a tensor or placeholder.
  const Type& tensor_type() const;

  /// Of a tuple, list or dict.
  size_t size() const { return items().size(); }
  std::span<const Value> items() const;
  /// Of a dict, in the order of its items.
  std::span<const Value> keys() const;
  /// Of a dict: null where it has no such key.
  const Value* find(const Value& key) const;
  /// The item of a dict with this key, or of a tuple or list at this position. Throws NotFound or OutOfRange
  /// where there is none.
  const Value& operator[](const Value& key) const;

  /// Compares kinds and contents, in order. Tensors are compared bit for bit.
  bool operator==(const Value& other) const;

 private:
  struct Container;
  using Shared = std::shared_ptr<const Container>;

  explicit Value(Container container);
  const Container& container() const;

  std::variant<std::monostate, bool, int64_t, double, std::string, Tensor, Type, Shared> data_;
};

/// As Python prints it, with a tensor as its type: `{"ids": int64[3,16], "mask": None}`.
FERRULE_API std::string to_string(const Value& value);

/// The name that NumPy, JAX and PyTorch give an element type, such as "float32" or "bfloat16".
FERRULE_API std::string_view dtype_name(ElementType type);
FERRULE_API std::optional<ElementType> find_dtype(std::string_view name);

}  // namespace ferrule
