// The process's one pool of compute threads.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ferrule::runtime {

/// What generated code and the libraries may use of the stack: a kernel's kept rows and spilled registers,
/// each up to 256 KiB, and OpenBLAS's buffers. Every range of a parallel loop has this much, where its caller
/// has.
inline constexpr size_t kProgramStackBytes = 768 << 10;

/// How many threads work on a parallel loop, the caller included.
int thread_count();

/// Makes this thread run its parallel loops alone for the length of a scope.
class ScopedSerial {
 public:
  explicit ScopedSerial(bool serial = true);
  ScopedSerial(const ScopedSerial&) = delete;
  ScopedSerial& operator=(const ScopedSerial&) = delete;
  ~ScopedSerial();

 private:
  bool previous_;
};

using RangeFunction = void (*)(const void* closure, int64_t begin, int64_t end);

/// Covers [0, count) with calls of `function`, each of at least `grain` iterations where that many remain.
/// The caller works too, and workers take on its floating-point mode. Any thread may call this at any
/// time; a nested call, or one that finds the pool taken, runs on its caller. The first exception thrown
/// is rethrown here.
void parallel_for(int64_t count, int64_t grain, RangeFunction function, const void* closure);

template <typename Body>
void parallel_for(int64_t count, int64_t grain, const Body& body) {
  parallel_for(
      count, grain,
      [](const void* closure, int64_t begin, int64_t end) {
        (*static_cast<const Body*>(closure))(begin, end);
      },
      &body);
}

}  // namespace ferrule::runtime
