#include "base/pages.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "base/nibbles.h"

namespace ferrule {
namespace {

constexpr int64_t kMiB = 1 << 20;

Type bytes(int64_t count) { return {ElementType::U8, {count}}; }

int64_t resident_bytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

TEST(Pages, ZerosTakeNoMemoryWhenReadOrCopied) {
  const int64_t before = resident_bytes();
  Tensor zeros = untouched_zeros(bytes(64 * kMiB + 1));
  EXPECT_TRUE(is_all_zeros(zeros));
  zeros.set_bits(64 * kMiB, 1);
  EXPECT_FALSE(is_all_zeros(zeros));
  const Tensor copy = sparse_copy(zeros);
  EXPECT_EQ(copy, zeros);
  EXPECT_LT(resident_bytes() - before, 32 * kMiB);
}

TEST(Pages, TensorsOutliveTheirArenaAndAreFreedOneByOne) {
  std::vector<Tensor> tensors;
  {
    PageArena arena;
    for (int i = 0; i < 80; ++i) {
      Tensor& tensor = tensors.emplace_back(arena.allocate(bytes(kMiB + i)));
      EXPECT_TRUE(is_all_zeros(tensor));
      std::ranges::fill(tensor.elements<uint8_t>(), i);
    }
  }
  const int64_t before = resident_bytes();
  for (int i = 0; i < 80; i += 2) tensors[i] = {};
  EXPECT_GT(before - resident_bytes(), 32 * kMiB);
  for (int i = 1; i < 80; i += 2) EXPECT_TRUE(tensors[i].is_splat() && tensors[i].bits(0) == i);
}

TEST(Nibbles, PackOnlyWhatFits) {
  const auto row = [](ElementType element, std::vector<int8_t> values) {
    return Tensor({element, {std::ssize(values)}}, values.data());
  };
  EXPECT_TRUE(fits_nibbles(row(ElementType::I8, {-8, 7})));
  EXPECT_TRUE(fits_nibbles(row(ElementType::U8, {0, 15})));
  EXPECT_FALSE(fits_nibbles(row(ElementType::I8, {0, 8})));
  EXPECT_FALSE(fits_nibbles(row(ElementType::I8, {-9, 0})));
  EXPECT_FALSE(fits_nibbles(row(ElementType::U8, {-1, 0})));
  EXPECT_FALSE(fits_nibbles(row(ElementType::I8, {1, 2, 3})));
  PageArena arena;
  EXPECT_EQ(pack_nibbles(row(ElementType::I8, {-1, 2, 3, 4}), arena), row(ElementType::U8, {0x2f, 0x43}));
}

}  // namespace
}  // namespace ferrule
