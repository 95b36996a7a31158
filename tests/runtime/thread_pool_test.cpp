#include "runtime/thread_pool.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <limits>
#include <thread>
#include <vector>

#include "base/error.h"
#include "runtime/float_mode.h"

namespace ferrule::runtime {
namespace {

bool visits_each_once(int64_t count, int64_t grain) {
  std::vector<int> visits(count);
  std::atomic<bool> long_enough = true;
  parallel_for(count, grain, [&](int64_t begin, int64_t end) {
    if (end - begin < std::min(count, grain)) long_enough = false;
    for (int64_t i = begin; i < end; ++i) ++visits[i];
  });
  return long_enough && std::ranges::count(visits, 1) == count;
}

/// Runs `task` on two threads at once, where the pool has that many.
template <typename Task>
void run_on_two_threads(const Task& task) {
  const int threads = std::min(thread_count(), 2);
  std::atomic<int> arrived = 0;
  parallel_for(threads, 1, [&](int64_t, int64_t) {
    for (++arrived; arrived < threads;) std::this_thread::yield();
    task();
  });
}

TEST(ThreadPool, CoversTheRangeInChunksOfAtLeastTheGrain) {
  for (const int64_t count : {0, 1, 2, 3, 17, 1000, 4099}) {
    for (const int64_t grain : {0, 1, 2, 7, 1000})
      EXPECT_TRUE(visits_each_once(count, grain)) << count << " " << grain;
  }
}

TEST(ThreadPool, TakesCountsBeyond32Bits) {
  constexpr int64_t kCount = std::numeric_limits<int64_t>::max();
  std::atomic<int64_t> total = 0;
  parallel_for(kCount, 1, [&](int64_t begin, int64_t end) { total += end - begin; });
  EXPECT_EQ(total, kCount);
}

TEST(ThreadPool, TakesNestedAndConcurrentCalls) {
  std::atomic<int> wrong = 0;
  const auto work = [&] {
    for (int round = 0; round < 300; ++round) {
      parallel_for(4, 1, [&](int64_t, int64_t) { wrong += !visits_each_once(round % 40, 1); });
    }
  };
  {
    const std::jthread first(work);
    const std::jthread second(work);
    work();
  }
  EXPECT_EQ(wrong, 0);
}

TEST(ThreadPool, RethrowsAndWorksAfterwards) {
  EXPECT_THROW(run_on_two_threads([] { fail(Code::Aborted, "stop"); }), Error);
  EXPECT_TRUE(visits_each_once(100, 1));
}

TEST(ThreadPool, WorkersTakeTheCallersFloatMode) {
  for (const FloatMode mode : {kProgramFloatMode, kIeeeFloatMode}) {
    const ScopedFloatMode scope(mode);
    run_on_two_threads([&] {
      volatile float least = std::numeric_limits<float>::min();
      EXPECT_EQ(least / 4 == 0, mode != kIeeeFloatMode);
    });
  }
}

// ThreadSanitizer does not let the child of a threaded process start threads.
#ifndef __has_feature
#define __has_feature(feature) 0  // NOLINT(bugprone-reserved-identifier)
#endif
#if !defined(__SANITIZE_THREAD__) && !__has_feature(thread_sanitizer)
TEST(ThreadPool, StartsAgainInAForkedChild) {
  run_on_two_threads([] {});
  const pid_t child = fork();
  if (child == 0) {
    run_on_two_threads([] {});
    _exit(visits_each_once(1000, 1) ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}
#endif

TEST(ThreadPool, ASerialScopeKeepsLoopsOnItsThread) {
  const ScopedSerial serial;
  std::vector<std::pair<int64_t, int64_t>> calls;
  parallel_for(1000, 1, [&](int64_t begin, int64_t end) { calls.emplace_back(begin, end); });
  EXPECT_EQ(calls, (std::vector<std::pair<int64_t, int64_t>>{{0, 1000}}));
}

}  // namespace
}  // namespace ferrule::runtime
