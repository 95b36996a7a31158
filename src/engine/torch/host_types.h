// The types of a host graph, as the callers of a model see them.
#pragma once

#include "aten/graph.h"
#include "ferrule/value.h"

namespace ferrule::engine {

/// The type of the item at a position of a container, where a dict's keys and items alternate.
const aten::Type& member(const aten::Type& type, size_t position);

/// Any for what a Value has no type for.
ValueType value_type(const aten::Type& type);

}  // namespace ferrule::engine
