// Borrowing the threads of a host that uses OpenMP, as PyTorch does. Two pools whose idle workers spin would
// take cores from each other. Ferrule links no OpenMP runtime: it uses the one that the process has loaded.
#pragma once

#include <pthread.h>
#include <sched.h>

namespace ferrule::runtime {

/// Makes this thread's parallel loops use OpenMP for the length of a scope, if the process has it.
class ScopedOpenMp {
 public:
  explicit ScopedOpenMp(bool wanted);
  ScopedOpenMp(const ScopedOpenMp&) = delete;
  ScopedOpenMp& operator=(const ScopedOpenMp&) = delete;
  ~ScopedOpenMp();

 private:
  bool previous_;
};

/// How many threads the host wants in a team, or 0 where this thread does not use OpenMP.
int openmp_thread_count();
/// False in the child of a fork with GNU's runtime, which would wait for the parent's threads.
bool can_run_openmp_team();
/// Calls `member`, which must not throw, on each of up to `threads` threads. The caller has index 0.
void run_openmp_team(int threads, void (*member)(void* closure, int index), void* closure);

/// The caller's cores; none where they cannot be told. Where the environment asks for it, a runtime binds the
/// thread that loads it to one of its *places*. For such a thread, these are the cores of all the places.
cpu_set_t unbound_cores();
/// Gives those to a thread that the caller has just started, which would otherwise share its binding.
void release_from_openmp_binding(pthread_t thread);

}  // namespace ferrule::runtime
