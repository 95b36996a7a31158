// Decodes the types, attributes and locations of the builtin and VHLO dialects, each on first use.
#pragma once

#include "stablehlo/bounds.h"
#include "stablehlo/bytecode/container.h"
#include "stablehlo/syntax.h"

namespace ferrule::stablehlo::bytecode {

/// Entries of other dialects, and kinds of entry that mean nothing to Ferrule, become opaque. So do
/// meshes and shardings, whose bytes are replaced with their text.
class Decoder {
 public:
  Decoder(const Container& container, syntax::Program& program);

  const syntax::Type& type(uint64_t index);
  const syntax::Attribute& attribute(uint64_t index);
  /// The innermost source line. The frames around it are never decoded.
  const ir::Location& location(uint64_t index);
  /// Empty unless the location is a named one.
  std::string_view location_name(uint64_t index);

 private:
  syntax::Type builtin_type(Cursor in);
  syntax::Type vhlo_type(Cursor in);
  syntax::Type read_tensor_type(Cursor& in);
  syntax::Type read_quantised_type(Cursor& in, bool is_per_axis);
  syntax::Type read_function_type(Cursor& in);
  std::vector<const syntax::Type*> read_types(Cursor& in);

  syntax::Attribute builtin_attribute(Cursor in);
  syntax::Attribute vhlo_attribute(Cursor in);
  syntax::Attribute read_array(Cursor& in);
  syntax::Attribute read_dictionary(Cursor& in);
  syntax::Attribute read_number(Cursor& in);
  syntax::Attribute read_elements(Cursor& in);
  syntax::Attribute read_dense_array(Cursor& in);
  syntax::Attribute read_resource(Cursor& in);
  syntax::Attribute read_alias(Cursor& in);
  std::string_view read_string_attribute(Cursor& in);

  // In shardings.cpp.
  syntax::Attribute shardy_attribute(Cursor in);
  std::string shardy_text(Cursor in);
  /// Nothing for any other attribute of VHLO.
  std::optional<std::string> vhlo_mesh_text(Cursor in);
  std::string text_of(const syntax::Attribute& part);

  ir::Location builtin_location(Cursor in);

  const Container& container_;
  syntax::Program& program_;
  std::vector<const syntax::Type*> types_;
  std::vector<const syntax::Attribute*> attributes_;
  std::vector<std::optional<ir::Location>> locations_;
  /// Those whose decoding has begun.
  std::vector<bool> entered_types_;
  std::vector<bool> entered_attributes_;
  Budget budget_;
  int depth_ = 0;
};

}  // namespace ferrule::stablehlo::bytecode
