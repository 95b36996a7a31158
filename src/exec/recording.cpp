#include "exec/recording.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <mutex>
#include <set>

#include "base/fork.h"

namespace ferrule::exec {
namespace {

/// More than trace viewers can show.
constexpr size_t kMostSlices = 1'000'000;

struct Registry {
  BriefMutex mutex;
  std::set<Recording*> started;
};

/// Never destroyed: programs may still run while the process exits.
Registry& registry() {
  static auto* instance = new Registry;
  return *instance;
}

std::atomic<bool> has_started = false;

template <typename Clock>
int64_t now() {
  return std::chrono::nanoseconds(Clock::now().time_since_epoch()).count();
}

std::string thread_name() {
  char name[16] = {};
  pthread_getname_np(pthread_self(), name, sizeof name);
  return name;
}

}  // namespace

void Recording::start() {
  const std::lock_guard lock(registry().mutex);
  if (start_time_ == 0) {
    start_time_ = now<std::chrono::system_clock>();
    steady_start_time_ = now<std::chrono::steady_clock>();
  }
  registry().started.insert(this);
  has_started = true;
}

void Recording::stop() {
  const std::lock_guard lock(registry().mutex);
  registry().started.erase(this);
  has_started = !registry().started.empty();
}

bool Recording::any_is_on() { return has_started.load(std::memory_order_relaxed); }

void Recording::add_to_all(const Profile& run, const std::string& program,
                           const std::vector<std::string>& step_names) {
  const std::lock_guard lock(registry().mutex);
  for (Recording* recording : registry().started) recording->add(run, program, step_names);
}

void Recording::add(const Profile& run, const std::string& program,
                    const std::vector<std::string>& step_names) {
  if (run.whole().begin < steady_start_time_ || slice_count_ >= kMostSlices) return;
  Thread& thread = threads_[syscall(SYS_gettid)];
  if (thread.slices.empty()) thread.name = thread_name();
  // By the step, with the program first.
  std::vector<int> numbers(step_names.size() + 1, -1);
  const auto add_slice = [&](const Profile::Span& span) {
    int& number = numbers.at(span.step + 1);
    if (number < 0) {
      const Subject subject{program, span.step < 0 ? "" : step_names[span.step]};
      number = subjects_.try_emplace(subject, static_cast<int>(subjects_.size())).first->second;
    }
    thread.slices.push_back({number, span.begin - steady_start_time_, span.duration});
    ++slice_count_;
  };
  add_slice(run.whole());
  for (const Profile::Span& span : run.spans()) add_slice(span);
}

}  // namespace ferrule::exec
