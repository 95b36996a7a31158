#pragma once

#include <string_view>

#include "stablehlo/syntax.h"

namespace ferrule::stablehlo {

/// Reads StableHLO as MLIR text, in the pretty or the generic form. An op without a source line is located
/// by its place in the text. Throws InvalidArgument with a line and column, and Unimplemented on the pretty
/// form of an op whose syntax Ferrule does not know.
syntax::Program read_text(std::string_view text);

}  // namespace ferrule::stablehlo
