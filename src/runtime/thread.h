// Threads whose stacks do not depend on `ulimit -s`.
#pragma once

#include <pthread.h>

#include <functional>

namespace ferrule::runtime {

/// Runs `body`, which must not throw. Destruction joins the thread, or detaches it where the thread itself is
/// the destroyer.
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

}  // namespace ferrule::runtime
