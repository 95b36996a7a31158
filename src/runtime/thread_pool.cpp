// A loop is cut into chunks, and each thread is dealt a contiguous share of them, so that successive loops
// over one array find their part in the same cache. Whoever runs out takes chunks from the far end of the
// other shares. The caller therefore waits only for chunks that have begun, never for a worker to wake.
#include "runtime/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <fstream>
#include <memory>
#include <string>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "runtime/float_mode.h"
#include "runtime/openmp.h"

namespace ferrule::runtime {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int kChunksPerThread = 8;
/// A few times the cost of a wake-up, and longer than most serial steps between two loops.
constexpr std::chrono::microseconds kSpinTime{250};

/// The tightest CPU quota of the process's control group and its ancestors, in cores.
int cgroup_cores() {
  double cores = kMaxThreads;
  const auto limit = [&](double quota, double period) {
    if (quota > 0 && period > 0) cores = std::min(cores, std::ceil(quota / period));
  };
  std::ifstream groups("/proc/self/cgroup");
  std::string folder;
  for (std::string line; std::getline(groups, line);) {
    if (line.starts_with("0::/")) folder = line.substr(3);
  }
  for (;; folder.resize(folder.rfind('/'))) {
    double quota = 0;
    double period = 0;
    std::ifstream("/sys/fs/cgroup" + folder + "/cpu.max") >> quota >> period;
    limit(quota, period);
    if (folder.empty()) break;
  }
  double quota = 0;
  double period = 0;
  std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
  std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  limit(quota, period);
  return static_cast<int>(cores);
}

int choose_thread_count() {
  if (const char* text = std::getenv("FERRULE_THREADS"); text && *text) {
    char* end = nullptr;
    const long wanted = std::strtol(text, &end, 10);
    if (*end == '\0' && wanted >= 1 && wanted <= kMaxThreads) return static_cast<int>(wanted);
    std::fprintf(stderr, "ferrule: ignoring FERRULE_THREADS=%s: expected a number from 1 to %d\n", text,
                 kMaxThreads);
  }
  int cores = static_cast<int>(std::thread::hardware_concurrency());
#ifdef __linux__
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
#endif
  return std::clamp(cores, 1, cgroup_cores());
}

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

/// A counter that one thread waits on, spinning first. Waking a thread that still spins costs no system call.
struct Signal {
  std::atomic<uint32_t> value = 0;
  std::atomic<bool> asleep = false;

  template <typename Predicate>
  uint32_t wait_until(const Predicate& holds) {
    std::chrono::steady_clock::time_point deadline;
    for (int round = 0;; ++round) {
      for (int i = 0; i < 64; ++i) {
        if (const uint32_t now = value.load(); holds(now)) return now;
        relax();
      }
      const auto time = std::chrono::steady_clock::now();
      if (round == 0) deadline = time + kSpinTime;
      if (time > deadline) break;
    }
    asleep = true;
    uint32_t now = value.load();
    for (; !holds(now); now = value.load()) value.wait(now);
    asleep = false;
    return now;
  }

  void wake() {
    if (asleep) value.notify_one();
  }
};

/// One thread's unclaimed chunks, on a cache line of their own.
struct alignas(64) Share {
  struct alignas(8) Range {
    int32_t begin;
    int32_t end;
  };
  std::atomic<Range> chunks;
  /// Counts the loops that the thread has been invited to.
  Signal invitations;

  /// The chunk's number, or -1 where none is left.
  int claim(bool from_front) {
    Range range = chunks.load(std::memory_order_relaxed);
    while (range.begin < range.end) {
      const Range rest = from_front ? Range{range.begin + 1, range.end} : Range{range.begin, range.end - 1};
      if (chunks.compare_exchange_weak(range, rest)) return from_front ? range.begin : rest.end;
    }
    return -1;
  }
};

/// One with workers is never destroyed, so that no worker outlives it while the process exits.
class Pool {
 public:
  explicit Pool(int threads) : shares_(threads) {}

  void start_workers() {
    try {
      for (int index = 1; index < shares_.size(); ++index)
        std::thread([this, index] { serve(index); }).detach();
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the others take their shares
    }
  }

