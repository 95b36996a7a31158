#include "stablehlo/write/tree_builder.h"

namespace ferrule::stablehlo {

using syntax::Attribute;
using TypeKind = syntax::Type::Kind;

const syntax::Type* TreeBuilder::type(const Type& type) {
  const TypeKind kind = type.element == ElementType::Token ? TypeKind::Scalar : TypeKind::Tensor;
  return program_.keep(syntax::Type{kind, type.element, {}, type.dims});
}

const Attribute* TreeBuilder::scalar(ElementType element, uint64_t bits) {
  return program_.keep(Attribute::number(*program_.keep(syntax::Type::scalar(element)), bits));
}

const Attribute* TreeBuilder::tensor(const Tensor& value) {
  return program_.keep(Attribute{Attribute::Kind::Numbers, type(value.type()), value});
}

const Attribute* TreeBuilder::text(std::string value) {
  return program_.keep(Attribute::string(program_.keep(std::move(value))));
}

const Attribute* TreeBuilder::array(const std::vector<const Attribute*>& items) {
  Entries entries;
  for (const Attribute* item : items) entries.push_back({{}, item});
  return program_.keep(Attribute::array(std::move(entries)));
}

const Attribute* TreeBuilder::dictionary(Entries entries) {
  return program_.keep(Attribute::dictionary(std::move(entries)));
}

void TreeBuilder::add_function(std::string name, bool is_public, syntax::Region body,
                               const Attribute* parameter_annotations, const Attribute* result_annotations) {
  syntax::Type signature{TypeKind::Function};
  for (syntax::Value value : body.parameters) signature.members.push_back(program_.value_types[value]);
  for (syntax::Value value : body.ops.back().operands)
    signature.results.push_back(program_.value_types[value]);
  const Attribute function_type{Attribute::Kind::Type, program_.keep(std::move(signature))};
  Entries entries{{"function_type", program_.keep(function_type)},
                  {"sym_name", text(std::move(name))},
                  {"sym_visibility", text(is_public ? "public" : "private")}};
  if (parameter_annotations) entries.push_back({"arg_attrs", parameter_annotations});
  if (result_annotations) entries.push_back({"res_attrs", result_annotations});
  syntax::Op function{.name = "func", .attributes = dictionary(std::move(entries))};
  function.regions.push_back(std::move(body));
  program_.module.regions[0].ops.push_back(std::move(function));
}

syntax::Program empty_program(std::string name, size_t input_size) {
  syntax::Program program(input_size);
  program.set_top_level({});
  TreeBuilder make(program);
  program.module.properties = make.dictionary({{"sym_name", make.text(std::move(name))}});
  return program;
}

}  // namespace ferrule::stablehlo
