#include "pjrt/host_services.h"

#include <atomic>

#include "pjrt/compile_options.h"
#include "runtime/event.h"
#include "runtime/ffi/services.h"
#include "runtime/interrupt.h"

namespace ferrule::pjrt {
namespace {

std::atomic<ShardingInspector> sharding_inspector = nullptr;

}  // namespace

void report(const compiler::Inspection& inspection) {
  const ShardingInspector inspect = sharding_inspector;
  if (!inspect) return;
  const std::string& key = inspection.key;
  const std::string sharding = serialise_sharding(inspection.tiling);
  if (const char* failure = inspect(key.data(), key.size(), sharding.data(), sharding.size()))
    fail(Code::Internal, "the callback that inspects a sharding failed: ", failure);
}

}  // namespace ferrule::pjrt

namespace runtime = ferrule::runtime;

void ferrule_set_sharding_inspector(ferrule::pjrt::ShardingInspector inspector) noexcept {
  ferrule::pjrt::sharding_inspector = inspector;
}

int64_t ferrule_wait_for_sigint() noexcept { return runtime::wait_for_sigint(); }

void ferrule_interrupt_runs_before(int64_t sigint) noexcept { runtime::interrupt_runs_before(sigint); }

void ferrule_set_ffi_resolver(runtime::ffi::Resolver resolver) noexcept {
  runtime::ffi::set_resolver(resolver);
}

bool ferrule_register_ffi_type(int64_t* id, const runtime::ffi::TypeInfo* info) noexcept {
  return id != nullptr && !runtime::outcome_of([&] { runtime::ffi::register_type(*id, info); });
}
