// Writes programs as standard StableHLO text, which any PJRT plugin reads.
#pragma once

#include <string>

#include "ir/graph.h"

namespace ferrule::stablehlo {

/// In HLO's notation. They say which shares of whole arrays a partitioned program takes and returns.
struct SignatureShardings {
  std::vector<std::string> parameters;
  std::vector<std::string> results;
};

/// The module must be valid. Constants are exact; locations, donations and stable parameters are kept.
/// Collectives are written, but `shard` and `manual` throw Unimplemented.
std::string write(const ir::Module& module, const SignatureShardings& shardings = {});

}  // namespace ferrule::stablehlo
