#pragma once

#include "stablehlo/refine.h"

namespace ferrule::stablehlo {

/// One attempt at refining a normalised program, which uses the values of the arguments at the positions
/// `fixed`. Throws NeedsValue where it needs another's.
Refined specialise(const syntax::Program& source, std::span<const Argument> arguments,
                   const std::vector<size_t>& fixed, const Weights& weights, bool keeps_arithmetic);

}  // namespace ferrule::stablehlo
