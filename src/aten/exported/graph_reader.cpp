#include "aten/exported/graph_reader.h"

#include <algorithm>

#include "aten/exported/autocast.h"
#include "aten/exported/schema.h"
#include "aten/names.h"

namespace ferrule::aten::exported {
namespace {

using Kind = Type::Kind;

constexpr std::string_view kHigherOrder = "higher_order::";
constexpr std::string_view kGpuAttention[] = {"aten::_scaled_dot_product_cudnn_attention",
                                              "aten::_scaled_dot_product_efficient_attention",
                                              "aten::_scaled_dot_product_flash_attention"};

/// The type of an Argument that is a list of values, if it is one.
std::optional<Type> list_type(const std::string& tag) {
  const Type tensor{Kind::Tensor};
  const auto list_of = [](Type item) { return Type{Kind::List, {std::move(item)}}; };
  if (tag == "as_tensors") return list_of(tensor);
  if (tag == "as_optional_tensors") return list_of({Kind::Optional, {tensor}});
  if (tag == "as_sym_ints") return list_of({Kind::Int});
  if (tag == "as_sym_bools") return list_of({Kind::Bool});
  if (tag == "as_sym_floats") return list_of({Kind::Float});
  return std::nullopt;
}

/// The single values among Arguments, with lists spelt out.
std::vector<const Json*> flat_arguments(std::span<const Json> arguments) {
  std::vector<const Json*> flat;
  for (const Json& argument : arguments) {
    const auto& [tag, content] = variant_of(argument);
    if (!list_type(tag)) {
      flat.push_back(&argument);
      continue;
    }
    for (const Json& item : content.array()) flat.push_back(&item);
  }
  return flat;
}

[[noreturn]] void refuse_higher_order(const Op& op) {
  fail(Code::Unimplemented, "the archive uses ", describe(op),
       ", which Ferrule cannot read; of the higher-order operators it reads cond and while_loop");
}

}  // namespace

GraphReader::GraphReader(const Json& graph, Region& region, Location location, bool is_autocast)
    : graph_(graph), region_(region), location_(std::move(location)), is_autocast_(is_autocast) {
  constexpr std::pair<const char*, Kind> kTables[] = {{"tensor_values", Kind::Tensor},
                                                      {"sym_int_values", Kind::Int},
                                                      {"sym_bool_values", Kind::Bool},
                                                      {"sym_float_values", Kind::Float}};
  for (const auto& [table, kind] : kTables) {
    const Json* entries = graph.find(table);
    if (!entries) continue;
    for (const auto& [name, meta] : entries->object()) declarations_.emplace(name, Declaration{kind, &meta});
  }
}

Type GraphReader::type_of(const Json& argument) const {
  if (auto constant = constant_of(argument)) return std::move(constant->second);
  const std::string* name = value_name(argument);
  if (!name)
    fail(Code::Unimplemented, "the archive holds an argument of the unsupported kind ",
         variant_of(argument).first);
  const auto found = declarations_.find(*name);
  if (found == declarations_.end())
    fail(Code::InvalidArgument, "the exported graph gives no type for ", *name);
  return found->second.kind == Kind::Tensor ? tensor_type(*found->second.meta) : Type{found->second.kind};
}

const Json* GraphReader::meta_of(const Json& argument) const {
  const std::string* name = value_name(argument);
  const auto found = name ? declarations_.find(*name) : declarations_.end();
  const bool has_sizes =
      found != declarations_.end() && (found->second.kind == Kind::Tensor || found->second.kind == Kind::Int);
  return has_sizes ? found->second.meta : nullptr;
}

void GraphReader::define(const Json& argument, Value value) {
  if (const std::string* name = value_name(argument)) values_[*name] = value;
}

Values GraphReader::read_body(size_t token_count) {
  for (const Json& node : graph_["nodes"].array()) read_node(node);
  Values outputs;
  const std::vector<const Json*> flat = flat_arguments(graph_["outputs"].array());
  for (size_t i = token_count; i < flat.size(); ++i) outputs.push_back(use(*flat[i]));
  return outputs;
}

Value GraphReader::add(Op op, Type type) { return region_.append(std::move(op), {std::move(type)}).result(); }

Value GraphReader::use(const Json& argument) {
  if (auto constant = constant_of(argument)) {
    // Most of a graph would be repeats of these. A list is a new one each time.
    Value unshared = -1;
    Value& value = constant->second.kind == Kind::List
                       ? unshared
                       : constants_.try_emplace(argument.dump(), -1).first->second;
    if (value < 0)
      value = add({.opcode = Opcode::Constant, .attributes = {.literal = std::move(constant->first)}},
                  std::move(constant->second));
    return value;
  }
  const auto& [tag, content] = variant_of(argument);
  if (std::optional<Type> type = list_type(tag))
    return add({.opcode = Opcode::MakeList, .operands = use_items(argument)}, std::move(*type));
  const std::string* name = value_name(argument);
  if (!name) fail(Code::Unimplemented, "the archive holds an argument of the unsupported kind ", tag);
  const auto found = values_.find(*name);
  if (found == values_.end())
    fail(Code::InvalidArgument, "the exported graph uses ", *name, " before it is defined");
  Type type = region_.type(found->second);
  if (!cast_ || !type.element || type.element == cast_ || !is_autocast_eligible(*type.element))
    return found->second;
  type.element = cast_;
  const Value dtype =
      add({.opcode = Opcode::Constant, .attributes = {.literal = {scalar_type_number(*cast_)}}}, {Kind::Int});
  return add({.opcode = Opcode::Call,
              .operands = {found->second, dtype},
              .attributes = {.name = "aten::_to_copy", .argument_names = {"self", "dtype"}},
              .location = location_},
             std::move(type));
}

Values GraphReader::use_items(const Json& list) {
  Values values;
  const auto& [tag, content] = variant_of(list);
  for (const Json& item : content.array()) {
    // The items of "as_ints" are each "as_int".
    values.push_back(list_type(tag) ? use(item) : use(Json::Object{{tag.substr(0, tag.size() - 1), item}}));
  }
  return values;
}

void GraphReader::read_node(const Json& node) {
  if (ModuleStack::Entries modules = modules_of(node["metadata"]); modules != modules_.entries())
    modules_ = ModuleStack(std::move(modules));
  Op op{.opcode = Opcode::Call,
        .attributes = {.name = operator_name(node["target"].text()), .modules = modules_},
        .location = location_of(node["metadata"])};
  if (!op.location) op.location = location_;
  if (op.attributes.name == "higher_order::with_effects") return read_effect(node, std::move(op));
  if (std::ranges::count(kGpuAttention, op.attributes.name) > 0) return read_attention(node, std::move(op));
  if (!op.attributes.name.starts_with(kHigherOrder))
    return read_call(node["inputs"].array(), node["outputs"].array(), std::move(op));
  const std::string what = describe(op);
  const Values results = read_higher_order(node, std::move(op));
  const std::vector<const Json*> outputs = flat_arguments(node["outputs"].array());
  // An operator that returns nothing is written as returning None.
  if (results.empty() &&
      std::ranges::none_of(outputs, [](const Json* output) { return value_name(*output); }))
    return;
  if (outputs.size() != results.size())
    fail(Code::InvalidArgument, what, " has ", results.size(), " results, but the archive names ",
         outputs.size());
  for (size_t i = 0; i < results.size(); ++i) define(*outputs[i], results[i]);
}

/// It takes a token, an operator and its arguments, and returns a token and the operator's results.
void GraphReader::read_effect(const Json& node, Op op) {
  op.attributes.name = operator_name(node["inputs"].at(1)["arg"]["as_operator"].text());
  if (op.attributes.name.starts_with(kHigherOrder)) refuse_higher_order(op);
  op.attributes.aliasing = Aliasing{.has_side_effects = true};
  const std::span<const Json> outputs = node["outputs"].array();
  read_call(std::span(node["inputs"].array()).subspan(2), outputs.subspan(outputs.empty() ? 0 : 1),
            std::move(op));
}

/// Decomposing on a GPU chooses a kernel that the processor lacks. Its further results serve only gradients.
void GraphReader::read_attention(const Json& node, Op op) {
  op.attributes.name = "aten::scaled_dot_product_attention";
  Json::Array inputs;
  for (const Json& input : node["inputs"].array()) {
    const Json& name = input["name"];
    if (name != "compute_log_sumexp" && name != "return_debug_mask")
      inputs.emplace_back(
          Json::Object{{"name", name == "attn_bias" ? "attn_mask" : name}, {"arg", input["arg"]}});
  }
  inputs.emplace_back(Json::Object{{"name", "enable_gqa"}, {"arg", Json::Object{{"as_bool", true}}}});
  read_call(inputs, {&node["outputs"].at(0), 1}, std::move(op));
}

std::optional<ElementType> GraphReader::cast_for(const Op& op, std::span<const Json> inputs,
                                                 std::span<const Json> outputs) const {
  const auto elements_of = [&](std::span<const Json> arguments) {
    std::vector<ElementType> elements;
    for (const Json* argument : flat_arguments(arguments)) {
      if (const std::optional<ElementType> element = type_of(*argument).element) elements.push_back(*element);
    }
    return elements;
  };
  Json::Array arguments;
  for (const Json& input : inputs) {
    if (arguments.emplace_back(input["arg"]).find("as_scalar_type")) return std::nullopt;
  }
  return autocast_target(op.attributes.name, elements_of(arguments), elements_of(outputs));
}

void GraphReader::read_call(std::span<const Json> inputs, std::span<const Json> outputs, Op op) {
  Attributes& attributes = op.attributes;
  const bool has_schema = attributes.name.find("::") != std::string::npos;
  if (is_autocast_) cast_ = cast_for(op, inputs, outputs);
  for (const Json& input : inputs) {
    op.operands.push_back(use(input["arg"]));
    if (has_schema) attributes.argument_names.push_back(input["name"].text());
  }
  cast_.reset();
  if (attributes.name.starts_with("aten::_assert_async") || attributes.name == "aten::_assert_scalar")
    attributes.aliasing = Aliasing{.has_side_effects = true};
  std::vector<Type> types;
  for (const Json& output : outputs) {
    std::optional<Type> list = list_type(variant_of(output).first);
    types.push_back(list ? std::move(*list) : type_of(output));
  }
  const Location location = op.location;
  const Values results = region_.append(std::move(op), std::move(types)).results;
  for (size_t i = 0; i < results.size(); ++i) {
    const auto& [tag, content] = variant_of(outputs[i]);
    define(outputs[i], results[i]);
    if (!list_type(tag)) continue;
    std::vector<Type> item_types;
    for (const Json& item : content.array()) item_types.push_back(type_of(item));
    const Values& items =
        region_
            .append({.opcode = Opcode::Unpack, .operands = {results[i]}, .location = location},
                    std::move(item_types))
            .results;
    for (size_t j = 0; j < items.size(); ++j) define(content.at(j), items[j]);
  }
}

Values GraphReader::read_higher_order(const Json& node, Op op) {
  const Json& inputs = node["inputs"];
  const auto argument = [&](size_t position) -> const Json& { return inputs.at(position)["arg"]; };
  const auto add_operands = [&](size_t position) {
    const Values items = use_items(argument(position));
    op.operands.insert(op.operands.end(), items.begin(), items.end());
  };
  const std::string name = op.attributes.name.substr(kHigherOrder.size());
  // Nothing here records gradients.
  if (name == "wrap_with_set_grad_enabled") return read_inline(inputs.array(), 1, op.location, is_autocast_);
  if (name == "wrap_with_autocast")
    return read_inline(inputs.array(), 4, op.location, is_autocast_ || argument(2)["as_bool"].boolean());
  if (name == "cond") {
    op.opcode = Opcode::If;
    op.operands = {use(argument(0))};
    add_operands(3);
    op.regions = {read_region(argument(1), op.location), read_region(argument(2), op.location)};
  } else if (name == "while_loop") {
    op.opcode = Opcode::While;
    add_operands(2);
    add_operands(3);
    op.regions = {read_region(argument(0), op.location), read_region(argument(1), op.location)};
  } else {
    refuse_higher_order(op);
  }
  op.attributes.name.clear();
  std::vector<Type> types;
  for (const Json* output : flat_arguments(node["outputs"].array())) types.push_back(type_of(*output));
  if (op.regions.back().results().empty()) types.clear();
  return region_.append(std::move(op), std::move(types)).results;
}

Values GraphReader::read_inline(const Json::Array& inputs, size_t graph_position, const Location& location,
                                bool is_autocast) {
  if (graph_position >= inputs.size()) fail(Code::InvalidArgument, "a higher-order operator lacks its graph");
  const Json& graph = inputs[graph_position]["arg"]["as_graph"]["graph"];
  const Json::Array& parameters = graph["inputs"].array();
  const size_t given = inputs.size() - graph_position - 1;
  if (parameters.size() != given)
    fail(Code::InvalidArgument, "a nested graph takes ", parameters.size(), " arguments, but is given ",
         given);
  GraphReader reader(graph, region_, location, is_autocast);
  for (size_t i = 0; i < given; ++i) reader.define(parameters[i], use(inputs[graph_position + 1 + i]["arg"]));
  return reader.read_body();
}

Region GraphReader::read_region(const Json& argument, const Location& location) const {
  const Json& graph = argument["as_graph"]["graph"];
  Region region;
  GraphReader reader(graph, region, location, is_autocast_);
  for (const Json* input : flat_arguments(graph["inputs"].array()))
    reader.define(*input, region.add_parameter(reader.type_of(*input)));
  region.set_results(reader.read_body());
  return region;
}

}  // namespace ferrule::aten::exported
