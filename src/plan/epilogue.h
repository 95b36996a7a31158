// Lets a product or a convolution run the elementwise kernel that follows it, on each tile that it has made.
#pragma once

#include <optional>

#include "plan/lower.h"
#include "plan/plan.h"

namespace ferrule::plan {

struct LoweredEpilogue {
  LoweredGroup group;
  /// Without its kernel and buffers.
  Epilogue shape;
};

/// Nothing unless the group reads the call's `result` element by element, and gains from running with it.
/// `plain` is the group as a kernel of its own.
std::optional<LoweredEpilogue> lower_as_epilogue(const LoweringContext& context, const Group& group,
                                                 const LoweredGroup& plain, const CallSpec& call,
                                                 ir::Value result);

}  // namespace ferrule::plan
