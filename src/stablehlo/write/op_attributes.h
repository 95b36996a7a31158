// The attributes of ops in the generic form of StableHLO's text.
#pragma once

#include "stablehlo/import/source_op.h"

namespace ferrule::stablehlo {

/// Prints " {name = value, ...}", or nothing where there is none. What only guides a compiler and is opaque
/// in the tree is left out, as are shardings and layout modes.
void print_op_attributes(std::string& out, const OpReader& op);

/// The same for the annotations of a parameter or result, which may be null.
void print_annotations(std::string& out, const syntax::Attribute* annotations);

void print_symbol(std::string& out, std::string_view name);

}  // namespace ferrule::stablehlo
