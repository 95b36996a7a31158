#include "base/fork.h"

#include <pthread.h>

#include <array>
#include <chrono>
#include <thread>

namespace ferrule {
namespace {

/// Threads count themselves apart, so that they seldom share a cache line.
constexpr int kCounters = 16;
std::atomic<unsigned> next_counter = 0;
thread_local const unsigned own_counter = next_counter++ % kCounters;

/// Any number of threads may be inside, each any number of times. `depth` is that number for the caller.
class Gate {
 public:
  void enter(int& depth) {
    if (depth++ > 0) return;
    std::atomic<int>& inside = counters_[own_counter].inside;
    for (++inside; is_closed_; ++inside) {
      --inside;
      const std::lock_guard wait(closing_);
    }
  }

  void leave(int& depth) {
    if (--depth == 0) --counters_[own_counter].inside;
  }

  /// Returns once no other thread is inside.
  void close(int depth) {
    closing_.lock();
    is_closed_ = true;
    for (unsigned i = 0; i < kCounters; ++i) {
      while (counters_[i].inside > own_share(i, depth))
        std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  }

  void open() {
    is_closed_ = false;
    closing_.unlock();
  }

  /// A thread that was being turned away is still counted.
  void open_in_child(int depth) {
    for (unsigned i = 0; i < kCounters; ++i) counters_[i].inside = own_share(i, depth);
    open();
  }

 private:
  struct alignas(128) Counter {
    std::atomic<int> inside = 0;
  };

  static int own_share(unsigned counter, int depth) { return counter == own_counter && depth > 0 ? 1 : 0; }

  std::array<Counter, kCounters> counters_;
  std::atomic<bool> is_closed_ = false;
  std::mutex closing_;
};

/// Long work may wait for threads that need a brief mutex, so its gate closes first.
constinit Gate delays;
constinit Gate mutexes;
thread_local int delays_held = 0;
thread_local int mutexes_held = 0;
std::atomic<int> generation = 0;

/// As the library is loaded, since any later moment may be in the middle of a fork.
[[gnu::constructor]] void watch_forks() {
  pthread_atfork(
      [] {
        delays.close(delays_held);
        mutexes.close(mutexes_held);
      },
      [] {
        mutexes.open();
        delays.open();
      },
      [] {
        ++generation;
        mutexes.open_in_child(mutexes_held);
        delays.open_in_child(delays_held);
      });
}

}  // namespace

int fork_generation() { return generation.load(std::memory_order_relaxed); }

ForkDelay::ForkDelay() { delays.enter(delays_held); }

ForkDelay::~ForkDelay() { delays.leave(delays_held); }

void BriefMutex::lock() {
  mutexes.enter(mutexes_held);
  mutex_.lock();
}

void BriefMutex::unlock() {
  mutex_.unlock();
  mutexes.leave(mutexes_held);
}

void TurnMutex::lock() {
  const int mark = fork_generation() + 1;
  while (holder_.exchange(mark) == mark) holder_.wait(mark);
}

void TurnMutex::unlock() {
  holder_ = 0;
  holder_.notify_one();
}

}  // namespace ferrule
