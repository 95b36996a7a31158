// The caller's stack may be tiny, so an instance brings its own.
#pragma once

#include <cstddef>

#include "runtime/thread_pool.h"

namespace ferrule::embedded {

/// With room for the program's signal handlers.
inline constexpr size_t kCallerStackBytes = runtime::kProgramStackBytes + (64 << 10);
/// The C library puts the program's thread-local data here too.
inline constexpr size_t kWorkerStackBytes = runtime::kProgramStackBytes + (1 << 20);

}  // namespace ferrule::embedded

/// Calls `work(argument)`, which must not throw, with the stack pointer at `top`.
extern "C" void ferrule_run_on_stack(void* argument, void (*work)(void*), void* top);
