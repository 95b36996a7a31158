#pragma once

#include <pthread.h>
#include <sys/types.h>

#include <memory>
#include <vector>

#include "embedded/home.h"
#include "runtime/board.h"

namespace ferrule::embedded {

/// The threads of one instance, but for its caller. It has one loop at a time.
class Pool {
 public:
  explicit Pool(Home& home);

  /// Throws ResourceExhausted. Those that have started must still be stopped.
  void start();
  void stop();
  void run(int64_t count, int chunks, runtime::RangeFunction function, const void* closure);

 private:
  struct Worker {
    Pool& pool;
    int number;
    Seat seat;
    runtime::Storage stack;
    pthread_t thread{};
    bool has_started = false;
    runtime::Waiter waiter;
  };

  void serve(Worker& worker);
  void wake_below(int number, int chunks);

  runtime::Board board_;
  std::vector<std::unique_ptr<Worker>> workers_;
  std::atomic<bool> is_stopping_ = false;
  const pid_t process_;
};

}  // namespace ferrule::embedded
