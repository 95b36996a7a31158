// The JSON form of a host program, version 1. Packages store it, so a reader of every version stays.
//
//   PROGRAM  {"version": 1, "weights": [WEIGHT...], "methods": [{"name": "forward", "body": REGION}...]}
//   WEIGHT   {"name": "fc.bias", "type": TYPE, "storage": -1}
//   REGION   {"parameters": [TYPE...], "ops": [OP...], "results": [VALUE...]}
//   VALUE    A number. Each region counts from 0: first its parameters, then the results of each op in turn.
//   OP       {"op": "call", "operands": [VALUE...], "results": [TYPE...], "regions": [REGION...],
//             "name": "aten::add.Tensor", "arguments": ["self", "other"], "literal": LITERAL, "index": -1,
//             "aliasing": {"written": [0], "sources": [[0]], "side_effects": false},
//             "modules": [["encoder.0", "torch.nn.Linear"]...], "location": "model.py:12", "host_reason": ""}
//            "op" is one of constant, undef, weight, call, make_list, make_tuple, make_dict, unpack, if,
//            loop, while, raise and segment.
//   TYPE     {"kind": "Tensor", "members": [TYPE...], "element": "f32", "dims": [-1, 3], "order": [0, 1]}, or
//            just the kind as a string. Kinds are spelt as in Type::Kind, and elements as in MLIR.
//   LITERAL  null, a bool, an integer, a real number (1.0, not 1), a string, [LITERAL...],
//            {"float": "Infinity" or "-Infinity" or "NaN" or a number}, or {"complex": [real, imaginary]}.
//
// All but "version", "op", "kind", "body", and the names and types of weights and methods may be left out or
// null, and the writer leaves out what is empty or -1. Other members are ignored.
#include <algorithm>
#include <cmath>

#include "aten/graph.h"
#include "aten/names.h"

