// A thread's stack may be tiny, so an instance brings its own.
#pragma once

#include <cstddef>

#include "runtime/thread_pool.h"

namespace ferrule::embedded {

/// With room for the program's signal handlers.
inline constexpr size_t kStackBytes = runtime::kProgramStackBytes + (64 << 10);

}  // namespace ferrule::embedded

/// Calls `work(argument)`, which must not throw, with the stack pointer at `top`.
extern "C" void ferrule_run_on_stack(void* argument, void (*work)(void*), void* top);
