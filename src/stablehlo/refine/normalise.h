// What is done once to a program, before any refinement.
#pragma once

#include "stablehlo/syntax.h"

namespace ferrule::stablehlo {

/// The target of the custom call that stands for a weight.
inline constexpr std::string_view kWeightTarget = "ferrule.weight";

/// Removes shardings, which leaves the program as one device runs it; throws Unimplemented where it needs
/// several. With `weights`, also moves large constants there and removes the annotations of parameters and
/// results, since the caller then manages the buffers.
void normalise(syntax::Program& program, std::vector<Tensor>* weights);

/// Throws InvalidArgument unless the module holds only functions that have a name, a type and a body.
void check_functions(const syntax::Program& program);

/// Of a checked program: "main", or else the first function that is not private.
const syntax::Op& find_entry(const syntax::Program& program);

}  // namespace ferrule::stablehlo
