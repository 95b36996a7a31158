// What the PJRT API lacks and the Python package needs. It calls these through ctypes; they are not for
// other hosts to rely on.
#pragma once

#include <cstdint>

#include "runtime/ffi/call.h"

extern "C" {

/// See runtime/interrupt.h.
[[gnu::visibility("default")]] int64_t ferrule_wait_for_sigint() noexcept;
[[gnu::visibility("default")]] void ferrule_interrupt_runs_before(int64_t sigint) noexcept;

/// See runtime/ffi. Registering a type returns whether it succeeded.
[[gnu::visibility("default")]] void ferrule_set_ffi_resolver(
    ferrule::runtime::ffi::Resolver resolver) noexcept;
[[gnu::visibility("default")]] bool ferrule_register_ffi_type(
    int64_t* id, const ferrule::runtime::ffi::TypeInfo* info) noexcept;
}
