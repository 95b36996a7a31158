// Custom calls to handlers that users write against XLA's foreign function interface.
#pragma once

#include <memory>

#include "runtime/ffi/abi.h"
#include "runtime/library_call.h"

namespace ferrule::runtime::ffi {

/// Writes the handler of each Stage, or null, to `handlers`, which starts as all null. A target without a
/// handler for Execute is unknown.
using Resolver = void (*)(const char* target, Handler* handlers);

/// The host keeps the registry; Ferrule asks it whenever it loads a call to a target that is not its own.
void set_resolver(Resolver resolver);

/// Null where the target is unknown. Runs the handler of the Instantiate stage, and throws its failure.
std::unique_ptr<LibraryCall> make_call(const CallSpec& spec);

}  // namespace ferrule::runtime::ffi
