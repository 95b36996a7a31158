// The rewrites of a program around partitioning. Each keeps its results, writes and errors.
#pragma once

#include <functional>

#include "aten/graph.h"

namespace ferrule::aten {

/// Takes the items of lists and tuples that a region builds and never changes straight from where they come,
/// and has nested regions make the constants, weights and undefined values that they would capture.
void flatten(Program& program);

/// Marks each in-place operator on a tensor that nothing else can see as consuming it (behaviour.h), or
/// replaces it with a view where that is all it makes, as `unsqueeze_` does. A write through a view of such a
/// tensor becomes a new view, scattered into a new tensor. An op that is forced onto the host keeps its form,
/// and so does one whose other operands may overlap the tensor that it writes.
void make_functional(Program& program, const std::function<bool(const Op&)>& is_forced);

/// Has the segments of a partitioned program take the chosen weights as their last operands, rather than hold
/// them. A segment's `literal` becomes the number of those.
void pass_weights(Program& program, const std::function<bool(int64_t)>& is_chosen);

}  // namespace ferrule::aten
