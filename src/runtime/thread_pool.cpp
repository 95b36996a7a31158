// Each loop that is under way has a board (board.h). Workers serve all boards.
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
#include "runtime/board.h"
#include "runtime/control_group.h"
#include "runtime/float_mode.h"
#include "runtime/openmp.h"

namespace ferrule::runtime {
namespace {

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
  alignas(kLinePair) std::atomic<int> callers_ = 0;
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
  const int even = chunk_count(count, grain, threads);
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
