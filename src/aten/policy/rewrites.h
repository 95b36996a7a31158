// The rewrites that prepare a program for partitioning. Each keeps its results, writes and errors.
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

}  // namespace ferrule::aten
