// What the compiler adds for each model; description.h has the names.
#pragma once

#include "embedded/description.h"
#include "runtime/abi.h"

extern "C" const ferrule::embedded::Summary ferrule_description;
extern "C" const ferrule::abi::EntryPoint ferrule_entries[];
