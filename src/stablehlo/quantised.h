// Quantised types, in terms of the integers that store them.
#pragma once

#include "stablehlo/syntax.h"

namespace ferrule::stablehlo {

/// Rewrites each op that computes with quantised values as the specification defines it: its operands are
/// dequantised and its results quantised. Afterwards a quantised type means no more than its storage type.
void expand_quantised(syntax::Program& program);

}  // namespace ferrule::stablehlo
