#pragma once

#include "ir/graph.h"
#include "stablehlo/syntax.h"

namespace ferrule::stablehlo {

/// Turns the entry point, and the functions that it reaches, into a verified module for one device.
/// The entry point is `main`, or else the first function that is not private.
ir::Module import_program(const syntax::Program& program);

}  // namespace ferrule::stablehlo
