// The values of the partial evaluator.
#pragma once

#include <exception>
#include <memory>

#include "aten/convert/array.h"

namespace ferrule::aten::converters {

class Item;
using Items = std::vector<Item>;

/// Thrown on a look at a value that `why_unsupported` does not have.
struct NotKnown : std::exception {};

/// A number is one of three things. A constant has a value. One that derives from a segment's arguments has
/// an array, which serves any call, and the value that it has in this call: reading that value ties the
/// conversion to those arguments. One that derives from the elements of a tensor has only an array.
///
/// Accessors decline where the item is of another kind.
class Item {
 public:
  enum class Kind : uint8_t { None, Undefined, Unknown, UnknownTensor, Number, Text, Tensor, List };

  Item();
  explicit Item(Kind kind);
  Item(bool value);
  Item(int value);
  Item(int64_t value);
  Item(double value);
  Item(std::string text);
  Item(const char* text);
  /// None for an absent array.
  Item(Array tensor);
  /// A list or a tuple.
  Item(Items items);
  Item(const Arrays& tensors);
  Item(const Dims& integers);
  Item(const Item& other);
  Item& operator=(const Item& other);
  Item(Item&& other) noexcept;
  Item& operator=(Item&& other) noexcept;
  ~Item();

  /// A number that only a run computes. `array` is an i1, i64 or f64 of rank 0.
  static Item computed(Array array);
  /// This constant as the value, in this call, of an argument or of a function of other numbers.
  Item as_argument(Array array, int64_t leaf) const;
  /// In the place of a leaf, for a number that reading never makes a constant.
  static constexpr int64_t kSizes = -1;
  Item as_function_of(Array array, const Items& operands) const;
  /// Enters this number in the log as the result of a step, so that reading it reads that step.
  Item as_step(SizeStepLog& log, const SizeStep& step, const Items& operands) const;
  /// The same number or tensor, in another scope.
  Item with_array(Array array) const;
  /// A tensor of rank 0 that remembers this number, and the way back.
  Item boxed(ArrayScope& scope) const;
  Item unboxed() const;

  Kind kind() const { return kind_; }
  bool is_none() const;
  bool is_number() const { return known_kind() == Kind::Number; }
  bool is_tensor() const { return known_kind() == Kind::Tensor; }
  bool is_list() const { return known_kind() == Kind::List; }
  bool is_text() const { return known_kind() == Kind::Text; }
  /// Whether a number can be read at all, and whether reading it costs nothing.
  bool has_value() const { return has_value_; }
  bool is_constant() const;
  bool has_array() const { return static_cast<bool>(array_); }
  /// Whether this is a tensor, or a number that is no constant.
  bool needs_array() const { return has_array() && (kind_ == Kind::Tensor || !is_constant()); }
  Array own_array() const { return array_; }
  /// Appends all that a converter can see of the item, and the arrays that it needs unless they are there.
  void add_to_key(std::string& key, Arrays& arrays) const;
  /// Whether this is a number, known at no cost to equal `value`.
  bool is(double value) const { return is_number() && is_constant() && real() == value; }
  /// A number's value as a constant, without tying the conversion to it.
  Item peek() const;

  /// Of a tensor; Bool, I64 or F64 for a number.
  ElementType element() const;
  bool flag() const;
  int64_t integer() const;
  double real() const;
  int64_t integer_or(int64_t absent) const { return is_none() ? absent : integer(); }
  double real_or(double absent) const { return is_none() ? absent : real(); }
  const std::string& text() const;
  Array tensor() const;
  Array optional_tensor() const { return is_none() ? Array() : tensor(); }
  const Items& list() const;
  Arrays tensors() const;
  /// A single integer counts as a list of one.
  Dims integers() const;
  /// A single integer, or a list of one, stands for `count` equal ones.
  Dims integers(int64_t count) const;

  /// A tensor, or a number as an array of its own type. It does not read the number.
  Array array(ArrayScope& scope) const;
  /// The same, cast. Integers wrap.
  Array array(ArrayScope& scope, ElementType element) const;
  /// The same, but a number must fit the type, as a Scalar argument must.
  Array scalar(ArrayScope& scope, ElementType element) const;

 private:
  Kind known_kind() const;
  void expect(Kind kind) const;
  void read() const;

  Kind kind_ = Kind::None;
  ElementType element_ = Bool;
  bool has_value_ = false;
  int64_t integer_ = 0;
  double real_ = 0;
  Array array_;
  /// The leaves of the arguments that the value derives from. Below kSizes are entries of the size steps.
  Dims sources_;
  std::string text_;
  std::shared_ptr<const Items> items_;
};

}  // namespace ferrule::aten::converters
