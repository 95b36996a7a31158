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

/// A thread with a parallel loop takes the core of one of the workers, unless it is the only such thread.
/// Within this scope it keeps that core between its loops, as a program that goes on computing should.
class ScopedCaller {
 public:
  ScopedCaller();
  ScopedCaller(const ScopedCaller&) = delete;
  ScopedCaller& operator=(const ScopedCaller&) = delete;
  ~ScopedCaller();

 private:
  bool previous_;
};

/// Gives this thread's core back until its next loop. For a caller that may have to wait.
void release_core();

/// Learns how finely one thread's work is cut up.
class LoopWatcher {
 public:
  /// Only loops that are cut into several tasks are reported. They may nest.
  virtual void begin_loop(int tasks) = 0;
  /// Not called for a loop that throws.
  virtual void end_loop() = 0;

 protected:
  ~LoopWatcher() = default;
};

/// Sets this thread's watcher, or none, and returns the one before. Where there are more threads than cores,
/// times would mean nothing, so a watched loop is then cut up as usual but runs on its caller.
LoopWatcher* watch_loops(LoopWatcher* watcher);

using RangeFunction = void (*)(const void* closure, int64_t begin, int64_t end);

/// Covers [0, count) with calls of `function`, each of at least `grain` iterations where that many remain.
/// The caller works too, and workers take on its floating-point mode. Any thread may call this at any
/// time, and the workers serve all that do. A nested call runs on its caller, unless the loop around it has
/// too few tasks for all threads. The first exception thrown is rethrown here.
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
