#pragma once

#include <string_view>

#include "ir/graph.h"

namespace ferrule::stablehlo {

/// Reads StableHLO portable bytecode or text, told apart by content, into a verified module.
/// Throws InvalidArgument on damaged input, and Unimplemented, with the op's name and source line, on
/// what Ferrule does not support.
ir::Module read(std::string_view bytes);

}  // namespace ferrule::stablehlo
