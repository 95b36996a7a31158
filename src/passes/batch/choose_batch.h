#pragma once

#include <optional>

#include "base/options.h"
#include "passes/batch/rebatch.h"

namespace ferrule::passes::batch {

/// The batch of the loop at this position of the region, where splitting it or moving it would pay.
std::optional<Batch> choose_batch(const AxisClasses& classes, const ir::Region& region, int position,
                                  const Options& options);

/// Whether the op at this position can be computed in strips of this batch too, at no great cost.
bool suits_strips(const AxisClasses& classes, const ir::Region& region, int position, const Batch& batch);

/// A quick test that spares most programs the search.
bool may_have_batch(const ir::Region& region, const ir::Op& op);

}  // namespace ferrule::passes::batch