namespace ferrule::aten {
namespace {

constexpr int64_t kVersion = 1;

template <typename Range, typename Convert>
Json map_to_json(const Range& items, Convert convert) {
  Json::Array array;
  array.reserve(items.size());
  for (const auto& item : items) array.push_back(convert(item));
  return array;
}

void add_unless_empty(Json::Object& object, const char* name, Json array) {
  if (!array.array().empty()) object.emplace_back(name, std::move(array));
}

Json write_type(const Type& type) {
  Json::Object object{{"kind", std::string(to_string(type.kind))}};
  add_unless_empty(object, "members", map_to_json(type.members, write_type));
  if (type.element) object.emplace_back("element", std::string(to_string(*type.element)));
  if (type.dims) object.emplace_back("dims", Json::array_of(*type.dims));
  if (type.order) object.emplace_back("order", Json::array_of(*type.order));
  if (object.size() == 1) return object.front().second;
  return object;
}

Json write_literal(const Literal& literal) {
  const auto& value = literal.value;
  if (const auto* flag = std::get_if<bool>(&value)) return *flag;
  if (const auto* integer = std::get_if<int64_t>(&value)) return *integer;
  if (const auto* text = std::get_if<std::string>(&value)) return *text;
  if (const auto* list = std::get_if<Literal::List>(&value)) return map_to_json(*list, write_literal);
  if (const auto* real = std::get_if<double>(&value))
    return std::isfinite(*real) ? Json(*real) : Json(Json::Object{{"float", *real}});
  if (const auto* number = std::get_if<std::complex<double>>(&value))
    return Json::Object{{"complex", Json::Array{number->real(), number->imag()}}};
  return {};
}

Json write_aliasing(const Aliasing& aliasing) {
  Json::Object object;
  add_unless_empty(object, "written", Json::array_of(aliasing.written));
  add_unless_empty(object, "sources", map_to_json(aliasing.sources, Json::array_of<Dims>));
  if (aliasing.has_side_effects) object.emplace_back("side_effects", true);
  return object;
}

Json write_region(const Region& region) {
  std::vector<Value> numbers(region.value_count());
  Value next = 0;
  const auto define = [&](Value value) {
    numbers[value] = next++;
    return write_type(region.type(value));
  };
  const auto use = [&](Value value) { return Json(numbers[value]); };
  const auto write_op = [&](const Op& op) {
    const Attributes& attributes = op.attributes;
    Json::Object object{{"op", std::string(to_string(op.opcode))}};
    if (!attributes.name.empty()) object.emplace_back("name", attributes.name);
    add_unless_empty(object, "operands", map_to_json(op.operands, use));
    add_unless_empty(object, "arguments", Json::array_of(attributes.argument_names));
    add_unless_empty(object, "results", map_to_json(op.results, define));
    if (attributes.literal != Literal{}) object.emplace_back("literal", write_literal(attributes.literal));
    if (attributes.index != -1) object.emplace_back("index", attributes.index);
    if (attributes.aliasing) object.emplace_back("aliasing", write_aliasing(*attributes.aliasing));
    add_unless_empty(object, "modules", map_to_json(attributes.modules.entries(), [](const auto& module) {
                       return Json(Json::Array{module.first, module.second});
                     }));
    if (!attributes.host_reason.empty()) object.emplace_back("host_reason", attributes.host_reason);
    if (op.location) object.emplace_back("location", *op.location);
    add_unless_empty(object, "regions", map_to_json(op.regions, write_region));
    return Json(std::move(object));
  };
  Json::Object object;
  object.emplace_back("parameters", map_to_json(region.parameters(), define));
  object.emplace_back("ops", map_to_json(region.ops(), write_op));
  object.emplace_back("results", map_to_json(region.results(), use));
  return object;
}

const Json* member(const Json& object, std::string_view name) {
  const Json* found = object.find(name);
  return found && !found->is_null() ? found : nullptr;
}

const Json::Array& items(const Json& object, std::string_view name) {
  static const Json::Array none;
  const Json* found = member(object, name);
  return found ? found->array() : none;
}

template <typename Enum, size_t N>
Enum read_enumerator(const Json& json, const std::string_view (&names)[N], const char* what) {
  const auto* found = std::ranges::find(names, json.text());
  if (found == std::end(names)) fail(Code::InvalidArgument, "unknown ", what, " \"", json.text(), '"');
  return static_cast<Enum>(found - names);
}

Type read_type(const Json& json) {
  Type type{read_enumerator<Type::Kind>(json.is_text() ? json : json["kind"], kKindNames, "kind of type")};
  if (json.is_text()) return type;
  for (const Json& item : items(json, "members")) type.members.push_back(read_type(item));
  if (const Json* element = member(json, "element")) {
    type.element = find_element_type(element->text());
    if (!type.element) fail(Code::InvalidArgument, "unknown element type \"", element->text(), '"');
  }
  if (const Json* dims = member(json, "dims")) type.dims = dims->integers();
  if (const Json* order = member(json, "order")) type.order = order->integers();
  return type;
}

Literal read_literal(const Json& json) {
  if (json.is_null()) return {};
  if (json.is_bool()) return {json.boolean()};
  if (json.is_integer()) return {json.integer()};
  if (json.is_real()) return {json.real()};
  if (json.is_text()) return {json.text()};
  if (json.is_object()) {
    if (const Json* parts = json.find("complex"))
      return {std::complex<double>(parts->at(0).real(), parts->at(1).real())};
    return {json["float"].real()};
  }
  Literal::List list;
  for (const Json& item : json.array()) list.push_back(read_literal(item));
  return {std::move(list)};
}

Attributes read_attributes(const Json& json) {
  Attributes attributes;
  if (const Json* name = member(json, "name")) attributes.name = name->text();
  for (const Json& name : items(json, "arguments")) attributes.argument_names.push_back(name.text());
  if (const Json* aliasing = member(json, "aliasing")) {
    Aliasing& read = attributes.aliasing.emplace();
    for (const Json& position : items(*aliasing, "written")) read.written.push_back(position.integer());
    for (const Json& positions : items(*aliasing, "sources")) read.sources.push_back(positions.integers());
    if (const Json* effects = member(*aliasing, "side_effects")) read.has_side_effects = effects->boolean();
  }
  ModuleStack::Entries modules;
  for (const Json& module : items(json, "modules"))
    modules.emplace_back(module.at(0).text(), module.at(1).text());
  attributes.modules = ModuleStack(std::move(modules));
  if (const Json* literal = member(json, "literal")) attributes.literal = read_literal(*literal);
  if (const Json* index = member(json, "index")) attributes.index = index->integer();
  if (const Json* reason = member(json, "host_reason")) attributes.host_reason = reason->text();
  return attributes;
}

Values read_values(const Json::Array& numbers, const Region& region) {
  Values values;
  for (const Json& number : numbers) {
    if (number.integer() < 0 || number.integer() >= region.value_count())
      fail(Code::InvalidArgument, "value ", number.integer(), " is used before it is defined");
    values.push_back(static_cast<Value>(number.integer()));
  }
  return values;
}

Region read_region(const Json& json) {
  Region region;
  for (const Json& type : items(json, "parameters")) region.add_parameter(read_type(type));
  for (const Json& item : items(json, "ops")) {
    Op op{.opcode = read_enumerator<Opcode>(item["op"], kOpcodeNames, "op"),
          .operands = read_values(items(item, "operands"), region),
          .attributes = read_attributes(item)};
    for (const Json& nested : items(item, "regions")) op.regions.push_back(read_region(nested));
    if (const Json* location = member(item, "location"))
      op.location = std::make_shared<const std::string>(location->text());
    std::vector<Type> types;
    for (const Json& type : items(item, "results")) types.push_back(read_type(type));
    region.append(std::move(op), std::move(types));
  }
  region.set_results(read_values(items(json, "results"), region));
  return region;
}

}  // namespace

Json to_json(const Program& program) {
  Json::Object object{{"version", kVersion}};
  object.emplace_back("weights", map_to_json(program.weights, [](const Weight& weight) {
                        Json::Object entry{{"name", weight.name}, {"type", write_type(weight.type)}};
                        if (weight.storage != -1) entry.emplace_back("storage", weight.storage);
                        return Json(std::move(entry));
                      }));
  object.emplace_back("methods", map_to_json(program.methods, [](const Method& method) {
                        Json::Object entry{{"name", method.name}};
                        entry.emplace_back("body", write_region(method.body));
                        return Json(std::move(entry));
                      }));
  return object;
}

Program program_from_json(const Json& json) {
  if (const int64_t version = json["version"].integer(); version != kVersion) {
    fail(Code::InvalidArgument, "the host program has format version ", version,
         ", but this Ferrule reads version ", kVersion);
  }
  Program program;
  for (const Json& weight : items(json, "weights")) {
    const Json* storage = member(weight, "storage");
    program.weights.push_back(
        {weight["name"].text(), read_type(weight["type"]), storage ? storage->integer() : -1});
  }
  for (const Json& method : items(json, "methods"))
    program.methods.push_back({method["name"].text(), read_region(method["body"])});
  verify(program);
  return program;
}

}  // namespace ferrule::aten
