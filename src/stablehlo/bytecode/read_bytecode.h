#pragma once

#include <string_view>

#include "stablehlo/syntax.h"

namespace ferrule::stablehlo {

bool is_bytecode(std::string_view bytes);

/// Reads a portable artifact of StableHLO 0.9 or later. Throws InvalidArgument where it is damaged, and
/// Unimplemented where it is too new or is not portable.
syntax::Program read_bytecode(std::string_view bytes);

}  // namespace ferrule::stablehlo
