// A loop is cut into chunks, and each thread is dealt a contiguous share of them, so that successive loops
// over one array find their part in the same cache. Whoever runs out takes chunks from the far end of the
// other shares. The caller therefore waits only for chunks that have begun, never for a worker to wake.
//
// Starting a loop is one store, whatever the number of threads: spinning workers all watch the same word, and
// whoever first takes from a share resets it.
#include "runtime/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <memory>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "base/fork.h"
#include "base/spare_memory.h"
#include "base/stack.h"
#include "runtime/control_group.h"
#include "runtime/float_mode.h"
#include "runtime/openmp.h"

namespace ferrule::runtime {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int kChunksPerThread = 8;
/// Processors fetch lines of 64 bytes in pairs.
constexpr int kCacheLine = 128;
/// A worker gives up after so many empty shares in a row. If all looked at all, the traffic between caches
/// would grow with the square of their number.
constexpr int kMaxEmptyShares = 8;
/// How many sleepers each thread wakes.
constexpr int kFanOut = 4;
/// A few times the cost of a wake-up, and longer than most serial steps between two loops.
constexpr std::chrono::microseconds kSpinTime{250};

int choose_thread_count() {
  if (const char* text = std::getenv("FERRULE_THREADS"); text && *text) {
    char* end = nullptr;
    const long wanted = std::strtol(text, &end, 10);
    if (*end == '\0' && wanted >= 1 && wanted <= kMaxThreads) return static_cast<int>(wanted);
    std::fprintf(stderr, "ferrule: ignoring FERRULE_THREADS=%s: expected a number from 1 to %d\n", text,
                 kMaxThreads);
  }
  const cpu_set_t allowed = unbound_cores();
  int cores = CPU_COUNT(&allowed);
  if (cores == 0) cores = static_cast<int>(std::thread::hardware_concurrency());
  return std::clamp(cores, 1, std::min(read_quota().cores, kMaxThreads));
}

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

/// Linux often wakes a thread on its waker's core, and can take tens of milliseconds to part the two. This
/// moves the thread to another of the cores that it may use, where there are enough, and then leaves it free
/// again.
void leave_core(int core, int threads) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) < threads) return;
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
}

/// Lets one thread wait, spinning first. Waking a thread that still spins costs no system call.
class Waiter {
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

  void wake() {
    if (asleep_ != 0 && asleep_.exchange(0) != 0) asleep_.notify_one();
  }

 private:
  std::atomic<int> asleep_ = 0;
};

/// One loop's turn in the pool.
struct Round {
  uint64_t number : 48;
  uint64_t chunks : 16;
};

/// One thread's chunks, on a cache line of their own.
struct alignas(kCacheLine) Share {
  /// How many have been taken from each end in a round. The next round finds the share whole.
  struct Taken {
    uint64_t round : 48;
    uint64_t front : 8;
    uint64_t back : 8;
  };
  std::atomic<Taken> taken;
  Waiter owner;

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

/// One with workers is never destroyed, so that no worker outlives it while the process exits.
class Pool {
 public:
  explicit Pool(int threads) : shares_(threads) {}

  void start_workers() {
    make_room();
    try {
      for (int index = 1; index < shares_.size(); ++index) {
        std::thread worker([this, index] { serve(index); });
        release_from_openmp_binding(worker.native_handle());
        worker.detach();
      }
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the others take their shares
    }
  }

  /// False, with nothing done, where another loop has the pool.
  bool run(int64_t count, int chunks, RangeFunction function, const void* closure) {
    if (taken_.exchange(true, std::memory_order_acquire)) return false;
    callers_core_.store(sched_getcpu(), std::memory_order_relaxed);
    deal(count, chunks, function, closure);
    work(0, round_.load());
    while (unfinished_ != 0) caller_.wait_until([&] { return unfinished_ == 0; });
    finish();
    return true;
  }

  /// For a pool that has started no workers, and that only this thread uses.
  void run_on_openmp(int64_t count, int chunks, RangeFunction function, const void* closure) {
    deal(count, chunks, function, closure);
    run_openmp_team(
        size(),
        [](void* pool, int index) {
          auto& self = *static_cast<Pool*>(pool);
          // The threads are the host's, so they get their own mode back.
          const ScopedFloatMode mode(self.loop_.mode);
          const ScopedSerial nested_loops;
          self.work(index, self.round_.load());
        },
        this);
    finish();
  }

  int size() const { return static_cast<int>(shares_.size()); }
  /// False in the child of a fork, which abandons the pool and starts its own.
  bool has_workers() const { return generation_ == fork_generation(); }

