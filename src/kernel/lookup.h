// Gathers from a table that fits a few registers, as shuffles whose pattern is known only at run time.
#pragma once

#include "kernel/routine_builder.h"

namespace ferrule::kernel {

/// Whether `look_up` takes a table of this size, and is faster than a gather.
bool fits_registers(const Target& target, Scalar type, int64_t size, int lanes);

/// Lane i takes lane `positions[i]` of the table.
int look_up(RoutineBuilder& out, int table, int positions);

}  // namespace ferrule::kernel
