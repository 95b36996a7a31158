#pragma once

#include <string>

#include "stablehlo/syntax.h"

namespace ferrule::stablehlo {

/// The text of a tree, which may have dynamic shapes but no Shardy ops. Throws InvalidArgument where an
/// attribute is malformed, and Unimplemented where the tree holds a type or a needed attribute only by name.
std::string print(const syntax::Program& program);

}  // namespace ferrule::stablehlo
