#include "runtime/event.h"

#include <utility>

namespace ferrule::runtime {

const EventPtr& Event::done() {
  // Never destroyed: other threads may use it while the process exits.
  static const EventPtr* const event = [] {
    auto* made = new EventPtr(std::make_shared<Event>());
    (*made)->set();
    return made;
  }();
  return *event;
}

void Event::set(Outcome outcome) {
  std::unique_lock lock(mutex_);
  if (is_ready()) fail(Code::FailedPrecondition, "the event has already been set");
  outcome_ = std::move(outcome);
  const auto callbacks = std::move(callbacks_);
  ready_.store(true, std::memory_order_release);
  lock.unlock();
  became_ready_.notify_all();
  for (const auto& callback : callbacks) callback(outcome_);
}

const Outcome& Event::wait() {
  if (!is_ready()) {
    std::unique_lock lock(mutex_);
    became_ready_.wait(lock, [&] { return is_ready(); });
  }
  return outcome_;
}

void Event::on_ready(std::function<void(const Outcome&)> callback) {
  if (!is_ready()) {
    const std::lock_guard lock(mutex_);
    if (!is_ready()) {
      callbacks_.push_back(std::move(callback));
      return;
    }
  }
  callback(outcome_);
}

void on_all_ready(const std::vector<EventPtr>& events, std::function<void()> callback) {
  if (events.empty()) return callback();
  struct Countdown {
    std::atomic<size_t> left;
    std::function<void()> callback;
  };
  const auto countdown = std::make_shared<Countdown>(events.size(), std::move(callback));
  for (const EventPtr& event : events) {
    event->on_ready([countdown](const Outcome&) {
      if (--countdown->left == 0) std::exchange(countdown->callback, nullptr)();
    });
  }
}

}  // namespace ferrule::runtime
