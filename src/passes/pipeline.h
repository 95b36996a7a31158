#pragma once

#include "base/options.h"
#include "ir/graph.h"

namespace ferrule::passes {

/// Takes a verified module to one region with the entry point's signature, ready for planning:
///  - it has no dead op, no compound op, and no call, barrier, send, recv, reduce_window, sort or
///    select_and_scatter;
///  - custom calls have neither layouts nor regions, and only `after_all`, control flow and custom calls
///    touch tokens;
///  - an array without elements is a parameter, a constant, or a result of control flow or a custom call,
///    and only those last two and region results use one;
///  - the regions of reduce, scan and scatter hold only scalar constants and elementwise ops on scalars,
///    and their parameters have the element types of the op's operands and results.
ir::Region lower_for_cpu(ir::Module module, const Options& options, Dump& dump);

/// The same for a region without calls, in which custom calls stand for all that the GPU lacks.
ir::Region lower_for_gpu(ir::Region region, const Options& options, Dump& dump);

}  // namespace ferrule::passes
