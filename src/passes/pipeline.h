#pragma once

#include "base/options.h"
#include "base/target.h"
#include "ir/graph.h"

namespace ferrule::passes {

/// Makes a verified region without calls ready for planning. For a GPU, custom calls must stand for all that
/// it lacks. Afterwards:
///  - it has no dead op, no compound op, and no call, barrier, send, recv, reduce_window, sort or
///    select_and_scatter;
///  - custom calls have neither layouts nor regions, and only `after_all`, control flow and custom calls
///    touch tokens;
///  - an array without elements is a parameter, a constant, or a result of control flow or a custom call,
///    and only those last two and region results use one;
///  - the regions of reduce, scan and scatter hold only scalar constants and elementwise ops on scalars,
///    and their parameters have the element types of the op's operands and results.
ir::Region lower(ir::Region region, const Target& target, const Options& options, Dump& dump);

/// The passes that `lower` chooses from, by the names that dumps have.
std::vector<std::string_view> pass_names();
/// Runs one as `lower` would, and then `end_stage`. Throws InvalidArgument on an unknown name.
ir::Region run_pass(std::string_view name, ir::Region region, const Target& target, const Options& options,
                    Dump& dump);

/// What follows every change to a graph: it is dumped and verified, as far as the options ask. A graph that
/// does not verify is an internal error, which names the stage.
void end_stage(std::string_view name, const ir::Region& region, const Options& options, Dump& dump);
void end_stage(std::string_view name, const ir::Module& module, const Options& options, Dump& dump);

}  // namespace ferrule::passes
