// A logical device: a thread that runs programs, one at a time, as their inputs become ready.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/fork.h"
#include "runtime/event.h"

namespace ferrule::runtime {

/// The thread starts with the first task, and again in the child of a fork. It never waits for an event or
/// for the host program, so no order of submission can deadlock it.
class Device {
 public:
  Device();
  /// Interrupts the loops of the tasks that remain, whose results nobody can see, and waits for them.
  ~Device();

  /// Queues `task`, which must not throw, once `after` are all ready. So that a fast caller cannot fill
  /// memory with the results of queued work, this waits while the device is far behind.
  void submit(const std::vector<EventPtr>& after, std::function<void()> task);

  /// Queues a task at once. It must be called exactly once.
  using Slot = std::function<void(std::function<void()> task)>;
  /// The two halves of `submit`: this one waits while the device is far behind, and the slot never does.
  Slot reserve();

  /// Puts work with effects in order: returns the event that the previous call passed.
  EventPtr order_effects(EventPtr done);
  EventPtr last_effect();

 private:
  class Queue;
  std::shared_ptr<Queue> queue();

  BriefMutex mutex_;
  std::shared_ptr<Queue> queue_;
  EventPtr last_effect_ = Event::done();
};

}  // namespace ferrule::runtime
