#include "base/stack.h"

#include <gtest/gtest.h>
#include <pthread.h>

#include "base/error.h"

namespace ferrule {
namespace {

/// Uses 4 KiB of stack for each level.
int descend(int levels) {
  check_stack();
  volatile char frame[4096];
  frame[0] = 1;
  return levels == 0 ? 0 : descend(levels - 1) + frame[0];
}

Code code_of(const std::function<void()>& work) try {
  work();
  return Code::Unknown;
} catch (const Error& error) {
  return error.code();
}

void on_small_thread(std::function<void()> work) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 128 << 10);
  pthread_t thread{};
  const auto root = [](void* function) -> void* {
    (*static_cast<std::function<void()>*>(function))();
    return nullptr;
  };
  ASSERT_EQ(pthread_create(&thread, &attributes, root, &work), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

TEST(Stack, ASmallThreadGetsRoomAndItsErrors) {
  on_small_thread([] {
    EXPECT_FALSE(has_stack(4 << 20));
    int depth = 0;
    with_stack(kCompilerStackBytes, [&] { depth = descend(5000); });
    EXPECT_EQ(depth, 5000);
    EXPECT_EQ(code_of([] { with_stack(4 << 20, [] { fail(Code::NotFound, "gone"); }); }), Code::NotFound);
  });
}

TEST(Stack, EndlessRecursionIsAnError) {
  on_small_thread(
      [] { EXPECT_EQ(code_of([] { with_stack(2 << 20, [] { descend(-1); }); }), Code::ResourceExhausted); });
}

TEST(Stack, CallbacksRunOnTheHostsStackFromAnyDepth) {
  on_small_thread([] {
    int calls = 0;
    const auto call_back = [&] {
      on_hosts_stack([&] {
        EXPECT_FALSE(has_stack(4 << 20));
        with_stack(4 << 20, [&] { calls += descend(1); });
      });
      EXPECT_TRUE(has_stack(4 << 20));
      EXPECT_EQ(code_of([] { on_hosts_stack([] { fail(Code::Aborted, "raised"); }); }), Code::Aborted);
    };
    with_stack(4 << 20, [&] {
      call_back();
      with_stack(kCompilerStackBytes, call_back);
    });
    EXPECT_EQ(calls, 2);
  });
}

}  // namespace
}  // namespace ferrule
