#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "values/signatures.h"

namespace ferrule::values {
namespace {

template <typename Range, typename Write>
Json write_each(const Range& items, const Write& write) {
  Json::Array array;
  for (const auto& item : items) array.push_back(write(item));
  return array;
}

template <typename Read>
auto read_each(const Json& json, const Read& read) {
  std::vector<decltype(read(json))> items;
  for (const Json& item : json.array()) items.push_back(read(item));
  return items;
}

Json write_tensor(const Tensor& tensor) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(tensor.data());
  return Json::Object{{"type", "Tensor"},
                      {"dtype", std::string(dtype_name(tensor.type().element))},
                      {"shape", Json::array_of(tensor.type().dims)},
                      {"bytes", Json::array_of(std::span(bytes, tensor.type().bytes()))}};
}

Tensor read_tensor(const Json& json) {
  const Type type{element_from_json(json["dtype"]), json["shape"].integers()};
  const Dims bytes = json["bytes"].integers();
  if (std::ranges::any_of(type.dims, [](int64_t extent) { return extent < 0; }) ||
      type.bytes() != bytes.size())
    fail(Code::InvalidArgument, "a stored tensor of type ", type, " has ", bytes.size(), " bytes");
  Tensor tensor(type);
  std::ranges::transform(bytes, tensor.data(), [](int64_t byte) { return static_cast<std::byte>(byte); });
  return tensor;
}

Json write_value(const Value& value) {
  const ValueType::Kind kind = value.kind();
  if (kind == ValueType::None) return {};
  if (kind == ValueType::Bool) return value.as_bool();
  if (kind == ValueType::Int) return value.as_int();
  if (kind == ValueType::String) return value.as_string();
  if (kind == ValueType::Tensor) return write_tensor(value.as_tensor());
  Json::Object members{{"type", to_string(value.type())}};
  if (kind == ValueType::Float) {
    members.emplace_back("value", value.as_float());
    return members;
  }
  if (kind == ValueType::Dict) members.emplace_back("keys", write_each(value.keys(), write_value));
  members.emplace_back("items", write_each(value.items(), write_value));
  return members;
}

Value read_value(const Json& json) {
  if (json.is_null()) return {};
  if (json.is_bool()) return json.boolean();
  if (json.is_integer()) return json.integer();
  if (json.is_text()) return json.text();
  const ValueType type = ValueType::parse(json["type"].text());
  if (type.kind() == ValueType::Float) return json["value"].real();
  if (type.kind() == ValueType::Tensor) return read_tensor(json);
  std::vector<Value> items = read_each(json["items"], read_value);
  Spec spec{type};
  if (type.kind() == ValueType::Dict) spec.keys = read_each(json["keys"], read_value);
  if (type.kind() != ValueType::Tuple && type.kind() != ValueType::List &&
      (type.kind() != ValueType::Dict || spec.keys.size() != items.size()))
    fail(Code::InvalidArgument, "a stored value of type ", type, " is malformed");
  return container_for(spec, std::move(items));
}

Json write_dimension(const Dimension& dimension) {
  if (dimension.extent >= 0) return dimension.extent;
  return dimension.expression.empty() ? Json() : Json(dimension.expression);
}

Dimension read_dimension(const Json& json) {
  if (json.is_null()) return {};
  return json.is_text() ? Dimension{-1, json.text()} : Dimension{json.integer()};
}

Json write_spec(const Spec& spec) {
  if (spec.constant) return Json::Object{{"constant", write_value(*spec.constant)}};
  if (spec.items) {
    Json items = write_each(*spec.items, write_spec);
    if (spec.type.kind() == ValueType::Dict)
      return Json::Object{{"keys", write_each(spec.keys, write_value)}, {"dict", std::move(items)}};
    return Json::Object{{spec.type.kind() == ValueType::Tuple ? "tuple" : "list", std::move(items)}};
  }
  Json::Object members{{"type", to_string(spec.type)}};
  if (spec.element) members.emplace_back("dtype", std::string(dtype_name(*spec.element)));
  if (spec.dims) members.emplace_back("shape", write_each(*spec.dims, write_dimension));
  if (!spec.expression.empty()) members.emplace_back("expression", spec.expression);
  return members;
}

Spec read_spec(const Json& json) {
  if (const Json* constant = json.find("constant")) return Spec::fixed(read_value(*constant));
  if (const Json* items = json.find("tuple")) return Spec::tuple(read_each(*items, read_spec));
  if (const Json* items = json.find("list")) return Spec::list(read_each(*items, read_spec));
  if (const Json* items = json.find("dict"))
    return Spec::dict(read_each(json["keys"], read_value), read_each(*items, read_spec));
  Spec spec{ValueType::parse(json["type"].text())};
  if (const Json* dtype = json.find("dtype")) spec.element = element_from_json(*dtype);
  if (const Json* shape = json.find("shape")) spec.dims = read_each(*shape, read_dimension);
  if (const Json* expression = json.find("expression")) spec.expression = expression->text();
  return spec;
}

Json write_parameter(const Parameter& parameter) {
  Json::Object members{{"name", parameter.name},
                       {"spec", write_spec(parameter.spec)},
                       {"keyword_only", parameter.is_keyword_only}};
  if (parameter.default_value) members.emplace_back("default", write_value(*parameter.default_value));
  return members;
}

Parameter read_parameter(const Json& json) {
  Parameter parameter{json["name"].text(), read_spec(json["spec"]), {}, json["keyword_only"].boolean()};
  if (const Json* value = json.find("default")) parameter.default_value = read_value(*value);
  return parameter;
}

Json write_symbol(const Symbol& symbol) {
  return Json::Object{{"name", symbol.name},
                      {"min", symbol.min},
                      {"max", symbol.max == Symbol().max ? Json() : Json(symbol.max)}};
}

Symbol read_symbol(const Json& json) {
  return {json["name"].text(), json["min"].integer(),
          json["max"].is_null() ? Symbol().max : json["max"].integer()};
}

}  // namespace

ElementType element_from_json(const Json& name) {
  const std::optional<ElementType> element = find_dtype(name.text());
  if (!element) fail(Code::InvalidArgument, "there is no dtype named ", name.dump());
  return *element;
}

Json to_json(const Signature& signature) {
  return Json::Object{{"name", signature.name},
                      {"parameters", write_each(signature.parameters, write_parameter)},
                      {"result", write_spec(signature.result)},
                      {"symbols", write_each(signature.symbols, write_symbol)},
                      {"constraints", Json::array_of(signature.constraints)}};
}

Signature signature_from_json(const Json& json) {
  return {json["name"].text(), read_each(json["parameters"], read_parameter), read_spec(json["result"]),
          read_each(json["symbols"], read_symbol),
          read_each(json["constraints"], [](const Json& constraint) { return constraint.text(); })};
}

}  // namespace ferrule::values
