// Makes the parts of a syntax tree.
#pragma once

#include "stablehlo/syntax.h"

namespace ferrule::stablehlo {

using Entries = std::vector<syntax::Entry>;
using TreeValues = std::vector<syntax::Value>;

/// What it returns belongs to the program. Names of ops and entries are not copied.
class TreeBuilder {
 public:
  explicit TreeBuilder(syntax::Program& program) : program_(program) {}

  std::string_view name(std::string text) { return program_.keep(std::move(text)); }
  const syntax::Type* type(const Type& type);
  const syntax::Attribute* integer(int64_t value) { return program_.integer(value); }
  const syntax::Attribute* integers(const Dims& values) { return program_.integers(values); }
  const syntax::Attribute* scalar(ElementType element, uint64_t bits);
  const syntax::Attribute* flag(bool value) { return scalar(ElementType::Bool, value); }
  const syntax::Attribute* tensor(const Tensor& value);
  const syntax::Attribute* text(std::string value);
  const syntax::Attribute* array(const std::vector<const syntax::Attribute*>& items);
  const syntax::Attribute* dictionary(Entries entries);

  /// Appends a function to the module. `body` ends in its return; the lists of annotations may be null.
  void add_function(std::string name, bool is_public, syntax::Region body,
                    const syntax::Attribute* parameter_annotations = nullptr,
                    const syntax::Attribute* result_annotations = nullptr);

 private:
  syntax::Program& program_;
};

/// A module without functions.
syntax::Program empty_program(std::string name, size_t input_size);

}  // namespace ferrule::stablehlo
