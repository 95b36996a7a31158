#include "pjrt/host_services.h"

#include "runtime/event.h"
#include "runtime/ffi/services.h"
#include "runtime/interrupt.h"

namespace runtime = ferrule::runtime;

int64_t ferrule_wait_for_sigint() noexcept { return runtime::wait_for_sigint(); }

void ferrule_interrupt_runs_before(int64_t sigint) noexcept { runtime::interrupt_runs_before(sigint); }

void ferrule_set_ffi_resolver(runtime::ffi::Resolver resolver) noexcept {
  runtime::ffi::set_resolver(resolver);
}

bool ferrule_register_ffi_type(int64_t* id, const runtime::ffi::TypeInfo* info) noexcept {
  return id != nullptr && !runtime::outcome_of([&] { runtime::ffi::register_type(*id, info); });
}
