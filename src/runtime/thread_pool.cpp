// A loop is cut into chunks, and each thread is dealt a contiguous share of them, so that successive loops
// over one array find their part in the same cache. Whoever runs out takes chunks from the far end of the
// other shares. The caller therefore waits only for chunks that have begun, never for a worker to wake.
//
// Starting a loop is one store, whatever the number of threads: spinning workers all watch the same word, and
// whoever first takes from a share resets it.
//
// Each loop that is under way has a *board*, which holds that word and the shares. Workers serve all boards.
// For each caller beyond the first, one worker rests: with more threads than cores, a loop would wait for a
// chunk whose thread is not running.
#include "runtime/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <array>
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
/// A loop that finds none free runs on its caller.
constexpr int kBoards = 16;
constexpr std::chrono::microseconds kShortestRest{50};
constexpr std::chrono::microseconds kLongestRest{2000};

thread_local bool runs_alone = false;

int core_count() {
  static const int count = [] {
    const cpu_set_t allowed = unbound_cores();
    int cores = CPU_COUNT(&allowed);
    if (cores == 0) cores = static_cast<int>(std::thread::hardware_concurrency());
    return std::clamp(cores, 1, std::min(read_quota().cores, kMaxThreads));
  }();
  return count;
}

int choose_thread_count() {
  if (const char* text = std::getenv("FERRULE_THREADS"); text && *text) {
    char* end = nullptr;
    const long wanted = std::strtol(text, &end, 10);
    if (*end == '\0' && wanted >= 1 && wanted <= kMaxThreads) return static_cast<int>(wanted);
    std::fprintf(stderr, "ferrule: ignoring FERRULE_THREADS=%s: expected a number from 1 to %d\n", text,
                 kMaxThreads);
  }
  return core_count();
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
class alignas(kCacheLine) Waiter {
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

/// Lets a worker without a core look for one at intervals that double. Nobody wakes it, as a caller that
/// leaves is often back at once; the intervals then go on growing.
class Rest {
 public:
  template <typename Predicate>
  void take_until(const Predicate& holds) {
    if (std::chrono::steady_clock::now() - last_end_ > kSpinTime) length_ = kShortestRest;
    for (; !holds(); length_ = std::min(2 * length_, kLongestRest)) std::this_thread::sleep_for(length_);
    last_end_ = std::chrono::steady_clock::now();
  }

 private:
  std::chrono::microseconds length_ = kShortestRest;
  std::chrono::steady_clock::time_point last_end_;
};

/// One loop's turn on a board.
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
  alignas(kCacheLine) std::atomic<Round> round_;
  Loop loop_;
  std::atomic<Seating> seating_;
  std::atomic<int> callers_core_ = -1;
  std::atomic<bool> failed_ = false;
  std::exception_ptr error_;
  alignas(kCacheLine) std::atomic<int> unfinished_ = 0;
  Waiter caller_;
  alignas(kCacheLine) std::atomic<bool> taken_ = false;
  uint64_t rounds_ = 0;
};

class Pool;

/// The pool that counts this thread among its callers, and whether it goes on doing so between loops.
thread_local Pool* counted_by = nullptr;
thread_local bool keeps_core = false;
/// A worker with a nested loop is no further caller.
thread_local bool is_worker = false;

/// One with workers is never destroyed, so that no worker outlives it while the process exits.
class Pool {
 public:
  explicit Pool(int threads) : sleepers_(threads) {
    for (int i = 0; i < std::min(threads, kBoards); ++i) boards_.push_back(std::make_unique<Board>(threads));
  }

  void start_workers() {
    make_room();
    try {
      for (int index = 1; index < size(); ++index) {
        std::thread worker([this, index] { serve(index); });
        release_from_openmp_binding(worker.native_handle());
        worker.detach();
      }
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the others take their shares
    }
  }

  void add_callers(int change) { callers_.fetch_add(change, std::memory_order_relaxed); }

  void run(int64_t count, int chunks, RangeFunction function, const void* closure) {
    int number = 0;
    while (!boards_[number]->take()) {
      if (++number == std::ssize(boards_)) return function(closure, 0, count);
    }
    for (int used = boards_used_; used <= number && !boards_used_.compare_exchange_weak(used, number + 1);) {
    }
    Board& board = *boards_[number];
    const int workers = working();
    board.deal(count, chunks, function, closure, Seating(number, workers));
    wake_below(0, number, chunks);
    // It is to watch for a free core.
    if (workers + 1 < size()) sleepers_[workers + 1].wake();
    board.work(0);
    board.finish();
  }

  /// False in the child of a fork, which abandons the pool and starts its own.
  bool has_workers() const { return generation_ == fork_generation(); }

 private:
  struct Job {
    int board = -1;
    int seat = 0;
    Round round{};
  };
  /// For each board, the number of the last round in which a worker has done its part.
  using Served = std::array<uint64_t, kBoards>;

  int size() const { return static_cast<int>(sleepers_.size()); }
  /// The workers from 1 to this have a core.
  int working() const { return size() - std::clamp(callers_.load(std::memory_order_relaxed), 1, size()); }

  /// Sleepers wake each other as a tree, so that the caller makes few system calls. Beside another loop, a
  /// worker that is awake may be busy for long, so its part of the tree is woken for it.
  void wake_below(int seat, int board, int chunks) {
    const Seating seating = boards_[board]->seating();
    const int last = std::min({kFanOut * (seat + 1), chunks - 1, seating.workers()});
    for (int child = kFanOut * seat + 1; child <= last; ++child) {
      if (!sleepers_[seating.worker_at(child)].wake() && board > 0) wake_below(child, board, chunks);
    }
  }

  /// Of the loops that want this worker, the one in which it has the first seat.
  Job find_job(int worker, const Served& served) const {
    Job best;
    for (int board = 0, used = boards_used_; board < used; ++board) {
      const Round round = boards_[board]->round();
      if (round.number == served[board]) continue;
      const int seat = boards_[board]->seating().seat_of(worker);
      if (seat < round.chunks && (best.board < 0 || seat < best.seat)) best = {board, seat, round};
    }
    return best;
  }

  [[noreturn]] void serve(int worker) {
    pthread_setname_np(pthread_self(), "ferrule-worker");
    is_worker = true;
    const auto has_core = [&] { return worker <= working(); };
    Rest rest;
    for (Served served{};;) {
      Job job;
      sleepers_[worker].wait_until(
          [&] { return !has_core() || (job = find_job(worker, served)).board >= 0; });
      if (!has_core()) {
        rest.take_until(has_core);
        if (worker + 1 < size()) sleepers_[worker + 1].wake();
      } else if (job.board >= 0) {
        Board& board = *boards_[job.board];
        if (const int core = sched_getcpu(); core >= 0 && core == board.callers_core())
          leave_core(core, size());
        wake_below(job.seat, job.board, job.round.chunks);
        board.work(job.seat, job.round, has_core);
        if (has_core()) served[job.board] = job.round.number;
      }
    }
  }

  std::vector<std::unique_ptr<Board>> boards_;
  /// By the number of the worker.
  std::vector<Waiter> sleepers_;
  const int generation_ = fork_generation();
  /// Workers watch only so many, which is one until loops have overlapped.
  std::atomic<int> boards_used_ = 1;
  alignas(kCacheLine) std::atomic<int> callers_ = 0;
};

std::atomic<Pool*> the_pool = nullptr;
thread_local LoopWatcher* loop_watcher = nullptr;

Pool& pool() {
  Pool* existing = the_pool.load(std::memory_order_acquire);
  if (existing && existing->has_workers()) return *existing;
  auto fresh = std::make_unique<Pool>(thread_count());
  if (!the_pool.compare_exchange_strong(existing, fresh.get())) return *existing;
  fresh->start_workers();
  return *fresh.release();
}

void run_in_pool(int64_t count, int chunks, RangeFunction function, const void* closure) {
  Pool& shared = pool();
  if (counted_by == &shared || is_worker) return shared.run(count, chunks, function, closure);
  const ScopedCaller caller;
  counted_by = &shared;
  shared.add_callers(1);
  shared.run(count, chunks, function, closure);
}

void borrow_threads(int threads, int64_t count, int chunks, RangeFunction function, const void* closure) {
  thread_local std::unique_ptr<Board> board;
  if (!board || board->size() != threads) board = std::make_unique<Board>(threads);
  board->deal(count, chunks, function, closure);
  std::pair work{board.get(), float_mode()};
  run_openmp_team(
      threads,
      [](void* data, int index) {
        const auto& [own, callers_mode] = *static_cast<decltype(work)*>(data);
        // The threads are the host's, so they get their own mode back.
        const ScopedFloatMode mode(callers_mode);
        const ScopedSerial nested_loops;
        own->work(index);
      },
      &work);
  board->finish();
}

}  // namespace

ScopedSerial::ScopedSerial(bool serial) : previous_(std::exchange(runs_alone, runs_alone || serial)) {}

ScopedSerial::~ScopedSerial() { runs_alone = previous_; }

ScopedCaller::ScopedCaller() : previous_(std::exchange(keeps_core, true)) {}

ScopedCaller::~ScopedCaller() {
  keeps_core = previous_;
  if (!previous_) release_core();
}

void release_core() {
  if (Pool* shared = std::exchange(counted_by, nullptr)) shared->add_callers(-1);
}

LoopWatcher* watch_loops(LoopWatcher* watcher) { return std::exchange(loop_watcher, watcher); }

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
  LoopWatcher* const watcher = loop_watcher;
  if (watcher) watcher->begin_loop(even);
  if (watcher && threads > core_count()) {
    const ScopedSerial nested_loops(even >= threads);
    function(closure, 0, count);
  } else if (borrowed > 0 && can_run_openmp_team()) {
    borrow_threads(threads, count, even, function, closure);
  } else {
    run_in_pool(count, borrowed > 0 ? std::min(even, threads) : even, function, closure);
  }
  if (watcher) watcher->end_loop();
}

}  // namespace ferrule::runtime
