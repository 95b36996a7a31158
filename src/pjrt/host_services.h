// What the PJRT API lacks and the Python package needs. It calls these through ctypes; they are not for
// other hosts to rely on.
#pragma once

#include <cstdint>

extern "C" {

/// See runtime/interrupt.h.
[[gnu::visibility("default")]] int64_t ferrule_wait_for_sigint() noexcept;
[[gnu::visibility("default")]] void ferrule_interrupt_runs_before(int64_t sigint) noexcept;
}
