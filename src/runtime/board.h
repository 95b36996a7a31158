// How threads share one loop, whichever pool they belong to.
//
// A loop is cut into chunks, and each thread is dealt a contiguous share of them, so that successive loops
// over one array find their part in the same cache. Whoever runs out takes chunks from the far end of the
// other shares. The caller therefore waits only for chunks that have begun, never for a worker to wake.
//
// Starting a loop is one store, whatever the number of threads: spinning workers all watch the same word, and
// whoever first takes from a share resets it.
#pragma once

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <utility>
#include <vector>

#include "base/stack.h"
#include "runtime/float_mode.h"
#include "runtime/thread_pool.h"

namespace ferrule::runtime {

inline constexpr int kMaxThreads = 1024;
inline constexpr int kChunksPerThread = 8;
/// Processors fetch lines of 64 bytes in pairs.
inline constexpr int kLinePair = 128;
/// A worker gives up after so many empty shares in a row. If all looked at all, the traffic between caches
/// would grow with the square of their number.
inline constexpr int kMaxEmptyShares = 8;
/// How many sleepers each thread wakes.
inline constexpr int kFanOut = 4;
/// A few times the cost of a wake-up, and longer than most serial steps between two loops.
inline constexpr std::chrono::microseconds kSpinTime{250};

inline int chunk_count(int64_t count, int64_t grain, int threads) {
  const int64_t chunks = std::min<int64_t>(count / std::max<int64_t>(grain, 1), threads * kChunksPerThread);
  // Equal shares: three chunks on two threads would take as long as four.
  return static_cast<int>(chunks > threads ? chunks - chunks % threads : chunks);
}

inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

/// Linux often wakes a thread on its waker's core, and can take tens of milliseconds to part the two. This
/// moves the thread to another of the cores that it may use, where there are enough, and then leaves it free
/// again.
inline void leave_core(int core, int threads) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) < threads) return;
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
}

/// Lets one thread wait, spinning first. Waking a thread that still spins costs no system call.
class alignas(kLinePair) Waiter {
 public:
  template <typename Predicate>
  void wait_until(const Predicate& holds) {
    std::chrono::steady_clock::time_point deadline;
    for (int round = 0;; ++round) {
      for (int i = 0; i < 64; ++i) {
        if (holds()) return;
        relax();
      }
      const auto time = std::chrono::steady_clock::now();
      if (round == 0) deadline = time + kSpinTime;
      if (time > deadline) break;
    }
    // Whoever wakes the thread has just made the condition hold, even if it no longer does.
    asleep_ = 1;
    if (!holds()) asleep_.wait(1);
    asleep_ = 0;
  }

  /// Returns whether the thread slept.
  bool wake() {
    if (asleep_ == 0 || asleep_.exchange(0) == 0) return false;
    asleep_.notify_one();
    return true;
  }

 private:
  std::atomic<int> asleep_ = 0;
};

/// One loop's turn on a board.
struct Round {
  uint64_t number : 48;
  uint64_t chunks : 16;
};

/// One thread's chunks, on a cache line of their own.
struct alignas(kLinePair) Share {
  /// How many have been taken from each end in a round. The next round finds the share whole.
  struct Taken {
    uint64_t round : 48;
    uint64_t front : 8;
    uint64_t back : 8;
  };
  std::atomic<Taken> taken;

  /// A chunk from 0 up to `size`, or -1 where none is left.
  int claim(uint64_t round, int size, bool from_front) {
    for (Taken seen = taken.load(std::memory_order_relaxed); seen.round <= round;) {
      Taken next = seen.round == round ? seen : Taken{round, 0, 0};
      if (next.front + next.back == size) break;
      const int chunk = from_front ? next.front++ : size - ++next.back;
      if (taken.compare_exchange_weak(seen, next)) return chunk;
    }
    return -1;
  }
};

/// Which worker has which seat in a loop. The workers from 1 to `workers`, which have a core when it begins,
/// take the first seats. Boards start with workers that are far apart, so that loops with few chunks do not
/// all ask for the same ones.
class alignas(int32_t) Seating {
 public:
  Seating() = default;
  Seating(int board, int workers) : workers_(static_cast<int16_t>(workers)) {
    int skipped = 0;
    for (int distance = workers / 2; board > 0; board /= 2, distance /= 2) skipped += board % 2 * distance;
    skipped_ = static_cast<int16_t>(skipped);
  }

