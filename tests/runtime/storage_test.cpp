#include "runtime/storage.h"

#include <gtest/gtest.h>

#include <cstring>
#include <deque>

#include "runtime/event.h"

namespace ferrule::runtime {
namespace {

TEST(Storage, IsAlignedAndWritableAtEverySize) {
  for (int64_t bytes : {0, 1, 63, 65535, 65536, 65537, (2 << 20) - 1, 2 << 20, 5'000'001}) {
    // Several times, as the offset into the block varies.
    for (int round = 0; round < 9; ++round) {
      const Storage storage(bytes);
      ASSERT_NE(storage.data(), nullptr);
      EXPECT_EQ(reinterpret_cast<uintptr_t>(storage.data()) % kStorageAlignment, 0U);
      std::memset(storage.data(), 1, bytes);
    }
  }
}

TEST(Storage, ReusesFreedBlocks) {
  constexpr int64_t kBytes = 3 << 20;
  std::optional<Storage> storage(kBytes);
  storage.reset();
  const int64_t cached = cached_storage_bytes();
  storage.emplace(kBytes - 100);
  EXPECT_LE(cached_storage_bytes(), cached - kBytes);
}

TEST(Storage, BoundsItsCache) {
  std::deque<Storage> blocks;
  for (int i = 0; i < 5; ++i) blocks.emplace_back(storage_cache_limit() / 3);
  blocks.clear();
  EXPECT_GT(cached_storage_bytes(), 0);
  EXPECT_LE(cached_storage_bytes(), storage_cache_limit());
}

TEST(Storage, RefusesAbsurdSizes) {
  for (int64_t bytes : {int64_t{1} << 50, INT64_MAX, int64_t{-1}}) {
    const Outcome outcome = outcome_of([&] { const Storage storage(bytes); });
    ASSERT_TRUE(outcome);
    EXPECT_EQ(outcome->code(), Code::ResourceExhausted);
  }
}

}  // namespace
}  // namespace ferrule::runtime
