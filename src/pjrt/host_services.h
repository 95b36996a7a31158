// What the PJRT API lacks and the Python package needs. It calls these through ctypes; they are not for
// other hosts to rely on.
#pragma once

#include <cstdint>

#include "compiler/compile.h"
#include "runtime/ffi/call.h"

namespace ferrule::pjrt {

/// Gets the key of an inspection and a serialised OpSharding. Returns null, or why the compilation is to
/// fail.
using ShardingInspector = const char* (*)(const char* key, size_t key_size, const char* sharding,
                                          size_t sharding_size);

/// Calls the host's inspector, if it has set one, and throws its failure.
void report(const compiler::Inspection& inspection);

}  // namespace ferrule::pjrt

extern "C" {

/// See runtime/interrupt.h.
[[gnu::visibility("default")]] int64_t ferrule_wait_for_sigint() noexcept;
[[gnu::visibility("default")]] void ferrule_interrupt_runs_before(int64_t sigint) noexcept;

[[gnu::visibility("default")]] void ferrule_set_sharding_inspector(
    ferrule::pjrt::ShardingInspector inspector) noexcept;

/// See runtime/ffi. Registering a type returns whether it succeeded.
[[gnu::visibility("default")]] void ferrule_set_ffi_resolver(
    ferrule::runtime::ffi::Resolver resolver) noexcept;
[[gnu::visibility("default")]] bool ferrule_register_ffi_type(
    int64_t* id, const ferrule::runtime::ffi::TypeInfo* info) noexcept;
}
