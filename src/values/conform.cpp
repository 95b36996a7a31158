#include "values/conform.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/float_format.h"

namespace ferrule::values {
namespace {

bool is_sequence(ValueType::Kind kind) { return kind == ValueType::Tuple || kind == ValueType::List; }
bool is_open(ValueType::Kind kind) { return kind == ValueType::Any || kind == ValueType::Unknown; }

/// Whether some value of type `from` conforms to `to`. It judges empty containers, which have no items to go
/// by.
bool may_conform(const ValueType& from, const ValueType& to) {
  if (is_open(from.kind()) || is_open(to.kind())) return true;
  if (from.kind() == ValueType::Optional) return may_conform(from.members()[0], to);
  if (to.kind() == ValueType::Optional)
    return from.kind() == ValueType::None || may_conform(from, to.members()[0]);
  if (from.kind() == to.kind()) return std::ranges::equal(from.members(), to.members(), may_conform);
  return (from.kind() == ValueType::Int && to.kind() == ValueType::Float) ||
         (is_sequence(from.kind()) && is_sequence(to.kind()));
}

Value conformed(const Value& value, const ValueType& type, const ValuePath& path) {
  return conform(value, type, path).value_or(value);
}

Value conformed_sequence(const Value& value, const ValueType& type, const ValuePath& path) {
  const bool is_tuple = type.kind() == ValueType::Tuple;
  std::vector<Value> items;
  items.reserve(value.size());
  for (size_t i = 0; i < value.size(); ++i)
    items.push_back(conformed(value.items()[i], type.members()[is_tuple ? i : 0], path.at(i)));
  return is_tuple ? Value::tuple(std::move(items)) : Value::list(std::move(items), type.members()[0]);
}

Value conformed_dict(const Value& value, const ValueType& type, const ValuePath& path) {
  Value::Entries entries;
  entries.reserve(value.size());
  for (size_t i = 0; i < value.size(); ++i) {
    const Value& key = value.keys()[i];
    entries.emplace_back(key, conformed(value.items()[i], type.members()[1], path.at(key)));
  }
  return Value::dict(std::move(entries), type.members()[0], type.members()[1]);
}

}  // namespace

std::string to_string(const ValuePath& path) {
  if (!path.parent) return std::string(path.root);
  return cat(*path.parent, '[', path.key ? cat(*path.key) : cat(path.position), ']');
}

void mismatch(const ValuePath& path, std::string_view expected, std::string_view found,
              std::string_view remark) {
  fail(Code::InvalidArgument, path, ": expected ", expected, ", got ", found, remark);
}

std::string describe(const Type& type) {
  std::string text = cat(dtype_name(type.element), '[');
  for (size_t axis = 0; axis < type.dims.size(); ++axis) text += cat(axis > 0 ? "," : "", type.dims[axis]);
  return text + ']';
}

std::string describe(const Value& value) {
  return value.kind() == ValueType::Tensor ? describe(value.tensor_type()) : to_string(value.type());
}

std::optional<ValueType> unify(const ValueType& a, const ValueType& b) {
  if (b.kind() == ValueType::Unknown || a.kind() == ValueType::Any || a == b) return a;
  if (is_open(a.kind()) || is_open(b.kind())) return b;
  if (a.kind() != b.kind() || a.members().size() != b.members().size()) return std::nullopt;

  std::vector<ValueType> members;
  for (size_t i = 0; i < a.members().size(); ++i) {
    std::optional<ValueType> member = unify(a.members()[i], b.members()[i]);
    if (!member) return std::nullopt;
    members.push_back(std::move(*member));
  }
  if (a.kind() == ValueType::Tuple) return ValueType::tuple(std::move(members));
  if (a.kind() == ValueType::Dict) return ValueType::dict(members[0], members[1]);
  return a.kind() == ValueType::List ? ValueType::list(members[0]) : ValueType::optional(members[0]);
}

Value unwrap_number(const Value& value) {
  if (value.kind() != ValueType::Tensor || value.is_placeholder()) return value;
  const Tensor& tensor = value.as_tensor();
  const ElementType element = tensor.type().element;
  if (tensor.type().rank() > 0 || !tensor.data()) return value;
  if (element == ElementType::Bool) return tensor.bits(0) != 0;
  if (is_float(element)) return decode(element, tensor.bits(0));
  return is_signed(element) || (is_integer(element) && tensor.integer(0) >= 0) ? tensor.integer(0) : value;
}

std::optional<Value> conform(const Value& value, const ValueType& type, const ValuePath& path) {
  const bool is_optional = type.kind() == ValueType::Optional;
  const ValueType& wanted = is_optional && !value.is_none() ? type.members()[0] : type;
  if (is_open(wanted.kind()) || wanted.kind() == ValueType::Optional) return std::nullopt;
  const ValueType found = value.type();
  if (found == wanted) return std::nullopt;

  if (wanted.kind() <= ValueType::Float) {
    Value number = unwrap_number(value);
    if (number.kind() == wanted.kind()) return number;
    if (number.kind() == ValueType::Int && wanted.kind() == ValueType::Float) return number.as_float();
  } else if (is_sequence(found.kind()) && wanted.kind() == ValueType::Tuple) {
    if (value.size() == wanted.members().size()) return conformed_sequence(value, wanted, path);
    if (found.kind() == ValueType::List)
      mismatch(path, to_string(type), cat(found, " of length ", value.size()));
  } else if (is_sequence(found.kind()) && wanted.kind() == ValueType::List) {
    if (value.size() > 0 || may_conform(found, wanted)) return conformed_sequence(value, wanted, path);
  } else if (found.kind() == ValueType::Dict && wanted.kind() == ValueType::Dict) {
    if (may_conform(found.members()[0], wanted.members()[0]) &&
        (value.size() > 0 || may_conform(found, wanted)))
      return conformed_dict(value, wanted, path);
  }
  mismatch(path, to_string(type), describe(value));
}

bool store_number(const Value& number, Tensor& tensor, int64_t position) {
  const ElementType element = tensor.type().element;
  if (number.kind() == ValueType::Bool && element == ElementType::Bool) {
    tensor.set_bits(position, number.as_bool());
    return true;
  }
  if (number.kind() == ValueType::Int && is_integer(element)) {
    tensor.set_bits(position, number.as_int());
    return tensor.integer(position) == number.as_int() && (is_signed(element) || number.as_int() >= 0);
  }
  const ElementType part = part_type(element);
  if (!is_float(part) || (number.kind() != ValueType::Int && number.kind() != ValueType::Float)) return false;
  const uint64_t bits = encode(part, number.as_float());
  std::byte* place = tensor.data() + position * byte_width(element);
  std::memset(place, 0, byte_width(element));
  std::memcpy(place, &bits, byte_width(part));
  return true;
}

}  // namespace ferrule::values
