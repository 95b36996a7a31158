// Library calls that can stop at run-time sizes.
#pragma once

#include "passes/sizes/tails.h"

namespace ferrule::passes::sizes {

struct ShortenedCall {
  /// With kCallBounds.
  Attributes config;
  /// What the call reads of each operand.
  std::vector<Bounds> operands;
};

/// The part of a value that matters; nothing where none does.
using Need = std::optional<Bounds>;
using Needs = std::vector<Need>;

/// For a custom call with these needs of its results. Nothing where it must do all its work.
std::optional<ShortenedCall> shorten_call(const ir::Region& region, const ir::Op& call, const Needs& needs,
                                          const std::vector<Facts>& facts);

}  // namespace ferrule::passes::sizes
