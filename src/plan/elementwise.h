// Elementwise graph ops as kernel expressions.
#pragma once

#include <vector>

#include "ir/graph.h"
#include "kernel/dag.h"

namespace ferrule::plan {

/// One array element, as the bits that memory holds: floats narrower than f32 are I8 or I16, and a
/// complex number is two floats.
struct Element {
  kernel::NodeId real = kernel::kNoNode;
  kernel::NodeId imag = kernel::kNoNode;
};

/// The type in which an element, or each part of a complex one, is loaded and stored.
kernel::Scalar storage_type(ElementType type);

/// The result of an elementwise op of `region`. It follows docs/numerics.md.
Element lower_elementwise(kernel::Dag& dag, const ir::Region& region, const ir::Op& op,
                          const std::vector<Element>& operands);

Element lower_convert(kernel::Dag& dag, Element value, ElementType from, ElementType to);

/// Roughly how many additions the op costs for each element.
int elementwise_cost(const ir::Region& region, const ir::Op& op);

}  // namespace ferrule::plan
