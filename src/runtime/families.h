// The functions that make library calls, under the names that base/calls/family.h lists.
#pragma once

#include "base/calls/family.h"
#include "runtime/library_call.h"

namespace ferrule::runtime {

/// The caller owns the result.
using Factory = LibraryCall*(const CallSpec& spec);

extern "C" {
#define X(name) Factory ferrule_make_##name;
FERRULE_CALL_FAMILIES(X)
#undef X

/// One for each family. A model's C library has a table of its own, with null for those that it lacks.
extern Factory* const ferrule_factories[];
}

}  // namespace ferrule::runtime
