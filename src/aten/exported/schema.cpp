#include "aten/exported/schema.h"

#include <algorithm>

#include "aten/exported/sympy.h"

namespace ferrule::aten::exported {
namespace {

using Kind = Type::Kind;

struct ScalarType {
  int64_t in_archive;
  int64_t in_c10;
  ElementType element;
};

constexpr ScalarType kScalarTypes[] = {
    {1, 0, ElementType::U8},           {2, 1, ElementType::I8},           {3, 2, ElementType::I16},
    {4, 3, ElementType::I32},          {5, 4, ElementType::I64},          {6, 5, ElementType::F16},
    {7, 6, ElementType::F32},          {8, 7, ElementType::F64},          {10, 9, ElementType::C64},
    {11, 10, ElementType::C128},       {12, 11, ElementType::Bool},       {13, 15, ElementType::BF16},
    {28, 27, ElementType::U16},        {29, 24, ElementType::F8E4M3FN},   {30, 23, ElementType::F8E5M2},
    {31, 26, ElementType::F8E4M3FNUZ}, {32, 25, ElementType::F8E5M2FNUZ}, {33, 44, ElementType::F8E8M0FNU},
    {34, 28, ElementType::U32},        {35, 29, ElementType::U64}};
/// c10's numbers, by the archive's, which start at 1.
constexpr int64_t kLayouts[] = {1, 2, 4, 5, 6, 3, 0};
constexpr int64_t kMemoryFormats[] = {0, 2, 3, 1};

const ScalarType& scalar_type(const Json& code) {
  const auto* found = std::ranges::find(kScalarTypes, code.integer(), &ScalarType::in_archive);
  if (found == std::end(kScalarTypes))
    fail(Code::Unimplemented, "the archive uses the unknown element type ", code.integer());
  return *found;
}

template <size_t N>
int64_t renumber(const Json& code, const int64_t (&numbers)[N], const char* what) {
  if (code.integer() < 1 || code.integer() > static_cast<int64_t>(N))
    fail(Code::Unimplemented, "the archive uses the unknown ", what, ' ', code.integer());
  return numbers[code.integer() - 1];
}

/// Empty unless all are constants.
std::optional<Dims> static_sizes(const Json& sizes) {
  Dims dims;
  for (const Json& size : sizes.array()) {
    const Json* constant = size.find("as_int");
    if (!constant) return std::nullopt;
    dims.push_back(constant->integer());
  }
  return dims;
}

Literal literal_of(const Json& json, const Type& type) {
  if (type.kind == Kind::Bool) return {json.boolean()};
  if (type.kind == Kind::Int) return {json.integer()};
  if (type.kind == Kind::Float) return {json.real()};
  if (type.kind == Kind::String) return {json.text()};
  Literal::List items;
  for (const Json& item : json.array()) items.push_back(literal_of(item, type.members[0]));
  return {std::move(items)};
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    parts.push_back(text.substr(0, text.find(separator)));
    text.remove_prefix(std::min(text.size(), parts.back().size() + 1));
  }
  return parts;
}

std::vector<Literal> keys_of(const Json& names) {
  std::vector<Literal> keys;
  for (const Json& key : names.array()) {
    if (!key.is_text() && !key.is_integer())
      fail(Code::Unimplemented, "the model takes or returns a dict with the key ", key.dump(),
           ", but keys must be strings or integers");
    keys.push_back(key.is_text() ? Literal{key.text()} : Literal{key.integer()});
  }
  return keys;
}

Pytree read_pytree(const Json& spec, const Json* named_tuples) {
  if (spec["type"].is_null()) return {};
  const std::string& type = spec["type"].text();
  Pytree tree{type == "builtins.list" || type == "collections.deque" ? Pytree::Kind::List
                                                                     : Pytree::Kind::Tuple};
  for (const Json& child : spec["children_spec"].array())
    tree.children.push_back(read_pytree(child, named_tuples));
  if (type == "collections.namedtuple" && named_tuples && named_tuples->is_object()) {
    if (const Json* definition = named_tuples->find(spec["context"].text())) {
      for (const Json& field : (*definition)["field_names"].array()) tree.fields.push_back(field.text());
    }
  }
  if (tree.kind == Pytree::Kind::List || type == "builtins.tuple" || type == "collections.namedtuple")
    return tree;

  // The keys of a dict or a Hugging Face output are its context; those of a dataclass come first in it.
  const Json& stored = spec["context"];
  const bool is_nested_json = stored.is_text() && stored.text().starts_with('[');
  const Json context = is_nested_json ? Json::parse(stored.text()) : stored;
  const Json* names = context.is_object() ? context.find("dict_context") : &context;
  const bool is_dict = type.starts_with("builtins.") || type.starts_with("collections.");
  if (!is_dict && names && names->is_array() && !names->array().empty() && names->at(0).is_array())
    names = &names->at(0);
  if (!names || !names->is_array() || names->array().size() != tree.children.size()) return tree;
  tree.kind = Pytree::Kind::Dict;
  tree.keys = keys_of(*names);
  return tree;
}

}  // namespace

const std::pair<std::string, Json>& variant_of(const Json& json) {
  if (json.object().size() != 1)
    fail(Code::InvalidArgument, "expected a JSON object of one member, but found ", json.object().size());
  return json.object().front();
}

/// Axes of one element have no stride to speak of, so they stay where they are.
std::optional<Dims> order_of(const Dims& dims, const Dims& strides) {
  if (strides.size() != dims.size() || contains(strides, 0)) return std::nullopt;
  Dims order = sequence(0, std::ssize(dims));
  Dims moving = order;
  std::erase_if(moving, [&](int64_t axis) { return dims[axis] == 1; });
  std::ranges::stable_sort(moving, std::greater(), [&](int64_t axis) { return strides[axis]; });
  auto next = moving.begin();
  for (int64_t& axis : order) axis = dims[axis] == 1 ? axis : *next++;
  return order;
}

