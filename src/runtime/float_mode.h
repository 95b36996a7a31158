// The thread's floating-point mode: rounding, traps and the treatment of denormals.
#pragma once

#include <cstdint>

namespace ferrule::runtime {

/// The processor's control register: MXCSR on x86-64, FPCR on AArch64, and always 0 elsewhere.
using FloatMode = uint32_t;

#if defined(__x86_64__)

/// Programs round to nearest, never trap, and, as on XLA:CPU, by default read and write denormals as zero.
inline constexpr FloatMode kProgramFloatMode = 0x9fc0;
/// The same with denormals kept, as a process starts.
inline constexpr FloatMode kIeeeFloatMode = 0x1f80;

/// The six status flags, which any operation may raise, are left out.
inline FloatMode float_mode() { return __builtin_ia32_stmxcsr() & ~FloatMode{0x3f}; }
inline void set_float_mode(FloatMode mode) { __builtin_ia32_ldmxcsr(mode); }

#elif defined(__aarch64__)

inline constexpr FloatMode kProgramFloatMode = 1U << 24;
inline constexpr FloatMode kIeeeFloatMode = 0;

inline FloatMode float_mode() {
  uint64_t mode = 0;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
inline void set_float_mode(FloatMode mode) { __asm__ volatile("msr fpcr, %0" : : "r"(uint64_t{mode})); }

#else

inline constexpr FloatMode kProgramFloatMode = 0;
inline constexpr FloatMode kIeeeFloatMode = 0;

inline FloatMode float_mode() { return 0; }
inline void set_float_mode(FloatMode) {}

#endif

constexpr FloatMode program_float_mode(bool keeps_denormals) {
  return keeps_denormals ? kIeeeFloatMode : kProgramFloatMode;
}

/// Sets the thread's mode for the length of a scope.
class ScopedFloatMode {
 public:
  explicit ScopedFloatMode(FloatMode mode = kProgramFloatMode) : mode_(mode) {
    if (mode_ != previous_) set_float_mode(mode_);
  }
  ScopedFloatMode(const ScopedFloatMode&) = delete;
  ScopedFloatMode& operator=(const ScopedFloatMode&) = delete;
  ~ScopedFloatMode() {
    if (mode_ != previous_) set_float_mode(previous_);
  }

  /// The mode outside the scope, in which callbacks to the host should run.
  FloatMode previous() const { return previous_; }

 private:
  FloatMode mode_;
  FloatMode previous_ = float_mode();
};

}  // namespace ferrule::runtime
