// Copies of a counted loop that keep values of its body in stacks, with a row for each trip, or read them
// there.
#pragma once

#include "ir/builder.h"

namespace ferrule::passes::batch {

/// Returns a stack of each value, and then the loop's own results.
ir::Values append_stacking(ir::Builder& b, const ir::Op& loop, int64_t trips, const ir::Values& values);

/// The stacks replace the values. Returns the loop's results.
ir::Values append_reading(ir::Builder& b, const ir::Op& loop, const ir::Values& values,
                          const ir::Values& stacks);

}  // namespace ferrule::passes::batch
