#include "base/bound.h"

#include <gtest/gtest.h>

#include <random>

#include "base/error.h"

namespace ferrule {
namespace {

constexpr int64_t kFar = int64_t{1} << 40;

TEST(Bound, NeverFallsShortOfWhatItWasMappedFrom) {
  std::mt19937 random(0);
  const auto between = [&](int64_t least, int64_t most) {
    return least + static_cast<int64_t>(random() % (most - least + 1));
  };
  for (int trial = 0; trial < 2000; ++trial) {
    const auto size = static_cast<int32_t>(between(1, 50));
    Bound bound({.size = 0});
    int64_t exact = size;
    bool has_rounded = false;
    for (int step = 0; step < 3 && exact > 0; ++step) {
      const int64_t scale = between(1, 4), offset = between(-3, 6), divisor = between(1, 4);
      bound = bound.mapped(scale, offset, divisor);
      exact = (exact * scale + offset + divisor - 1) / divisor;
      EXPECT_GE(bound.at(&size, kFar), exact);
      if (!has_rounded && exact > 0) EXPECT_EQ(bound.at(&size, kFar), exact);
      has_rounded |= divisor > 1;
    }
  }
}

TEST(Bound, IsTheLargestOfItsTermsWithinTheAxis) {
  const int32_t sizes[] = {7, 20};
  const Bound both = Bound({.size = 0, .scale = 2}) | Bound({.size = 1, .offset = -9});
  EXPECT_EQ(both.at(sizes, 100), 14);
  EXPECT_EQ(both.at(sizes, 10), 10);
  EXPECT_EQ(both.mapped(1, -50).at(sizes, 100), 1);
  EXPECT_TRUE((both | Bound()).is_whole());
  EXPECT_EQ(read_bounds(write_bounds({{}, both}), 2), (Bounds{{}, both}));
  EXPECT_THROW(read_bounds(write_bounds({{}, both}), 2, 1), Error);
}

TEST(Bound, SurvivesAReshapeOnlyAsAnOuterAxis) {
  const Bound n({.size = 0});
  EXPECT_EQ(reshaped({n, {}, {}}, {8, 3, 5}, {1, 24, 5}), (Bounds{{}, n.mapped(3), {}}));
  EXPECT_EQ(reshaped({n.mapped(3), {}}, {24, 5}, {8, 15}), (Bounds{n, {}}));
  EXPECT_TRUE(are_whole(reshaped({{}, n}, {3, 8}, {24})));
}

}  // namespace
}  // namespace ferrule
