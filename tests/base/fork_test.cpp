#include "base/fork.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <functional>
#include <latch>
#include <thread>

namespace ferrule {
namespace {

bool holds_in_child(const std::function<bool()>& condition) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    _exit(condition() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

TEST(Fork, WaitsForADelayWhoseHelpersNeedBriefMutexes) {
  BriefMutex mutex;
  std::latch started(1);
  std::atomic<bool> is_finished = false;
  const std::jthread thread([&] {
    const ForkDelay outer;
    started.count_down();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    const ForkDelay inner;
    std::jthread([&] { const std::lock_guard lock(mutex); }).join();
    is_finished = true;
  });
  started.wait();
  const int generation = fork_generation();
  EXPECT_TRUE(holds_in_child([&] {
    const ForkDelay delay;
    return is_finished && fork_generation() == generation + 1;
  }));
}

TEST(Fork, NeverSplitsWhatABriefMutexGuards) {
  BriefMutex mutex;
  std::atomic<bool> is_inside = false;
  const auto work = [&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const std::lock_guard lock(mutex);
      is_inside = true;
      std::this_thread::yield();
      is_inside = false;
    }
  };
  const std::jthread first(work);
  const std::jthread second(work);
  for (int trial = 0; trial < 20; ++trial) {
    EXPECT_TRUE(holds_in_child([&] {
      const std::lock_guard lock(mutex);
      return !is_inside;
    }));
  }
}

TEST(Fork, LeavesATurnFreeInTheChildAndTakenInTheParent) {
  TurnMutex mutex;
  std::unique_lock turn(mutex);
  std::atomic<bool> has_entered = false;
  std::jthread waiter([&] {
    const std::lock_guard next(mutex);
    has_entered = true;
  });
  EXPECT_TRUE(holds_in_child([&] {
    const std::lock_guard own(mutex);
    return true;
  }));
  EXPECT_FALSE(has_entered);
  turn.unlock();
  waiter.join();
  EXPECT_TRUE(has_entered);
}

}  // namespace
}  // namespace ferrule