  /// False, with nothing done, where another loop has the pool.
  bool run(int64_t count, int chunks, RangeFunction function, const void* closure) {
    if (taken_.exchange(true, std::memory_order_acquire)) return false;
    deal(count, chunks, function, closure);
    work(0);
    unfinished_.wait_until([](uint32_t left) { return left == 0; });
    finish();
    return true;
  }

  /// For a pool that has started no workers, and that only this thread uses.
  void run_on_openmp(int64_t count, int chunks, RangeFunction function, const void* closure) {
    deal(count, chunks, function, closure);
    run_openmp_team(
        [](void* pool, int index) {
          auto& self = *static_cast<Pool*>(pool);
          // The threads are the host's, so they get their own mode back.
          const ScopedFloatMode mode(self.loop_.mode);
          const ScopedSerial nested_loops;
          self.work(index);
        },
        this);
    finish();
  }

  int size() const { return static_cast<int>(shares_.size()); }

 private:
  void deal(int64_t count, int chunks, RangeFunction function, const void* closure) {
    const int threads = std::min(chunks, size());
    loop_ = {function, closure, count / chunks, count % chunks, float_mode()};
    threads_.store(threads, std::memory_order_relaxed);
    unfinished_.value.store(chunks, std::memory_order_relaxed);
    for (int index = threads - 1; index >= 0; --index) {
      shares_[index].chunks.store({chunks * index / threads, chunks * (index + 1) / threads},
                                  std::memory_order_release);
      if (index > 0) ++shares_[index].invitations.value;
    }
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
#ifdef __linux__
    pthread_setname_np(pthread_self(), "ferrule-worker");
#endif
    for (uint32_t seen = 0;;) {
      seen = shares_[index].invitations.wait_until([&](uint32_t now) { return now != seen; });
      work(index);
    }
  }

  void work(int index) {
    // A late worker may see the count of another loop. That is harmless: any chunk it claims is a live one.
    const int threads = threads_.load(std::memory_order_relaxed);
    // Sleepers wake each other as a tree, so that the caller makes few system calls.
    for (int child = 2 * index + 1; child <= 2 * index + 2 && child < threads; ++child) {
      shares_[child].invitations.wake();
    }
    uint32_t done = 0;
    for (int step = 0; step < threads; ++step) {
      Share& share = shares_[(index + step) % threads];
      for (int chunk = share.claim(step == 0); chunk >= 0; chunk = share.claim(step == 0)) {
        if (done++ == 0 && index > 0) set_float_mode(loop_.mode);
        run_chunk(chunk);
      }
    }
    if (done > 0 && unfinished_.value.fetch_sub(done) == done) unfinished_.wake();
  }

  void run_chunk(int chunk) noexcept {
    if (failed_.load(std::memory_order_relaxed)) return;
    try {
      loop_.function(loop_.closure, loop_.start(chunk), loop_.start(chunk + 1));
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  std::vector<Share> shares_;
  alignas(64) Loop loop_;
  std::atomic<int> threads_ = 1;
  std::atomic<bool> failed_ = false;
  std::exception_ptr error_;
  alignas(64) Signal unfinished_;
  alignas(64) std::atomic<bool> taken_ = false;
};

std::atomic<Pool*> the_pool = nullptr;
thread_local bool runs_alone = false;

Pool& pool() {
  Pool* existing = the_pool.load(std::memory_order_acquire);
  if (existing) return *existing;
  // A forked child has none of the workers, so it abandons the pool and starts its own.
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { the_pool = nullptr; });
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
  const int threads = borrowed > 0 ? borrowed : thread_count();
  const int64_t chunks = std::min<int64_t>(count / std::max<int64_t>(grain, 1), threads * kChunksPerThread);
  // Equal shares: three chunks on two threads would take as long as four.
  const int even = static_cast<int>(chunks > threads ? chunks - chunks % threads : chunks);
  if (threads == 1 || even < 2 || runs_alone) return function(closure, 0, count);
  if (borrowed > 0) return borrow_threads(borrowed, count, even, function, closure);
  if (!pool().run(count, even, function, closure)) function(closure, 0, count);
}

}  // namespace ferrule::runtime
