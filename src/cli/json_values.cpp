#include "cli/json_values.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/float_format.h"
#include "values/signatures.h"

namespace ferrule::cli {
namespace {

using values::ValuePath;

Value scalar_of(const Json& json) {
  if (json.is_bool()) return json.boolean();
  if (json.is_integer()) return json.integer();
  if (json.is_real()) return json.real();
  return json.is_text() ? Value(json.text()) : Value();
}

/// A tensor's elements may be quoted, as those are that JSON cannot spell.
Value element_of(const Json& json) {
  if (!json.is_text() || json.text().find_first_of("[{\"") != std::string::npos) return scalar_of(json);
  try {
    return scalar_of(Json::parse(json.text()));
  } catch (const Error&) {
    return json.text();
  }
}

bool is_not_finite(const Json& json) { return json == "NaN" || json == "Infinity" || json == "-Infinity"; }

/// JSON has one kind of number, and masks are often written in it. So this is the number as a bool, int or
/// float, where that loses nothing, and otherwise the value as it is.
Value as_kind(Value value, ValueType::Kind wanted) {
  if (value.kind() != ValueType::Int && value.kind() != ValueType::Float) return value;
  const double real = value.as_float();
  if (wanted == ValueType::Bool && (real == 0 || real == 1)) return real == 1;
  // Beyond 2^53 the digits have been rounded.
  if (wanted == ValueType::Int && real == std::trunc(real) && std::abs(real) < 0x1p53)
    return static_cast<int64_t>(real);
  return value;
}

/// An integer beyond int64 is text, in what Ferrule prints and in what it parses.
template <typename T>
std::optional<T> large_number(const Value& value) {
  if (value.kind() != ValueType::String) return std::nullopt;
  const std::string& text = value.as_string();
  T number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const bool is_large = error == std::errc() && end == text.data() + text.size() &&
                        std::abs(static_cast<double>(number)) >= 0x1p63;
  return is_large ? std::optional(number) : std::nullopt;
}

bool store_element(Value number, Tensor& tensor, int64_t position) {
  const ElementType element = tensor.type().element;
  if (const auto large = element == ElementType::U64 ? large_number<uint64_t>(number) : std::nullopt) {
    tensor.set_bits(position, *large);
    return true;
  }
  if (const auto large = large_number<double>(number)) number = *large;
  if (number.kind() == ValueType::Bool) number = int64_t{number.as_bool()};
  const ValueType::Kind wanted = element == ElementType::Bool ? ValueType::Bool
                                 : is_integer(element)        ? ValueType::Int
                                                              : ValueType::Float;
  return values::store_number(as_kind(std::move(number), wanted), tensor, position);
}

/// The elements of nested arrays, which must have the extents of `dims` from `axis` on.
void flatten(const Json& json, const Dims& dims, size_t axis, const ValuePath& path,
             std::vector<Value>& numbers) {
  if (axis == dims.size()) {
    if (json.is_array() || json.is_object())
      values::mismatch(path, "a number", json.is_array() ? "an array" : "an object");
    numbers.push_back(element_of(json));
    return;
  }
  if (!json.is_array() || std::ssize(json.array()) != dims[axis])
    values::mismatch(path, cat("an array of ", dims[axis]),
                     json.is_array() ? cat("one of ", json.array().size()) : json.dump().substr(0, 40));
  for (size_t i = 0; i < json.array().size(); ++i) flatten(json.at(i), dims, axis + 1, path.at(i), numbers);
}

/// As `torch.tensor` chooses.
ElementType natural_element(const std::vector<Value>& numbers) {
  const auto all_are = [&](ValueType::Kind kind) {
    return std::ranges::count(numbers, kind, &Value::kind) == std::ssize(numbers);
  };
  if (numbers.empty()) return ElementType::F32;
  if (all_are(ValueType::Bool)) return ElementType::Bool;
  return all_are(ValueType::Int) ? ElementType::I64 : ElementType::F32;
}

Tensor tensor_of(const Json& json, std::optional<ElementType> element, const ValuePath& path) {
  Dims dims;
  for (const Json* part = &json; part && part->is_array();
       part = part->array().empty() ? nullptr : &part->at(0))
    dims.push_back(std::ssize(part->array()));
  std::vector<Value> numbers;
  flatten(json, dims, 0, path, numbers);
  Tensor tensor({element.value_or(natural_element(numbers)), dims});
  for (int64_t i = 0; i < std::ssize(numbers); ++i) {
    if (!store_element(numbers[i], tensor, i))
      values::mismatch(path, cat("elements of ", dtype_name(tensor.type().element)), to_string(numbers[i]),
                       cat(" as element ", i));
  }
  return tensor;
}

/// A complex element is two numbers here.
Tensor described_tensor(const Json& json, const ValuePath& path) {
  const ElementType element = values::element_from_json(json["dtype"]);
  const Json* shape = json.find("shape");
  Tensor flat = tensor_of(json["data"], shape ? part_type(element) : element, path);
  if (!shape) return flat;
  Type type{element};
  for (const Json& extent : shape->array())
    type.dims.push_back(as_kind(scalar_of(extent), ValueType::Int).as_int());
  if (std::ranges::any_of(type.dims, [](int64_t extent) { return extent < 0; }) ||
      type.bytes() != flat.type().bytes())
    values::mismatch(path, cat("the data of ", values::describe(type)), cat(flat.type().size(), " numbers"));
  return flat.viewed_as(type);
}

/// With no more digits than tell it from its neighbours in float32.
double tidy(double value) {
  char text[32];
  if (std::isfinite(value))
    std::from_chars(text, std::to_chars(text, std::end(text), static_cast<float>(value)).ptr, value);
  return value;
}

Json tensor_to_json(const Value& value, int64_t most_elements) {
  const Type& type = value.tensor_type();
  Json::Object members{{"dtype", std::string(dtype_name(type.element))},
                       {"shape", Json::array_of(type.dims)}};
  if (most_elements == 0 || type.element == ElementType::Token) return members;
  const ElementType part = part_type(type.element);
  const Tensor flat = value.as_tensor().viewed_as({part, {type.bytes() / byte_width(part)}});
  Json::Array data;
  for (int64_t i = 0; i < std::min(flat.type().dims[0], most_elements); ++i) {
    if (is_float(part)) {
      const double number = decode(part, flat.bits(i));
      data.emplace_back(part == ElementType::F64 ? number : tidy(number));
    } else if (part == ElementType::U64 && flat.integer(i) < 0) {
      data.emplace_back(cat(flat.bits(i)));
    } else {
      data.push_back(part == ElementType::Bool ? Json(flat.integer(i) != 0) : Json(flat.integer(i)));
    }
  }
  members.emplace_back("data", std::move(data));
  return members;
}

}  // namespace

bool is_described_tensor(const Json& json) {
  return json.is_object() && json.find("dtype") && json.find("data") &&
         json.object().size() == (json.find("shape") ? 3 : 2);
}

const ValueType& without_optional(const ValueType& type) {
  return type.kind() == ValueType::Optional ? type.members()[0] : type;
}

Spec item_spec(const Spec& spec, const Value& key) {
  const ValueType& type = without_optional(spec.type);
  size_t position = key.kind() == ValueType::Int ? key.as_int() : SIZE_MAX;
  if (type.kind() == ValueType::Dict) position = std::ranges::find(spec.keys, key) - spec.keys.begin();
  if (spec.items) return position < spec.items->size() ? (*spec.items)[position] : Spec();
  if (type.kind() == ValueType::List || type.kind() == ValueType::Dict) return {type.members().back()};
  return position < type.members().size() ? Spec{type.members()[position]} : Spec();
}

std::string key_text(const Value& key) {
  return key.kind() == ValueType::String ? key.as_string() : value_to_json(key).dump();
}

Value key_from_text(const std::string& text, const Spec& dict) {
  const ValueType& type = without_optional(dict.type);
  const ValueType::Kind kind = type.kind() == ValueType::Dict ? type.members()[0].kind() : ValueType::String;
  if (kind == ValueType::String || kind == ValueType::Unknown) return text;
  try {
    const Value key = scalar_of(Json::parse(text));
    return kind == ValueType::Float ? Value(key.as_float()) : key;
  } catch (const Error&) {
    return text;
  }
}

Value value_from_json(const Json& json, const Spec& spec, const ValuePath& path, const TensorSource& source) {
  const ValueType::Kind kind = without_optional(spec.type).kind();
  if (kind != ValueType::Dict && is_described_tensor(json)) return described_tensor(json, path);
  if (kind == ValueType::Tensor && !json.is_null() && !json.is_object())
    return json.is_text() && !is_not_finite(json) && !large_number<double>(json.text())
               ? source(json.text(), spec)
               : tensor_of(json, spec.element, path);
  if (kind == ValueType::Float && is_not_finite(json)) return json.real();

  if (json.is_array()) {
    std::vector<Value> items;
    std::optional<ValueType> common = ValueType::Unknown;
    for (size_t i = 0; i < json.array().size(); ++i) {
      items.push_back(value_from_json(json.at(i), item_spec(spec, i), path.at(i), source));
      if (common) common = values::unify(*common, items.back().type());
    }
    return kind == ValueType::Tuple ? Value::tuple(std::move(items))
                                    : Value::list(std::move(items), common.value_or(ValueType::Any));
  }
  if (const auto large = kind == ValueType::Float ? large_number<double>(scalar_of(json)) : std::nullopt)
    return *large;
  if (!json.is_object()) return as_kind(scalar_of(json), kind);
  Value::Entries entries;
  for (const auto& [name, member] : json.object()) {
    const Value key = key_from_text(name, spec);
    entries.emplace_back(key, value_from_json(member, item_spec(spec, key), path.at(key), source));
  }
  try {
    return Value::dict(std::move(entries));
  } catch (const Error& error) {
    fail(error.code(), path, ": ", error.what());
  }
}

Json value_to_json(const Value& value, int64_t most_elements) {
  const ValueType::Kind kind = value.kind();
  if (kind == ValueType::None) return {};
  if (kind == ValueType::Bool) return value.as_bool();
  if (kind == ValueType::Int) return value.as_int();
  if (kind == ValueType::Float) return value.as_float();
  if (kind == ValueType::String) return value.as_string();
  if (kind == ValueType::Tensor) return tensor_to_json(value, most_elements);
  Json::Array items;
  for (const Value& item : value.items()) items.push_back(value_to_json(item, most_elements));
  if (kind != ValueType::Dict) return items;
  Json::Object members;
  for (size_t i = 0; i < items.size(); ++i)
    members.emplace_back(key_text(value.keys()[i]), std::move(items[i]));
  return members;
}

}  // namespace ferrule::cli
