// Rewrites a program for weights that are stored in panels.
#pragma once

#include <map>

#include "engine/weight_store.h"
#include "ir/graph.h"

namespace ferrule::engine {

/// By the position of a parameter.
using PanelLayouts = std::map<size_t, PanelLayout>;

/// For the stable parameters that only products, convolutions and lookups read.
PanelLayouts wished_panels(const ir::Module& module, int64_t width);

/// Has the program take these parameters in panels. They are then no longer stable, as nothing should be
/// derived from them.
void use_panels(ir::Module& module, const PanelLayouts& layouts);

}  // namespace ferrule::engine
