// The end of asynchronous work.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/error.h"

namespace ferrule::runtime {

/// Empty on success.
using Outcome = std::optional<Error>;

/// For codes that come through a C API: Unknown where the number is not one of the 16.
inline Code code_from(int number) {
  return number >= 1 && number <= static_cast<int>(Code::Unauthenticated) ? static_cast<Code>(number)
                                                                          : Code::Unknown;
}

class Event;
using EventPtr = std::shared_ptr<Event>;

class Event {
 public:
  /// An event that has already succeeded.
  static const EventPtr& done();

  /// Runs the callbacks, with no lock held. Throws FailedPrecondition the second time.
  void set(Outcome outcome = {});
  bool is_ready() const { return ready_.load(std::memory_order_acquire); }
  const Outcome& wait();
  /// Runs `callback`, which must not throw, now or on the thread that sets the event.
  void on_ready(std::function<void(const Outcome&)> callback);

 private:
  std::atomic<bool> ready_ = false;
  Outcome outcome_;
  std::mutex mutex_;
  std::condition_variable became_ready_;
  std::vector<std::function<void(const Outcome&)>> callbacks_;
};

/// Runs `callback` once all the events are ready, whatever their outcomes.
void on_all_ready(const std::vector<EventPtr>& events, std::function<void()> callback);

/// Runs `work`, catching what it throws.
template <typename Work>
Outcome outcome_of(const Work& work) {
  try {
    work();
    return {};
  } catch (const std::exception&) {
    return current_error();
  }
}

}  // namespace ferrule::runtime
