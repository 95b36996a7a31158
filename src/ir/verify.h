#pragma once

#include "ir/graph.h"

namespace ferrule::ir {

/// Checks every op against its type rule. Throws InvalidArgument naming the op, its location, and what was
/// expected and found. Whatever passes is safe for every later stage, however hostile its source.
void verify(const Module& module);
/// The same for a region without calls.
void verify(const Region& region);

}  // namespace ferrule::ir