 private:
  void deal(int64_t count, int chunks, RangeFunction function, const void* closure) {
    loop_ = {function, closure, count / chunks, count % chunks, float_mode()};
    unfinished_.store(chunks, std::memory_order_relaxed);
    round_ = {++rounds_, static_cast<uint64_t>(chunks)};
  }

  void finish() {
    const std::exception_ptr error = std::exchange(error_, nullptr);
    failed_.store(false, std::memory_order_relaxed);
    taken_.store(false, std::memory_order_release);
    if (error) std::rethrow_exception(error);
  }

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

  [[noreturn]] void serve(int index) {
    pthread_setname_np(pthread_self(), "ferrule-worker");
    for (uint64_t last = 0;;) {
      Round round{};
      const auto is_needed = [&] {
        round = round_.load();
        return round.number != last && index < round.chunks;
      };
      shares_[index].owner.wait_until(is_needed);
      if (!is_needed()) continue;
      last = round.number;
      if (const int core = sched_getcpu(); core >= 0 && core == callers_core_.load(std::memory_order_relaxed))
        leave_core(core, size());
      work(index, round);
    }
  }

  /// A late worker may come with a round that has ended. It then finds nothing to claim.
  void work(int index, Round round) {
    const int chunks = round.chunks;
    const int threads = std::min(chunks, size());
    // Sleepers wake each other as a tree, so that the caller makes few system calls.
    for (int child = kFanOut * index + 1; child <= kFanOut * (index + 1) && child < threads; ++child)
      shares_[child].owner.wake();
    for (int step = 0, empty = 0; step < threads && (index == 0 || empty < kMaxEmptyShares); ++step) {
      const int owner = (index + step) % threads;
      const int first = chunks * owner / threads;
      const int count = chunks * (owner + 1) / threads - first;
      int done = 0;
      for (int chunk = 0; (chunk = shares_[owner].claim(round.number, count, step == 0)) >= 0;) {
        if (done++ == 0 && index > 0) set_float_mode(loop_.mode);
        run_chunk(first + chunk);
      }
      empty = done == 0 ? empty + 1 : 0;
      if (done > 0 && unfinished_.fetch_sub(done) == done) return caller_.wake();
      if (index == 0 && unfinished_.load(std::memory_order_relaxed) == 0) return;
    }
  }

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
  const int generation_ = fork_generation();
  alignas(kCacheLine) std::atomic<Round> round_;
  Loop loop_;
  std::atomic<int> callers_core_ = -1;
  std::atomic<bool> failed_ = false;
  std::exception_ptr error_;
  alignas(kCacheLine) std::atomic<int> unfinished_ = 0;
  Waiter caller_;
  alignas(kCacheLine) std::atomic<bool> taken_ = false;
  uint64_t rounds_ = 0;
};

std::atomic<Pool*> the_pool = nullptr;
thread_local bool runs_alone = false;

Pool& pool() {
  Pool* existing = the_pool.load(std::memory_order_acquire);
  if (existing && existing->has_workers()) return *existing;
  auto fresh = std::make_unique<Pool>(thread_count());
  if (!the_pool.compare_exchange_strong(existing, fresh.get())) return *existing;
  fresh->start_workers();
  return *fresh.release();
}

void borrow_threads(int threads, int64_t count, int chunks, RangeFunction function, const void* closure) {
  thread_local std::unique_ptr<Pool> shares;
  if (!shares || shares->size() != threads) shares = std::make_unique<Pool>(threads);
  shares->run_on_openmp(count, chunks, function, closure);
}

}  // namespace

ScopedSerial::ScopedSerial(bool serial) : previous_(std::exchange(runs_alone, runs_alone || serial)) {}

ScopedSerial::~ScopedSerial() { runs_alone = previous_; }

int thread_count() {
  static const int count = choose_thread_count();
  return count;
}

void parallel_for(int64_t count, int64_t grain, RangeFunction function, const void* closure) {
  if (count <= 0) return;
  const int borrowed = openmp_thread_count();
  const int threads = borrowed > 0 ? std::min(borrowed, kMaxThreads) : thread_count();
  const int64_t chunks = std::min<int64_t>(count / std::max<int64_t>(grain, 1), threads * kChunksPerThread);
  // Equal shares: three chunks on two threads would take as long as four.
  const int even = static_cast<int>(chunks > threads ? chunks - chunks % threads : chunks);
  if (threads == 1 || even < 2 || runs_alone) return function(closure, 0, count);
  if (borrowed > 0 && can_run_openmp_team()) return borrow_threads(threads, count, even, function, closure);
  if (!pool().run(count, borrowed > 0 ? std::min(even, threads) : even, function, closure))
    function(closure, 0, count);
}

}  // namespace ferrule::runtime
