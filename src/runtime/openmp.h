// Borrowing the threads of a host that uses OpenMP, as PyTorch does. Two pools whose idle workers spin would
// take cores from each other. Ferrule links no OpenMP runtime: it uses the one that the process has loaded.
#pragma once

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

/// How many threads a team would have, or 0 where this thread does not use OpenMP.
int openmp_thread_count();

/// Calls `member`, which must not throw, on each thread of a team. The caller has index 0.
void run_openmp_team(void (*member)(void* closure, int index), void* closure);

}  // namespace ferrule::runtime
