// Threads with room for deep recursion.
#pragma once

#include <pthread.h>

#include <functional>

namespace ferrule::runtime {

/// Runs `body`, which must not throw, on a stack of 256 MiB, of which only the pages used are real.
/// Destruction joins the thread, or detaches it where the thread itself is the destroyer.
class Thread {
 public:
  /// Throws ResourceExhausted.
  Thread(const char* name, std::function<void()> body);
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;
  ~Thread();

 private:
  pthread_t handle_{};
};

/// Runs `work` on such a thread and waits for it. What it throws is rethrown as an Error.
void run_on_large_stack(const std::function<void()>& work);

}  // namespace ferrule::runtime
