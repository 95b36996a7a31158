#pragma once

#include <optional>

#include "ir/builder.h"

namespace ferrule::passes {

/// Values that a reduction with these inits may take as further inputs without changing its result: the
/// identity of a known combiner, or else the inits themselves where they are idempotent.
std::optional<ir::Values> neutral_inits(ir::Builder& b, const ir::Region& combiner, const ir::Values& inits);

}  // namespace ferrule::passes
