#include "ferrule/value.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/json.h"
#include "values/conform.h"

namespace ferrule {

struct Value::Container {
  ValueType type;
  std::vector<Value> items;
  std::vector<Value> keys;
  /// The positions of the keys, in ascending order of key.
  std::vector<size_t> sorted;
};

namespace {

using values::ValuePath;

[[noreturn]] void wrong_kind(const char* expected, const Value& value) {
  fail(Code::InvalidArgument, "expected ", expected, ", got ", values::describe(value));
}

/// Both keys are of one kind.
bool key_precedes(const Value& a, const Value& b) {
  if (a.kind() == ValueType::String) return a.as_string() < b.as_string();
  if (a.kind() == ValueType::Int) return a.as_int() < b.as_int();
  return a.kind() == ValueType::Float ? a.as_float() < b.as_float() : !a.as_bool() && b.as_bool();
}

bool is_nan(const Value& value) { return value.kind() == ValueType::Float && std::isnan(value.as_float()); }

void conform_in_place(Value& value, const ValueType& type, const ValuePath& path) {
  if (std::optional<Value> changed = values::conform(value, type, path)) value = std::move(*changed);
}

std::string float_text(double value) {
  char buffer[32];
  const std::string text(buffer, std::to_chars(buffer, std::end(buffer), value).ptr);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

}  // namespace

Value::Value(const char* value) {
  if (!value) fail(Code::InvalidArgument, "a string value cannot be made from a null pointer");
  data_ = std::string(value);
}

Value::Value(Container container) : data_(std::make_shared<const Container>(std::move(container))) {}

Value Value::placeholder(Type type) {
  if (std::ranges::any_of(type.dims, [](int64_t extent) { return extent < 0; }))
    fail(Code::InvalidArgument, "the placeholder ", values::describe(type), " has a negative extent");
  Value value;
  value.data_ = std::move(type);
  return value;
}

Value Value::tuple(std::vector<Value> items) {
  std::vector<ValueType> types;
  types.reserve(items.size());
  for (const Value& item : items) types.push_back(item.type());
  return Value(Container{ValueType::tuple(std::move(types)), std::move(items)});
}

Value Value::list(std::vector<Value> items) {
  ValueType common = ValueType::Unknown;
  for (size_t i = 0; i < items.size(); ++i) {
    std::optional<ValueType> unified = values::unify(common, items[i].type());
    if (!unified) {
      values::mismatch(ValuePath{"list"}.at(i), to_string(common), values::describe(items[i]),
                       "; a list mixes types only if it is given one such as Optional or Any");
    }
    common = std::move(*unified);
  }
  return list(std::move(items), common);
}

Value Value::list(std::vector<Value> items, const ValueType& item) {
  if (item.kind() == ValueType::Unknown && !items.empty()) return list(std::move(items));
  for (size_t i = 0; i < items.size(); ++i) conform_in_place(items[i], item, ValuePath{"list"}.at(i));
  return Value(Container{ValueType::list(item), std::move(items)});
}

Value Value::dict(Entries entries) {
  return dict(std::move(entries), ValueType::Unknown, ValueType::Unknown);
}

Value Value::dict(Entries entries, const ValueType& key, const ValueType& item) {
  const ValueType key_type =
      key.kind() == ValueType::Unknown && !entries.empty() ? entries[0].first.type() : key;
  ValueType item_type = item;
  if (item.kind() == ValueType::Unknown) {
    for (const auto& entry : entries)
      item_type = values::unify(item_type, entry.second.type()).value_or(ValueType::Any);
  }

  Container dict{ValueType::dict(key_type, item_type)};
  dict.keys.reserve(entries.size());
  dict.items.reserve(entries.size());
  for (auto& [name, value] : entries) {
    conform_in_place(name, key_type, ValuePath{"dict.keys()"}.at(dict.keys.size()));
    if (is_nan(name)) fail(Code::InvalidArgument, "a dict's key cannot be NaN");
    conform_in_place(value, item_type, ValuePath{"dict"}.at(name));
    dict.keys.push_back(std::move(name));
    dict.items.push_back(std::move(value));
  }

  const auto key_at = [&](size_t position) -> const Value& { return dict.keys[position]; };
  dict.sorted.resize(entries.size());
  std::iota(dict.sorted.begin(), dict.sorted.end(), 0);
  std::ranges::sort(dict.sorted, key_precedes, key_at);
  if (const auto twin = std::ranges::adjacent_find(dict.sorted, {}, key_at); twin != dict.sorted.end())
    fail(Code::InvalidArgument, "a dict has the key ", key_at(*twin), " twice");
  return Value(std::move(dict));
}

Value::Kind Value::kind() const {
  if (const Shared* shared = std::get_if<Shared>(&data_))
    return *shared ? (*shared)->type.kind() : ValueType::Tuple;
  // The first alternatives stand in the order of the kinds.
  return is_placeholder() ? ValueType::Tensor : static_cast<Kind>(data_.index());
}

ValueType Value::type() const { return std::holds_alternative<Shared>(data_) ? container().type : kind(); }

const Value::Container& Value::container() const {
  const Shared* shared = std::get_if<Shared>(&data_);
  if (!shared) wrong_kind("a tuple, list or dict", *this);
  if (*shared) return **shared;
  static const Container kMovedFrom{ValueType::tuple({})};
  return kMovedFrom;
}

bool Value::as_bool() const {
  if (const bool* value = std::get_if<bool>(&data_)) return *value;
  wrong_kind("bool", *this);
}

int64_t Value::as_int() const {
  if (const int64_t* value = std::get_if<int64_t>(&data_)) return *value;
  wrong_kind("int", *this);
}

double Value::as_float() const {
  if (const double* value = std::get_if<double>(&data_)) return *value;
  if (const int64_t* value = std::get_if<int64_t>(&data_)) return static_cast<double>(*value);
  wrong_kind("float", *this);
}

const std::string& Value::as_string() const {
  if (const std::string* value = std::get_if<std::string>(&data_)) return *value;
  wrong_kind("str", *this);
}

const Tensor& Value::as_tensor() const& {
  if (const Tensor* value = std::get_if<Tensor>(&data_)) return *value;
  if (is_placeholder()) fail(Code::FailedPrecondition, "the placeholder ", *this, " has no data to read");
  wrong_kind("Tensor", *this);
}

const Type& Value::tensor_type() const {
  return is_placeholder() ? std::get<Type>(data_) : as_tensor().type();
}

std::span<const Value> Value::items() const { return container().items; }

std::span<const Value> Value::keys() const {
  if (kind() != ValueType::Dict) wrong_kind("a dict", *this);
  return container().keys;
}

const Value* Value::find(const Value& key) const {
  const std::span<const Value> names = keys();
  if (names.empty() || names[0].kind() != key.kind()) return nullptr;
  const Container& dict = container();
  const auto found = std::ranges::lower_bound(
      dict.sorted, key, key_precedes, [&](size_t position) -> const Value& { return names[position]; });
  return found != dict.sorted.end() && names[*found] == key ? &dict.items[*found] : nullptr;
}

const Value& Value::operator[](const Value& key) const {
  if (kind() == ValueType::Dict) {
    if (const Value* item = find(key)) return *item;
    fail(Code::NotFound, "a dict has no key ", key, "; it has ", keys().first(std::min<size_t>(size(), 20)));
  }
  const std::span<const Value> all = items();
  if (key.as_int() < 0 || key.as_int() >= std::ssize(all))
    fail(Code::OutOfRange, "there is no item ", key, " among ", all.size());
  return all[key.as_int()];
}

bool Value::operator==(const Value& other) const {
  if (!std::holds_alternative<Shared>(data_)) return data_ == other.data_;
  return kind() == other.kind() && container().keys == other.container().keys &&
         container().items == other.container().items;
}

std::string to_string(const Value& value) {
  const ValueType::Kind kind = value.kind();
  if (kind == ValueType::None) return "None";
  if (kind == ValueType::Bool) return value.as_bool() ? "True" : "False";
  if (kind == ValueType::Int) return cat(value.as_int());
  if (kind == ValueType::Float) return float_text(value.as_float());
  if (kind == ValueType::String) return Json(value.as_string()).dump();
  if (kind == ValueType::Tensor) return values::describe(value);
  return values::bracketed(kind, kind == ValueType::Dict ? value.keys() : std::span<const Value>(),
                           value.items());
}

}  // namespace ferrule