  int workers() const { return workers_; }
  int seat_of(int worker) const { return worker > workers_ ? worker : turn(worker, workers_ - skipped_); }
  /// For a seat from 1 to `workers()`.
  int worker_at(int seat) const { return turn(seat, skipped_); }

 private:
  int turn(int place, int steps) const {
    return place + steps > workers_ ? place + steps - workers_ : place + steps;
  }

  int16_t workers_ = 0;
  int16_t skipped_ = 0;
};

/// What the threads of one loop share. Each has a *seat*, which is the number of its share; the caller has 0.
class Board {
 public:
  explicit Board(int seats) : shares_(seats) {}

  int size() const { return static_cast<int>(shares_.size()); }
  Round round() const { return round_.load(); }
  /// That of the round, or of a later one. Any seating gives the same result.
  Seating seating() const { return seating_.load(std::memory_order_relaxed); }
  int callers_core() const { return callers_core_.load(std::memory_order_relaxed); }

  /// False where another loop has the board.
  bool take() { return !taken_.exchange(true, std::memory_order_acquire); }

  void deal(int64_t count, int chunks, RangeFunction function, const void* closure, Seating seating = {}) {
    seating_.store(seating, std::memory_order_relaxed);
    callers_core_.store(sched_getcpu(), std::memory_order_relaxed);
    loop_ = {function, closure, count / chunks, count % chunks, float_mode()};
    unfinished_.store(chunks, std::memory_order_relaxed);
    round_ = {++rounds_, static_cast<uint64_t>(chunks)};
  }

  /// Runs chunks while there are some and `may_go_on()`. A late worker may come with a round that has ended.
  /// It then finds nothing to claim.
  template <typename Predicate>
  void work(int seat, Round round, const Predicate& may_go_on) {
    const int chunks = round.chunks;
    const int threads = std::min(chunks, size());
    const ScopedSerial nested_loops(threads == size());
    for (int step = 0, empty = 0; step < threads && (seat == 0 || empty < kMaxEmptyShares); ++step) {
      const int owner = (seat + step) % threads;
      const int first = chunks * owner / threads;
      const int count = chunks * (owner + 1) / threads - first;
      int done = 0;
      for (int chunk = 0;
           may_go_on() && (chunk = shares_[owner].claim(round.number, count, step == 0)) >= 0;) {
        if (done++ == 0 && seat > 0) set_float_mode(loop_.mode);
        run_chunk(first + chunk);
      }
      empty = done == 0 ? empty + 1 : 0;
      if (done > 0 && unfinished_.fetch_sub(done) == done) {
        caller_.wake();
        return;
      }
      if (seat == 0 && unfinished_.load(std::memory_order_relaxed) == 0) return;
    }
  }

  void work(int seat) {
    work(seat, round(), [] { return true; });
  }

  /// Waits for the chunks that others have begun, and frees the board.
  void finish() {
    while (unfinished_ != 0) caller_.wait_until([&] { return unfinished_ == 0; });
    const std::exception_ptr error = std::exchange(error_, nullptr);
    failed_.store(false, std::memory_order_relaxed);
    taken_.store(false, std::memory_order_release);
    if (error) std::rethrow_exception(error);
  }

 private:
  /// A thread may read this only while it holds a chunk, which keeps the loop from ending.
  struct Loop {
    RangeFunction function = nullptr;
    const void* closure = nullptr;
    int64_t chunk_size = 0;
    /// This many chunks, at the front, have one more iteration.
    int64_t longer_chunks = 0;
    FloatMode mode = 0;

    int64_t start(int64_t chunk) const { return chunk * chunk_size + std::min(chunk, longer_chunks); }
  };

  void run_chunk(int chunk) noexcept {
    if (failed_.load(std::memory_order_relaxed)) return;
    try {
      with_stack(kProgramStackBytes,
                 [&] { loop_.function(loop_.closure, loop_.start(chunk), loop_.start(chunk + 1)); });
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  std::vector<Share> shares_;
  alignas(kLinePair) std::atomic<Round> round_;
  Loop loop_;
  std::atomic<Seating> seating_;
  std::atomic<int> callers_core_ = -1;
  std::atomic<bool> failed_ = false;
  std::exception_ptr error_;
  alignas(kLinePair) std::atomic<int> unfinished_ = 0;
  Waiter caller_;
  alignas(kLinePair) std::atomic<bool> taken_ = false;
  uint64_t rounds_ = 0;
};

}  // namespace ferrule::runtime
