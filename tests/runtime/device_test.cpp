#include "runtime/device.h"

#include <gtest/gtest.h>

#include <thread>

#include "runtime/interrupt.h"
#include "runtime/thread.h"

namespace ferrule::runtime {
namespace {

TEST(Event, RunsEachCallbackOnceWithItsOutcome) {
  Event event;
  int failures = 0;
  const auto count = [&](const Outcome& outcome) { failures += outcome && outcome->code() == Code::Aborted; };
  event.on_ready(count);
  EXPECT_EQ(failures, 0);
  event.set(Error(Code::Aborted, "stop"));
  event.on_ready(count);
  EXPECT_THROW(event.set(), Error);
  EXPECT_EQ(failures, 2);
}

TEST(Device, ATaskThatWaitsDoesNotHoldUpLaterOnes) {
  Device device;
  const auto first = std::make_shared<Event>();
  const auto second = std::make_shared<Event>();
  std::vector<int> order;
  device.submit({second}, [&order, first] {
    order.push_back(1);
    first->set();
  });
  device.submit({}, [&order, second] {
    order.push_back(2);
    second->set();
  });
  first->wait();
  EXPECT_EQ(order, (std::vector<int>{2, 1}));
}

TEST(Device, AcceptsAnyNumberOfTasksThatWaitForTheCaller) {
  const auto gate = std::make_shared<Event>();
  int ran = 0;
  {
    Device device;
    for (int i = 0; i < 200; ++i) device.submit({gate}, [&] { ++ran; });
    gate->set();
  }
  EXPECT_EQ(ran, 200);
}

TEST(Device, RunsTasksFromManyThreadsOneAtATime) {
  int ran = 0;
  {
    Device device;
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int i = 0; i < 500; ++i) device.submit({}, [&] { ++ran; });
      });
    }
  }
  EXPECT_EQ(ran, 2000);
}

TEST(Device, DestructionInterruptsEndlessWork) {
  int ended = 0;
  {
    Device device;
    for (int i = 0; i < 2; ++i) {
      device.submit({}, [&] {
        const runtime::RunningProgram run(false);
        while (__atomic_load_n(run.interrupted(), __ATOMIC_RELAXED) == 0) std::this_thread::yield();
        ++ended;
      });
    }
  }
  EXPECT_EQ(ended, 2);
}

TEST(Interrupt, SparesRunsThatBeganAfterTheSignal) {
  const runtime::RunningProgram run(false);
  interrupt_runs_before(0);
  EXPECT_EQ(*run.interrupted(), 0);
  interrupt_runs_before(1);
  EXPECT_NE(*run.interrupted(), 0);
}

}  // namespace
}  // namespace ferrule::runtime
