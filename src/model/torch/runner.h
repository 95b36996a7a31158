// Runs, without libtorch, the partitioned programs in which no operator falls back.
#pragma once

#include <memory>
#include <vector>

#include "model/backend.h"
#include "model/compiled_segments.h"
#include "model/fallback.h"

namespace ferrule::model {

/// Whether every method has only segments, and constants, weights and containers around them.
bool runs_alone(const aten::Program& partitioned);

/// For such a program. No result shares memory with a weight or an argument.
std::shared_ptr<Interpreter> make_runner(std::shared_ptr<const aten::Partitioned> partitioned,
                                         std::vector<aten::Strided> weights,
                                         std::shared_ptr<Segments> segments);

/// Follows types through any partitioned method as far as they can be told without running it, and
/// specialises the segments that they reach.
Specialised specialise(const aten::Region& method, std::span<const Value* const> arguments,
                       CompiledSegments& segments, Backend::Goal goal);

}  // namespace ferrule::model
