// The reference evaluator: slow, plain, and the definition of what compiled code must compute.
// Like compiled code, it treats denormals as the floating-point mode of the calling thread says.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace ferrule::eval {

using Tensors = std::vector<Tensor>;

/// These take verified IR, and throw Unimplemented on an external op.
Tensors evaluate(const ir::Module& module, const Tensors& arguments);
Tensors evaluate(const ir::Region& region, const Tensors& arguments);
/// One op that holds no call. Its operand and result ids are not read.
Tensors evaluate(const ir::Op& op, const Tensors& operands, const std::vector<Type>& result_types);

}  // namespace ferrule::eval
