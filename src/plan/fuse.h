// Decides which values are stored, and which are computed where they are used.
//
// Ops are visited from last to first. Each knows the symbolic positions at which the groups made so far
// need it, and so how often it would be computed. It is stored where that costs more than memory does.
// Nothing is fused past an op that writes over what it reads, so updates stay in place.
#pragma once

#include "base/options.h"
#include "base/target.h"
#include "plan/group.h"

namespace ferrule::plan {

Fusion fuse(const ir::Region& region, const Caches& caches, const Options& options);

}  // namespace ferrule::plan
