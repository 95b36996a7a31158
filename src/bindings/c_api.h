// What the C functions that the Python package calls through ctypes share. They are private to that package.
//
// A function that can fail returns 0, or else a ferrule::Code whose message `ferrule_last_error` gives. Its
// results come back through pointers, which stand last. Text is UTF-8; text that Ferrule returns is valid
// until the same thread calls Ferrule again.
#pragma once

#include <cstdint>
#include <string>

#include "engine/stacks.h"
#include "ferrule/export.h"

extern "C" {

/// The message of this thread's latest failure.
FERRULE_API const char* ferrule_last_error() noexcept;
/// The oldest warning that this thread's calls have queued, or null.
FERRULE_API const char* ferrule_take_warning() noexcept;
}

namespace ferrule::bindings {

/// Records the exception being handled for `ferrule_last_error`, and returns its code.
int32_t record_error() noexcept;

/// The body of every function that can fail.
template <typename Body>
int32_t guarded(const Body& body) noexcept {
  try {
    with_stack(engine::kCallStackBytes, body);
    return 0;
  } catch (...) {
    return record_error();
  }
}

/// Keeps text that is about to be returned, in place of this thread's last.
const char* keep_text(std::string text);

/// Python turns it into a warning after the call, where a filter may safely make it an exception.
void queue_warning(const std::string& message);

}  // namespace ferrule::bindings
