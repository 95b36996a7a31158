#include "runtime/device.h"

#include <chrono>
#include <deque>
#include <optional>
#include <utility>

#include "runtime/interrupt.h"
#include "runtime/thread.h"

namespace ferrule::runtime {
namespace {

constexpr int kMostTasksInFlight = 32;

}  // namespace

class Device::Queue {
 public:
  static std::shared_ptr<Queue> start() {
    auto queue = std::make_shared<Queue>();
    queue->thread_.emplace("ferrule-device", [queue] { queue->serve(); });
    return queue;
  }

  /// False in the child of a fork, where the lost thread's reference keeps the queue from being destroyed.
  bool has_thread() const { return forks_ == fork_generation(); }

  /// Tasks that wait for events do not count as a backlog: those may be the caller's own to set.
  void admit() {
    std::unique_lock lock(mutex_);
    progress_.wait(lock, [&] {
      return in_flight_ < kMostTasksInFlight || (tasks_.empty() && !busy_) || serving == this;
    });
    ++in_flight_;
  }

  void push(std::function<void()> task) {
    {
      const std::lock_guard lock(mutex_);
      tasks_.push_back(std::move(task));
    }
    work_.notify_one();
  }

  void stop() {
    std::unique_lock lock(mutex_);
    stopping_ = true;
    work_.notify_one();
    while (serving != this && (busy_ || !tasks_.empty())) {
      interrupt_runs_on(thread_id_);
      progress_.wait_for(lock, std::chrono::milliseconds(1));
    }
    lock.unlock();
    thread_.reset();
  }

 private:
  void serve() {
    serving = this;
    std::unique_lock lock(mutex_);
    thread_id_ = std::this_thread::get_id();
    while (true) {
      work_.wait(lock, [&] { return stopping_ || !tasks_.empty(); });
      if (tasks_.empty()) return;
      std::function<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      busy_ = true;
      lock.unlock();
      std::exchange(task, nullptr)();
      lock.lock();
      busy_ = false;
      --in_flight_;
      progress_.notify_all();
    }
  }

  static inline thread_local const Queue* serving = nullptr;

  const int forks_ = fork_generation();
  std::mutex mutex_;
  std::condition_variable work_;
  std::condition_variable progress_;
  std::deque<std::function<void()>> tasks_;
  int in_flight_ = 0;
  bool busy_ = false;
  bool stopping_ = false;
  std::thread::id thread_id_;
  std::optional<Thread> thread_;
};

Device::Device() = default;

Device::~Device() {
  if (queue_ && queue_->has_thread()) queue_->stop();
}

std::shared_ptr<Device::Queue> Device::queue() {
  const std::lock_guard lock(mutex_);
  if (!queue_ || !queue_->has_thread()) queue_ = Queue::start();
  return queue_;
}

void Device::submit(const std::vector<EventPtr>& after, std::function<void()> task) {
  on_all_ready(after, [slot = reserve(), task = std::move(task)]() mutable { slot(std::move(task)); });
}

Device::Slot Device::reserve() {
  std::shared_ptr<Queue> target = queue();
  target->admit();
  return [target = std::move(target)](std::function<void()> task) { target->push(std::move(task)); };
}

EventPtr Device::last_effect() {
  const std::lock_guard lock(mutex_);
  return last_effect_;
}

EventPtr Device::order_effects(EventPtr done) {
  const std::lock_guard lock(mutex_);
  return std::exchange(last_effect_, std::move(done));
}

}  // namespace ferrule::runtime
