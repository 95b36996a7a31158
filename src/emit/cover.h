// Covers the sizes that a C library takes with a few variants.
#pragma once

#include "emit/generality.h"

namespace ferrule::emit {

struct Cover {
  /// All are bounded.
  std::vector<embedded::SizeRange> sizes;
  /// At least one.
  std::vector<Draft> drafts;
};

/// Throws the model's error if it works at no size, and Unimplemented where too many variants would be
/// needed.
Cover cover_sizes(engine::Backend& backend, size_t method, const OpenArguments& arguments);

}  // namespace ferrule::emit
