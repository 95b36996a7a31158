#include "stablehlo/text/attribute_parser.h"

#include <algorithm>
#include <bit>
#include <map>

#include "stablehlo/text/literals.h"

namespace ferrule::stablehlo::text {
namespace {

using syntax::Attribute;
using TypeKind = syntax::Type::Kind;

/// Attributes that consist of named fields.
constexpr std::string_view kStructures[] = {
    "chlo.ragged_dot",  "stablehlo.channel_handle",       "stablehlo.dot",
    "stablehlo.gather", "stablehlo.output_operand_alias", "stablehlo.scatter"};

bool is_real_scalar(const syntax::Type& type) {
  return type.kind == TypeKind::Scalar && !is_complex(*type.element) && type.element != ElementType::Token;
}

/// Whether a word is a builtin type's, such as "f32", "i7" or "tensor".
bool names_type(std::string_view word) {
  for (std::string_view name : {"tensor", "tuple", "complex", "memref", "vector", "index", "none"}) {
    if (word == name) return true;
  }
  const size_t digit = word.find_first_of("0123456789");
  if (digit == std::string_view::npos) return false;
  const std::string_view prefix = word.substr(0, digit);
  return prefix == "i" || prefix == "si" || prefix == "ui" || prefix == "f" || prefix == "bf" ||
         prefix == "tf";
}

}  // namespace

const syntax::Type* AttributeParser::type() {
  const Nesting nesting(depth_);
  if (in_.peek() == '!') return dialect_type();
  if (in_.peek() != '(') return program_.keep(named_type());
  syntax::Type function{.kind = TypeKind::Function, .members = result_types()};
  in_.expect("->");
  function.results = result_types();
  return program_.keep(std::move(function));
}

SyntaxTypes AttributeParser::types() {
  SyntaxTypes all{type()};
  while (in_.accept(",")) all.push_back(type());
  return all;
}

SyntaxTypes AttributeParser::result_types() {
  return in_.peek() == '(' ? type_list("(", ")") : SyntaxTypes{type()};
}

SyntaxTypes AttributeParser::type_list(std::string_view open, std::string_view close) {
  SyntaxTypes all;
  in_.list(open, close, [&] { all.push_back(type()); });
  return all;
}

syntax::Type AttributeParser::named_type() {
  const size_t start = in_.offset();
  const std::string_view name = in_.at_word() ? in_.word() : "";
  if (name == "tensor") return tensor_type();
  if (name == "index") return syntax::Type::scalar(ElementType::I64);
  if (name == "tuple") return syntax::Type::aggregate(TypeKind::Tuple, type_list("<", ">"));
  if (name == "complex") {
    in_.expect("<");
    const syntax::Type* part = type();
    in_.expect(">");
    return syntax::Type::complex(*part);
  }
  if (!names_type(name)) {
    in_.seek(start);
    in_.expected("a type");
  }
  if (const auto element = find_element_type(name.substr(name.starts_with("si")))) {
    return syntax::Type::scalar(*element);
  }
  if (in_.peek() == '<') in_.group();
  return syntax::Type::opaque(name);
}

syntax::Type AttributeParser::tensor_type() {
  in_.expect("<");
  std::optional<Dims> dims;
  if (in_.accept("*")) {
    in_.expect("x");
  } else {
    dims.emplace();
    while (in_.at_digit() || in_.peek() == '?') {
      dims->push_back(in_.accept("?") ? syntax::kDynamic : in_.digits());
      in_.expect("x");
    }
  }
  const syntax::Type* element = type();
  if (in_.accept(",")) attribute();  // An encoding only bounds the dynamic extents.
  in_.expect(">");
  return syntax::Type::tensor(*element, std::move(dims));
}

/// As in "<i8:f32, 0.5:1>" and "<u8<1:255>:f32:0, {0.5:128, 0.25}>".
syntax::Type AttributeParser::quantised_type() {
  const size_t start = in_.offset();
  const auto skip = [&](std::string_view description) {
    in_.seek(start);
    in_.group();
    return syntax::Type::opaque(description);
  };
  const auto next = [&](ElementType element) { return number_bits(in_, in_.number(), element); };
  const auto integer = [&] { return static_cast<int64_t>(next(ElementType::I64)); };
  in_.expect("<");
  const std::string_view name = in_.word();
  const std::optional<ElementType> storage =
      find_element_type(cat('i', name.substr(std::min(name.find_first_not_of("siu"), name.size()))));
  if (!storage) return skip("quantised with unusual element types");
  syntax::Quantisation parameters{.least = INT64_MIN, .most = INT64_MAX};
  if (in_.accept("<")) {
    parameters.least = integer();
    in_.expect(":");
    parameters.most = integer();
    in_.expect(">");
  }
  in_.expect(":");
  const syntax::Type* expressed = type();
  if (in_.accept(":")) {
    if (in_.peek() == '{') return skip("quantised in blocks");
    parameters.axis = in_.digits();
  }
  in_.expect(",");
  const auto pair = [&] {
    parameters.scales.push_back(std::bit_cast<double>(next(ElementType::F64)));
    parameters.zero_points.push_back(in_.accept(":") ? integer() : 0);
  };
  if (parameters.axis) {
    in_.list("{", "}", pair);
  } else {
    pair();
  }
  in_.expect(">");
  return syntax::Type::quantised(!name.starts_with('u'), syntax::Type::scalar(*storage), *expressed,
                                 std::move(parameters));
}

const syntax::Type* AttributeParser::dialect_type() {
  const std::string_view name = in_.name('!');
  if (name == "stablehlo.token") return program_.keep(syntax::Type::scalar(ElementType::Token));
  if (name == "stablehlo.future") {
    return program_.keep(syntax::Type::aggregate(TypeKind::Future, type_list("<", ">")));
  }
  if (name == "quant.uniform") return program_.keep(quantised_type());
  if (in_.peek() == '<') {
    in_.group();
  } else if (name.find('.') == std::string_view::npos) {
    const auto alias = type_aliases_.find(name);
    if (alias == type_aliases_.end()) in_.error("the type !", name, " is not defined");
    return alias->second;
  }
  return program_.keep(syntax::Type::opaque(name));
}

const Attribute* AttributeParser::attribute(bool typed) {
  const Nesting nesting(depth_);
  switch (in_.peek()) {
    case '{': return dictionary();
    case '@': return symbol();
    case '#': return dialect_attribute();
    case '<': return program_.keep(Attribute::opaque(in_.group()));
    case '"': {
      const Attribute* text = program_.keep(Attribute::string(string()));
      if (typed && in_.accept(":")) type();
      return text;
    }
    case '[': {
      Entries items;
      in_.list("[", "]", [&] { items.push_back({{}, attribute()}); });
      return program_.keep(Attribute::array(std::move(items)));
    }
    case '(':
    case '!': return program_.keep(Attribute{Attribute::Kind::Type, type()});
    default: return program_.keep(in_.at_word() ? named_attribute(typed) : number(typed));
  }
}

Attribute AttributeParser::named_attribute(bool typed) {
  const size_t start = in_.offset();
  const std::string_view word = in_.word();
  if (word == "dense") return dense_elements();
  if (word == "array") return dense_array();
  if (word == "dense_resource") return dense_resource();
  if (word == "unit") return {Attribute::Kind::Unit};
  if (word == "true" || word == "false") {
    return Attribute::number(*program_.keep(syntax::Type::scalar(ElementType::Bool)), word == "true");
  }
  if (names_type(word)) {
    in_.seek(start);
    return {Attribute::Kind::Type, type()};
  }
  if (in_.peek() != '<' && word != "loc") return Attribute::string(word);
  const std::string_view contents = in_.group();
  if (typed && in_.accept(":")) type();
  return Attribute::opaque(contents);
}

Attribute AttributeParser::number(bool typed) {
  if (!in_.at_digit() && in_.peek() != '-') in_.expected("an attribute");
  const std::string_view token = in_.number();
  const ElementType usual = token.find('.') == std::string_view::npos ? ElementType::I64 : ElementType::F64;
  const syntax::Type* scalar = typed && in_.accept(":") ? type() : program_.keep(syntax::Type::scalar(usual));
  if (scalar->kind == TypeKind::Opaque) return Attribute::opaque(token);
  if (!is_real_scalar(*scalar)) in_.error("a number must have an integer or float type");
  return Attribute::number(*scalar, number_bits(in_, token, *scalar->element));
}

Attribute AttributeParser::dense_elements() {
  // The type, which says how to read the elements, comes after them.
  const size_t start = in_.offset();
  const std::string_view literal = in_.group();
  in_.expect(":");
  const syntax::Type* tensor = type();
  if (!tensor->element) return {Attribute::Kind::Opaque, tensor, {}, literal};
  const std::optional<Type> shape = tensor->to_static();
  if (!shape || tensor->kind != TypeKind::Tensor) in_.error("a constant must be a tensor of static shape");
  const size_t end = in_.offset();
  in_.seek(start);
  in_.expect("<");
  Attribute elements = in_.peek() == '"' ? Attribute::from_bytes(*tensor, unhex(in_, in_.quoted()))
                                         : Attribute{Attribute::Kind::Numbers, tensor,
                                                     read_elements(in_, *shape, literal.size())};
  in_.expect(">");
  in_.seek(end);
  return elements;
}

Attribute AttributeParser::dense_array() {
  in_.expect("<");
  const syntax::Type* element = type();
  if (!is_real_scalar(*element)) in_.error("an array must have an integer or float type");
  std::string bytes;
  Tensor item(*element->to_static());
  int64_t count = 0;
  for (; in_.accept(count == 0 ? ":" : ","); ++count) {
    read_element(in_, item, 0);
    bytes.append(reinterpret_cast<const char*>(item.data()), item.type().bytes());
  }
  in_.expect(">");
  const syntax::Type* vector = program_.keep(syntax::Type::tensor(*element, Dims{count}));
  return {Attribute::Kind::Numbers, vector, Tensor(*vector->to_static(), bytes.data())};
}

Attribute AttributeParser::dense_resource() {
  constexpr size_t kAlignmentBytes = 4;
  in_.expect("<");
  const std::string_view name = in_.peek() == '"' ? in_.quoted() : in_.word();
  if (resources_.empty()) index_resources();
  const auto resource = resources_.find(name);
  if (resource == resources_.end()) in_.error("the data of the resource '", name, "' is not in the program");
  budget_.spend_bytes(resource->second.size());
  const std::string bytes = unhex(in_, resource->second);
  if (bytes.size() < kAlignmentBytes) in_.error("the resource '", name, "' is too short");
  in_.expect(">");
  in_.expect(":");
  const syntax::Type* tensor = type();
  if (!tensor->element) return {Attribute::Kind::Opaque, tensor, {}, resource->second};
  return Attribute::from_bytes(*tensor, std::string_view(bytes).substr(kAlignmentBytes));
}

void AttributeParser::index_resources() {
  const size_t metadata = in_.text().rfind("{-#");
  if (metadata == std::string_view::npos) return;
  const size_t resume = in_.offset();
  in_.seek(metadata);
  const auto keyed = [&](std::string_view open, std::string_view close, const auto& value) {
    in_.list(open, close, [&] {
      const std::string_view key = in_.peek() == '"' ? in_.quoted() : in_.word();
      in_.expect(":");
      value(key);
    });
  };
  keyed("{-#", "#-}", [&](std::string_view section) {
    if (section != "dialect_resources") return void(in_.group());
    keyed("{", "}", [&](std::string_view) {
      keyed("{", "}", [&](std::string_view name) { resources_[name] = in_.quoted(); });
    });
  });
  in_.seek(resume);
}

const Attribute* AttributeParser::dialect_attribute() {
  const std::string_view name = in_.name('#');
  if (in_.peek() != '<') {
    if (const auto alias = attribute_aliases_.find(name); alias != attribute_aliases_.end())
      return alias->second;
    if (name.find('.') == std::string_view::npos) in_.error("the attribute #", name, " is not defined");
    return program_.keep(Attribute::opaque(name));
  }
  if (std::ranges::find(kStructures, name) != std::end(kStructures)) return program_.keep(fields());
  if (name == "stablehlo") {
    // An enumerator, after the name of its enumeration.
    in_.expect("<");
    in_.word();
    const Attribute* enumerator = program_.keep(Attribute::string(in_.word()));
    in_.expect(">");
    return enumerator;
  }
  if (name == "stablehlo.conv") {
    Entries entries;
    in_.expect("<");
    convolution_dimensions(entries);
    in_.expect(">");
    return program_.keep(Attribute::dictionary(std::move(entries)));
  }
  return program_.keep(Attribute::opaque(in_.group()));
}

Attribute AttributeParser::fields() {
  Entries entries;
  in_.expect("<");
  while (!in_.accept(">")) {
    const std::string_view name = in_.word();
    in_.expect("=");
    entries.push_back({name, attribute()});
    if (in_.peek() != '>') in_.expect(",");
  }
  return Attribute::dictionary(std::move(entries));
}

void AttributeParser::convolution_dimensions(Entries& entries) {
  if (in_.accept_word("raw")) {
    while (in_.at_word()) {
      const std::string_view name = in_.word();
      in_.expect("=");
      entries.push_back({name, attribute()});
      in_.accept(",");
    }
    return;
  }
  constexpr std::string_view kNames[3][3] = {
      {"input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions"},
      {"kernel_input_feature_dimension", "kernel_output_feature_dimension", "kernel_spatial_dimensions"},
      {"output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions"}};
  convolution_layout(entries, "bf", kNames[0]);
  in_.expect("x");
  convolution_layout(entries, "io", kNames[1]);
  in_.expect("->");
  convolution_layout(entries, "bf", kNames[2]);
}

void AttributeParser::convolution_layout(Entries& entries, std::string_view letters,
                                         std::span<const std::string_view, 3> names) {
  std::map<int64_t, int64_t> spatial;
  int64_t axis = 0;
  in_.list("[", "]", [&] {
    if (in_.accept(letters.substr(0, 1))) {
      entries.push_back({names[0], program_.integer(axis)});
    } else if (in_.accept(letters.substr(1))) {
      entries.push_back({names[1], program_.integer(axis)});
    } else {
      spatial[in_.digits()] = axis;
    }
    ++axis;
  });
  Dims axes;
  for (const auto [number, position] : spatial) {
    if (number != std::ssize(axes)) in_.error("spatial dimension ", axes.size(), " is missing");
    axes.push_back(position);
  }
  entries.push_back({names[2], program_.integers(axes)});
}

void AttributeParser::dictionary(Entries& entries) {
  in_.list("{", "}", [&] {
    const std::string_view name = in_.peek() == '"' ? string() : in_.word();
    entries.push_back(
        {name, in_.accept("=") ? attribute() : program_.keep(Attribute{Attribute::Kind::Unit})});
  });
}

const Attribute* AttributeParser::dictionary() {
  Entries entries;
  dictionary(entries);
  return program_.keep(Attribute::dictionary(std::move(entries)));
}

const Attribute* AttributeParser::symbol() {
  in_.expect("@");
  return program_.keep(Attribute::string(in_.peek() == '"' ? string() : in_.word()));
}

std::string_view AttributeParser::string() {
  const std::string_view quoted = in_.quoted();
  return quoted.find('\\') == std::string_view::npos ? quoted : program_.keep(unescape(in_, quoted));
}

void AttributeParser::alias_definition() {
  const char sigil = in_.peek();
  const std::string_view name = in_.name(sigil);
  in_.expect("=");
  if (sigil == '!') {
    const syntax::Type* aliased = type();
    type_aliases_[name] = aliased;
  } else if (in_.accept_word("loc")) {
    location_aliases_[name] = {in_.offset()};
    attribute_aliases_[name] = program_.keep(Attribute::opaque(in_.group()));
  } else {
    const Attribute* aliased = attribute();
    attribute_aliases_[name] = aliased;
  }
}

ir::Location AttributeParser::location() {
  in_.expect("(");
  ir::Location inner = bare_location();
  in_.expect(")");
  return inner;
}

ir::Location AttributeParser::bare_location() {
  const Nesting nesting(depth_);
  if (in_.peek() == '#') return aliased_location();
  if (in_.accept_word("unknown")) return nullptr;
  ir::Location first;
  if (in_.accept_word("callsite")) {
    const size_t start = in_.offset();
    in_.expect("(");
    first = bare_location();
    in_.expect_word("at");
    if (!first) first = bare_location();
    // The callers, which may be many, are read only where they are needed.
    if (in_.accept(")")) return first;
    in_.seek(start);
    budget_.spend_bytes(in_.group().size());
    return first;
  }
  if (in_.accept_word("fused")) {
    if (in_.peek() == '<') in_.group();
    in_.list("[", "]", [&] {
      const ir::Location part = bare_location();
      if (!first) first = part;
    });
    return first;
  }
  const std::string_view name = string();
  if (in_.peek() == '(') return location();
  if (!in_.accept(":")) return nullptr;
  const int64_t line = in_.digits();
  const int64_t column = in_.accept(":") ? in_.digits() : 0;
  if (in_.accept_word("to")) {
    if (in_.at_digit()) in_.digits();
    in_.expect(":");
    in_.digits();
  }
  return syntax::make_location(name, line, column);
}

ir::Location AttributeParser::aliased_location() {
  const std::string_view name = in_.name('#');
  const auto found = location_aliases_.find(name);
  if (found == location_aliases_.end()) in_.error("the location #", name, " is not defined");
  LocationAlias& alias = found->second;
  if (!alias.resolved) {
    alias.resolved = nullptr;  // So that a location that contains itself ends.
    const size_t resume = in_.offset();
    in_.seek(alias.offset);
    alias.resolved = location();
    in_.seek(resume);
  }
  return *alias.resolved;
}

}  // namespace ferrule::stablehlo::text
