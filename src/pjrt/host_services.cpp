#include "pjrt/host_services.h"

#include "runtime/interrupt.h"

int64_t ferrule_wait_for_sigint() noexcept { return ferrule::runtime::wait_for_sigint(); }

void ferrule_interrupt_runs_before(int64_t sigint) noexcept {
  ferrule::runtime::interrupt_runs_before(sigint);
}
