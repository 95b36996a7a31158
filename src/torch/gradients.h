// Gradients through a segment that has run compiled. The backward pass runs its region again in PyTorch and
// differentiates that, so a call whose results are never differentiated pays only for copying its operands.
#pragma once

#include <functional>

#include "torch/values.h"

namespace ferrule::bridge {

/// Whether it is, or holds, a tensor that does.
bool requires_grad(const IValue& value);

/// Makes the results that depend on an operand that requires gradients require them too. `sources` are the
/// region's `aten::gradient_sources`, and `region` replaces operands with results. The last `weight_count`
/// operands are not copied, so autograd raises if one is written before the backward pass.
void attach_gradients(Stack operands, size_t weight_count, const std::vector<Dims>& sources,
                      std::function<void(Stack&)> region, Stack& results);

}  // namespace ferrule::bridge