Type tensor_type(const Json& meta) {
  Type type{.kind = Kind::Tensor, .element = scalar_type(meta["dtype"]).element, .dims = Dims()};
  for (const Json& size : meta["sizes"].array()) {
    const Json* constant = size.find("as_int");
    if (constant && constant->integer() < 0)
      fail(Code::InvalidArgument, "a tensor has the extent ", constant->integer());
    type.dims->push_back(constant ? constant->integer() : kUnknownExtent);
  }
  if (const std::optional<Dims> strides = static_sizes(meta["strides"]))
    type.order = order_of(*type.dims, *strides);
  return type;
}

int64_t scalar_type_number(ElementType element) {
  return std::ranges::find(kScalarTypes, element, &ScalarType::element)->in_c10;
}

std::string size_of(const Json& size) {
  const auto& [tag, content] = variant_of(size);
  return tag == "as_int" ? cat(content.integer()) : size_from_srepr(content["expr_str"].text()).value_or("");
}

std::optional<std::pair<Literal, Type>> constant_of(const Json& argument) {
  using Constant = std::pair<Literal, Type>;
  const auto& [tag, content] = variant_of(argument);
  if (tag == "as_none") return Constant{{}, {Kind::None}};
  if (tag == "as_scalar_type") return Constant{{scalar_type(content).in_c10}, {Kind::Int}};
  if (tag == "as_layout") return Constant{{renumber(content, kLayouts, "layout")}, {Kind::Int}};
  if (tag == "as_memory_format")
    return Constant{{renumber(content, kMemoryFormats, "memory format")}, {Kind::Int}};
  if (tag == "as_complex")
    return Constant{{std::complex(content["real"].real(), content["imag"].real())}, {Kind::Complex}};
  // Wherever the program was traced, its host is now the processor.
  if (tag == "as_device") return Constant{{content["type"] == "meta" ? "meta" : "cpu"}, {Kind::Device}};
  if (tag == "as_sym_int" || tag == "as_sym_bool" || tag == "as_sym_float" || tag == "as_optional_tensor")
    return constant_of(content);
  constexpr std::pair<std::string_view, Kind> kPlain[] = {
      {"as_bool", Kind::Bool}, {"as_int", Kind::Int}, {"as_float", Kind::Float}, {"as_string", Kind::String}};
  for (const auto& [name, kind] : kPlain) {
    if (!tag.starts_with(name)) continue;
    const std::string_view suffix = std::string_view(tag).substr(name.size());
    Type type{kind};
    if (suffix == "s" || suffix == "_lists") type = {Kind::List, {type}};
    if (suffix == "_lists") type = {Kind::List, {type}};
    if (suffix.empty() || type.kind == Kind::List) return Constant{literal_of(content, type), type};
  }
  return std::nullopt;
}

const std::string* value_name(const Json& argument) {
  const auto& [tag, content] = variant_of(argument);
  if (tag == "name" || tag == "as_name") return &content.text();
  const bool is_single = tag == "as_tensor" || tag == "as_sym_int" || tag == "as_sym_bool" ||
                         tag == "as_sym_float" || tag == "as_optional_tensor";
  return is_single ? value_name(content) : nullptr;
}

std::string operator_name(const std::string& target) {
  constexpr std::string_view kPrefix = "torch.ops.";
  const size_t dot = target.find('.', kPrefix.size());
  if (!target.starts_with(kPrefix) || dot == std::string::npos) return target;
  std::string name = std::string(target).replace(dot, 1, "::").substr(kPrefix.size());
  if (name.ends_with(".default")) name.resize(name.rfind('.'));
  return name;
}

Location location_of(const Json& metadata) {
  const Json* trace = metadata.find("stack_trace");
  if (!trace) return nullptr;
  std::string location;
  bool is_users = false;
  for (std::string_view line : split(trace->text(), '\n')) {
    // File "model.py", line 12, in forward
    const std::vector<std::string_view> parts = split(line, '"');
    if (parts.size() < 3 || !parts[0].ends_with("File ") || !parts[2].starts_with(", line ")) continue;
    if (parts[1].starts_with("<eval_with_key>")) continue;
    const bool is_pytorchs =
        parts[1].starts_with("torch/") || parts[1].find("-packages/torch/") != std::string_view::npos;
    if (is_pytorchs && is_users) continue;
    is_users = !is_pytorchs;
    const std::string_view number = parts[2].substr(std::string_view(", line ").size());
    location = cat(parts[1], ':', number.substr(0, number.find(',')));
  }
  return location.empty() ? nullptr : std::make_shared<const std::string>(std::move(location));
}

ModuleStack::Entries modules_of(const Json& metadata) {
  ModuleStack::Entries modules;
  const Json* stack = metadata.find("nn_module_stack");
  if (!stack) return modules;
  for (std::string_view entry : split(stack->text(), ';')) {
    const std::vector<std::string_view> parts = split(entry, ',');  // key, path, class
    if (parts.size() >= 3 && !parts.back().starts_with("_empty_nn_module_stack"))
      modules.emplace_back(parts[parts.size() - 2], parts.back());
  }
  return modules;
}

Pytree parse_pytree(const std::string& text, const Json* named_tuples) {
  const Json spec = Json::parse(text);
  if (const int64_t version = spec.at(0).integer(); version != 1)
    fail(Code::Unimplemented, "the archive's pytrees have version ", version,
         ", but this Ferrule reads version 1");
  return read_pytree(spec.at(1), named_tuples);
}

}  // namespace ferrule::aten::exported
