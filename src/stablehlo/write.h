// Writes programs as standard StableHLO text, which any PJRT plugin reads.
#pragma once

#include <string>

#include "ir/graph.h"

namespace ferrule::stablehlo {

/// The module must be valid. Constants are exact; locations, donations and stable parameters are kept.
/// Throws Unimplemented for an op that involves several devices.
std::string write(const ir::Module& module);

}  // namespace ferrule::stablehlo
