#include "runtime/interrupt.h"

#include <pthread.h>
#include <semaphore.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <mutex>
#include <vector>

#include "base/error.h"

namespace ferrule::runtime {
namespace {

std::atomic<int64_t> sigints = 0;
std::atomic<void (*)(int)> host_handler = nullptr;
sem_t sigint_arrived;

void count_sigint(int signal) {
  const int saved_errno = errno;
  ++sigints;
  sem_post(&sigint_arrived);
  errno = saved_errno;
  host_handler.load()(signal);
}

/// Only one handler is ever wrapped. Any other may itself pass the signal on to `count_sigint`.
void wrap_host_handler() {
  struct sigaction action{};
  sigaction(SIGINT, nullptr, &action);
  const auto handler = action.sa_handler;
  if ((action.sa_flags & SA_SIGINFO) != 0 || handler == SIG_DFL || handler == SIG_IGN) return;
  if (!host_handler) host_handler = handler;
  if (handler != host_handler) return;
  action.sa_handler = count_sigint;
  struct sigaction replaced{};
  sigaction(SIGINT, &action, &replaced);
  // Another thread has changed the handler in between.
  if (replaced.sa_handler != handler) sigaction(SIGINT, &replaced, nullptr);
}

}  // namespace

class RunningPrograms {
 public:
  /// Never destroyed, as it is used during exit.
  static RunningPrograms& instance() {
    static auto* runs = new RunningPrograms;
    return *runs;
  }

  void add(RunningProgram* run) {
    const std::lock_guard lock(mutex_);
    if (exiting_) fail(Code::Cancelled, "the process is exiting");
    run->sigints_at_start_ = sigints;
    runs_.push_back(run);
  }

  void remove(RunningProgram* run) {
    const std::lock_guard lock(mutex_);
    std::erase(runs_, run);
  }

  void interrupt_on(std::thread::id thread) {
    interrupt([&](const RunningProgram& run) { return run.thread_ == thread; });
  }

  void interrupt_before(int64_t sigint) {
    interrupt([&](const RunningProgram& run) { return run.sigints_at_start_ < sigint; });
  }

 private:
  RunningPrograms() {
    std::atexit([] { instance().finish(); });
    pthread_atfork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                   [] { instance().start_child(); });
  }

  /// Returns whether there were any.
  template <typename Predicate>
  bool interrupt(const Predicate& chosen) {
    const std::lock_guard lock(mutex_);
    bool any = false;
    for (RunningProgram* run : runs_) {
      if (!chosen(*run)) continue;
      run->interrupt();
      any = true;
    }
    return any;
  }

  void finish() {
    exiting_ = true;
    const auto self = std::this_thread::get_id();
    while (interrupt([&](const RunningProgram& run) { return !run.calls_host_ && run.thread_ != self; })) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  void start_child() {
    std::erase_if(runs_,
                  [](const RunningProgram* run) { return run->thread_ != std::this_thread::get_id(); });
    mutex_.unlock();
  }

  std::mutex mutex_;
  std::vector<RunningProgram*> runs_;
  std::atomic<bool> exiting_ = false;
};

RunningProgram::RunningProgram(bool calls_host) : calls_host_(calls_host) {
  RunningPrograms::instance().add(this);
}

RunningProgram::~RunningProgram() { RunningPrograms::instance().remove(this); }

bool RunningProgram::is_interrupted() const {
  return std::atomic_ref(interrupted_).load(std::memory_order_relaxed) != 0;
}

void RunningProgram::interrupt() { std::atomic_ref(interrupted_).store(1, std::memory_order_relaxed); }

void interrupt_runs_on(std::thread::id thread) { RunningPrograms::instance().interrupt_on(thread); }

void observe_sigint() {
  static std::once_flag once;
  std::call_once(once, [] { sem_init(&sigint_arrived, 0, 0); });
  wrap_host_handler();
}

int64_t wait_for_sigint() {
  constexpr int64_t kSecond = 1'000'000'000;
  while (true) {
    observe_sigint();
    timespec now{};
    clock_gettime(CLOCK_REALTIME, &now);
    const int64_t nanoseconds = now.tv_nsec + kSecond / 4;
    const timespec deadline{now.tv_sec + nanoseconds / kSecond, nanoseconds % kSecond};
    if (sem_timedwait(&sigint_arrived, &deadline) == 0) return sigints;
  }
}

void interrupt_runs_before(int64_t sigint) { RunningPrograms::instance().interrupt_before(sigint); }

}  // namespace ferrule::runtime
