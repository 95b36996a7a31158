#pragma once

#include "ir/distribution.h"
#include "stablehlo/syntax.h"

namespace ferrule::stablehlo {

/// Turns the entry point, and the functions that it reaches, into a verified module.
/// The entry point is `main`, or else the first function that is not private. Where a count of `grid` is 1,
/// the program's own attribute gives it.
ir::Module import_program(const syntax::Program& program, const ir::Grid& grid = {});

}  // namespace ferrule::stablehlo
