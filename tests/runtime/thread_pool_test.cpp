#include "runtime/thread_pool.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <limits>
#include <map>
#include <thread>
#include <vector>

#include "base/error.h"
#include "runtime/control_group.h"
#include "runtime/event.h"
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

TEST(ThreadPool, WorkersServeALoopThatBeganBesideAnother) {
  std::atomic<bool> first_has_begun = false;
  std::atomic<bool> second_has_begun = false;
  const std::jthread first([&] {
    parallel_for(2, 1, [&](int64_t, int64_t) {
      for (first_has_begun = true; !second_has_begun;) std::this_thread::yield();
    });
  });
  while (!first_has_begun) std::this_thread::yield();
  // This ends only if a worker comes.
  const int threads = std::min(thread_count(), 2);
  std::atomic<int> arrived = 0;
  parallel_for(threads, 1, [&](int64_t, int64_t) {
    second_has_begun = true;
    for (++arrived; arrived < threads;) std::this_thread::yield();
  });
  EXPECT_EQ(arrived, threads);
}

TEST(ThreadPool, ACallerThatWaitsGivesItsCoreBack) {
  const ScopedCaller caller;
  run_on_two_threads([] {});
  release_core();
  std::atomic<int> tasks = 0;
  std::thread([&] { run_on_two_threads([&] { ++tasks; }); }).join();
  EXPECT_EQ(tasks, std::min(thread_count(), 2));
}

TEST(ThreadPool, AFailureStaysWithItsCaller) {
  std::atomic<int> wrong = 0;
  {
    std::vector<std::jthread> callers;
    for (int caller = 0; caller < 20; ++caller) {
      callers.emplace_back([&, fails = caller % 2 == 0] {
        const ScopedCaller scope;
        for (int round = 0; round < 100; ++round) {
          const auto body = [&](int64_t, int64_t) { require(!fails && visits_each_once(round, 1), "stop"); };
          wrong += outcome_of([&] { parallel_for(2 + round % 7, 1, body); }).has_value() != fails;
        }
      });
    }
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

Quota quota_from(const std::map<std::string, std::string>& files) {
  const std::string root = cat(testing::TempDir(), "ferrule-quota-", getpid());
  for (const auto& [path, text] : files) {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    std::ofstream(root + path) << text << '\n';
  }
  const Quota quota = read_quota(root);
  std::filesystem::remove_all(root);
  return quota;
}

TEST(ControlGroup, TheTightestAncestorCounts) {
  const Quota quota =
      quota_from({{"/proc/self/mountinfo", "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw"},
                  {"/proc/self/cgroup", "0::/pods/pod:1/job"},
                  {"/sys/fs/cgroup/pods/cpu.max", "800000 100000"},
                  {"/sys/fs/cgroup/pods/memory.max", "4096"},
                  {"/sys/fs/cgroup/pods/pod:1/cpu.max", "125000 50000"},
                  {"/sys/fs/cgroup/pods/pod:1/job/cpu.max", "max 100000"},
                  {"/sys/fs/cgroup/pods/pod:1/job/memory.max", "max"},
                  {"/sys/fs/cgroup/pods/other/cpu.max", "100000 100000"}});
  EXPECT_EQ(quota.cores, 3);
  EXPECT_EQ(quota.memory_bytes, 4096);
}

TEST(ControlGroup, Version1HasAMountForEachController) {
  const Quota quota =
      quota_from({{"/proc/self/mountinfo",
                   "37 36 0:33 /docker/a /cg/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
                   "38 36 0:34 / /cg/memory ro - cgroup cgroup rw,memory\n"
                   "39 36 0:35 / /cg/unified ro - cgroup2 cgroup2 rw"},
                  {"/proc/self/cgroup", "3:cpuset:/\n2:memory:/m\n1:cpu,cpuacct:/docker/a/job\n0::/"},
                  {"/cg/cpu,cpuacct/cpu.cfs_quota_us", "-1"},
                  {"/cg/cpu,cpuacct/cpu.cfs_period_us", "100000"},
                  {"/cg/cpu,cpuacct/job/cpu.cfs_quota_us", "400000"},
                  {"/cg/cpu,cpuacct/job/cpu.cfs_period_us", "100000"},
                  {"/cg/cpu,cpuacct/m/cpu.cfs_quota_us", "100000"},
                  {"/cg/cpu,cpuacct/m/cpu.cfs_period_us", "100000"},
                  {"/cg/memory/memory.limit_in_bytes", "9223372036854771712"},
                  {"/cg/memory/m/memory.limit_in_bytes", "8192"}});
  EXPECT_EQ(quota.cores, 4);
  EXPECT_EQ(quota.memory_bytes, 8192);
}

TEST(ControlGroup, AContainerSeesItsOwnGroupAtTheTop) {
  for (const char* group : {"0::/", "0::/docker/a"}) {
    EXPECT_EQ(quota_from({{"/proc/self/mountinfo", "30 24 0:26 / /cg rw - cgroup2 cgroup rw"},
                          {"/proc/self/cgroup", group},
                          {"/cg/cpu.max", "10000 100000"}})
                  .cores,
              1);
  }
}

TEST(ControlGroup, WhatCannotBeReadIsNoLimit) {
  EXPECT_EQ(quota_from({}).cores, Quota{}.cores);
  for (const char* text : {"", "many", "100000", "100000 0", "-5 -1"}) {
    EXPECT_EQ(quota_from({{"/proc/self/mountinfo", "short\n30 24 0:26 / /cg rw - cgroup2 cgroup rw"},
                          {"/proc/self/cgroup", "0::no/slash\nshort"},
                          {"/cg/cpu.max", text}})
                  .cores,
              Quota{}.cores);
  }
}

}  // namespace
}  // namespace ferrule::runtime
