// Changes where a loaded library's calls of a function go.
#pragma once

#include <string_view>

namespace ferrule::runtime::mpi {

/// In the library that holds `address`, sends to `replacement` the calls of `name` that the dynamic linker
/// has bound. Calls that were bound when the library was built stay as they are. Throws FailedPrecondition.
void redirect_calls(const void* address, std::string_view name, void* replacement);

}  // namespace ferrule::runtime::mpi
