// Scatters whose updates a GPU may apply all at once, because each is one indivisible step.
#pragma once

#include <vector>

#include "kernel/atomic.h"
#include "plan/elementwise.h"

namespace ferrule::plan {

/// Whether the scatter sums, takes a maximum or a minimum, or combines bits, in a type that allows it.
bool has_atomic_form(const ir::Region& region, const ir::Op& scatter);

struct AtomicStore {
  kernel::AtomicOp op{};
  kernel::NodeId value = kernel::kNoNode;
  /// It is made only where this holds.
  kernel::NodeId condition = kernel::kNoNode;
};

/// What applies `update` to an element, or to one part of a complex one. `seen` is any value that the element
/// has had during the scatter, and `combined` what the scatter's region makes of the two.
std::vector<AtomicStore> atomic_stores(kernel::Dag& dag, const ir::Op& scatter, ElementType element,
                                       kernel::NodeId seen, kernel::NodeId update, kernel::NodeId combined);

}  // namespace ferrule::plan
