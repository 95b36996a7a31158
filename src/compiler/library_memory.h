#pragma once

#include <vector>

#include "embedded/description.h"
#include "exec/program.h"

namespace ferrule::compiler {

/// Fills in how much memory an instance of a C library may need. The summary has its `record_bytes`.
void estimate_memory(const embedded::Interface& interface, const std::vector<exec::Program>& programs,
                     embedded::Summary& summary);

}  // namespace ferrule::compiler
