#include "kernel/index.h"

#include <gtest/gtest.h>

#include <functional>
#include <random>

namespace ferrule::kernel {
namespace {

int64_t value_at(const Indexer& indexer, const Index& index, const Dims& point) {
  int64_t sum = index.constant;
  for (const auto& [id, scale] : index.terms) {
    const Atom& atom = indexer.atom(id);
    if (atom.kind == Atom::Axis) {
      sum += scale * point[atom.number];
    } else {
      const int64_t dividend = value_at(indexer, atom.inner, point);
      sum += scale * (atom.kind == Atom::Quotient ? floor_div : floor_mod)(dividend, atom.number);
    }
  }
  return sum;
}

/// A simplified index, and the same without any simplification.
struct Pair {
  Index index;
  std::function<int64_t(const Dims&)> plain;
};

Pair random_index(Indexer& indexer, std::mt19937& random, int depth) {
  const auto one_of = [&](const Dims& choices) { return choices[random() % choices.size()]; };
  if (depth == 0) {
    const int axis = random() % indexer.axis_count();
    return {indexer.axis(axis), [=](const Dims& point) { return point[axis]; }};
  }
  const Pair a = random_index(indexer, random, depth - 1);
  const int64_t n = one_of({1, 2, 3, 4, 6, 8, 12, 24});
  const int64_t shift = one_of({0, 0, 0, -7, -4, -1, 1, 2, 12});
  switch (random() % 5) {
    case 0: return {indexer.quotient(a.index, n), [=](const Dims& at) { return floor_div(a.plain(at), n); }};
    case 1: return {indexer.remainder(a.index, n), [=](const Dims& at) { return floor_mod(a.plain(at), n); }};
    case 2: return {a.index * -1 + shift, [=](const Dims& at) { return shift - a.plain(at); }};
    case 3: {
      const Dims dims{one_of({2, 5}), n, one_of({1, 2, 4})};
      return {indexer.flatten(indexer.unflatten(a.index, dims), dims), a.plain};
    }
    default: {
      const Pair b = random_index(indexer, random, random() % depth);
      return {indexer.flatten({a.index, b.index + shift}, {2, n}),
              [=](const Dims& at) { return a.plain(at) * n + b.plain(at) + shift; }};
    }
  }
}

TEST(Index, SimplifiesWithoutChangingValuesOrLeavingItsRange) {
  for (int seed = 0; seed < 4000; ++seed) {
    std::mt19937 random(seed);
    Indexer indexer;
    Dims extents;
    for (int axis = 0; axis < 3; ++axis)
      indexer.add_axis(extents.emplace_back(2 + random() % (axis == 0 ? 47 : 7)));
    const Pair pair = random_index(indexer, random, 1 + seed % 7);
    const Range range = indexer.range(pair.index);
    for (int sample = 0; sample < 20; ++sample) {
      Dims point;
      for (int64_t extent : extents) point.push_back(sample == 0 ? extent - 1 : random() % extent);
      const int64_t expected = pair.plain(point);
      ASSERT_EQ(value_at(indexer, pair.index, point), expected) << "seed " << seed;
      ASSERT_TRUE(range.low <= expected && expected <= range.high) << "seed " << seed;
    }
  }
}

TEST(Index, ReshapingThereAndBackLeavesNoDivision) {
  Indexer indexer;
  const Index flat = indexer.axis(indexer.add_axis(360));
  for (const Dims& dims : {Dims{360}, Dims{6, 60}, Dims{3, 4, 5, 6}, Dims{1, 8, 1, 45}}) {
    EXPECT_EQ(indexer.flatten(indexer.unflatten(flat, dims), dims), flat);
  }
}

TEST(Index, SplittingAMergedAxisGivesItsParts) {
  Indexer indexer;
  const Position at{indexer.axis(indexer.add_axis(5)), indexer.axis(indexer.add_axis(6)),
                    indexer.axis(indexer.add_axis(4))};
  EXPECT_EQ(indexer.unflatten(indexer.flatten(at, {5, 6, 4}), {30, 4}), (Position{at[0] * 6 + at[1], at[2]}));
  EXPECT_EQ(indexer.unflatten(indexer.flatten(at, {5, 6, 4}), {5, 24}), (Position{at[0], at[1] * 4 + at[2]}));
}

}  // namespace
}  // namespace ferrule::kernel
