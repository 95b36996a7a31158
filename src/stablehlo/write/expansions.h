// Graph ops that StableHLO lacks, in terms of those that it has.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace ferrule::stablehlo {

/// A region from the op's operands to its results, or nothing where the op can be written as it is.
std::optional<ir::Region> expand(const ir::Op& op, const ir::Region& owner);

/// The same for Exp2, Log2 and Fma, which only recent versions of StableHLO have. These are approximations,
/// for plugins that do not know the composite ops "ferrule.exp2", "ferrule.log2" and "ferrule.fma".
ir::Region decompose(ir::Opcode opcode, const Type& type);

}  // namespace ferrule::stablehlo
