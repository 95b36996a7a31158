#pragma once

#include "engine/backend.h"
#include "engine/torch/compiled_segments.h"

namespace ferrule::engine {

/// As `Backend::whole`. `parameters` are the arguments and then the state, and `writes` are positions among
/// them.
WholeMethod whole_method(const CompiledSegments& segments, size_t method, ArgumentLeaves parameters,
                         const Dims& writes);

}  // namespace ferrule::engine
