// Types, attributes, locations and their aliases in MLIR text.
#pragma once

#include <span>
#include <unordered_map>

#include "stablehlo/bounds.h"
#include "stablehlo/syntax.h"
#include "stablehlo/text/scanner.h"

namespace ferrule::stablehlo::text {

using SyntaxTypes = std::vector<const syntax::Type*>;
using Entries = std::vector<syntax::Entry>;

/// Types and attributes of dialects other than StableHLO's are skipped, and become opaque.
class AttributeParser {
 public:
  AttributeParser(Scanner& in, syntax::Program& program)
      : in_(in), program_(program), budget_(program.input_size()) {}

  const syntax::Type* type();
  /// One or more, separated by commas.
  SyntaxTypes types();
  /// What follows an arrow: one type, or any number in parentheses.
  SyntaxTypes result_types();

  /// A bare word reads as the name of an enumerator. A number takes a type only where `typed` is set,
  /// since in an op's own syntax a colon starts the op's type.
  const syntax::Attribute* attribute(bool typed = true);
  /// Appends the entries between braces.
  void dictionary(Entries& entries);
  const syntax::Attribute* dictionary();
  /// A name that starts with '@'.
  const syntax::Attribute* symbol();
  std::string_view string();
  /// Appends the attributes that "[b, 0, f]x[0, i, o]->[b, 0, f]" stands for.
  void convolution_dimensions(Entries& entries);

  /// Reads "#name = ..." or "!name = ...".
  void alias_definition();
  /// Reads "(...)" after "loc", and returns its innermost source line. Aliases of locations may follow their
  /// uses, so this is for when the whole file has been seen.
  ir::Location location();

 private:
  struct LocationAlias {
    size_t offset = 0;
    std::optional<ir::Location> resolved;
  };

  SyntaxTypes type_list(std::string_view open, std::string_view close);
  syntax::Type named_type();
  syntax::Type tensor_type();
  syntax::Type quantised_type();
  const syntax::Type* dialect_type();

  syntax::Attribute named_attribute(bool typed);
  syntax::Attribute number(bool typed);
  syntax::Attribute dense_elements();
  syntax::Attribute dense_array();
  syntax::Attribute dense_resource();
  const syntax::Attribute* dialect_attribute();
  /// Reads "<name = value, ...>".
  syntax::Attribute fields();
  void convolution_layout(Entries& entries, std::string_view letters,
                          std::span<const std::string_view, 3> names);
  void index_resources();

  ir::Location bare_location();
  ir::Location aliased_location();

  Scanner& in_;
  syntax::Program& program_;
  std::unordered_map<std::string_view, const syntax::Type*> type_aliases_;
  std::unordered_map<std::string_view, const syntax::Attribute*> attribute_aliases_;
  std::unordered_map<std::string_view, LocationAlias> location_aliases_;
  /// Hexadecimal data by name.
  std::unordered_map<std::string_view, std::string_view> resources_;
  Budget budget_;
  int depth_ = 0;
};

}  // namespace ferrule::stablehlo::text
