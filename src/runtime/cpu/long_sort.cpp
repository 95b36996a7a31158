// A sample gives the bounds of buckets. Threads deal stretches of the items into those, and then sort a
// bucket each.
#include "runtime/cpu/long_sort.h"

#include <algorithm>
#include <array>
#include <bit>
#include <random>
#include <utility>
#include <vector>

#include "runtime/cpu/calls.h"
#include "runtime/cpu/quick_sort.h"
#include "runtime/cpu/scratch.h"
#include "runtime/cpu/vectors.h"
#include "runtime/thread_pool.h"

namespace ferrule::runtime::cpu {
namespace {

constexpr int64_t kLeastShared = 1 << 18;
constexpr int64_t kMostBuckets = 64;
constexpr int64_t kSamples = 2048;
constexpr int64_t kStretches = 64;
/// Dealing the items takes the work of about so many passes of quicksort.
constexpr int64_t kDealingPasses = 16;

using Places = std::array<int64_t, kMostBuckets>;

/// Bucket i + 1 begins with bound i. There is none where buckets would not repay.
template <typename T>
std::vector<T> choose_bounds(const T* items, int64_t count) {
  if (count < kLeastShared || thread_count() == 1) return {};
  std::array<T, kSamples> samples;
  const int64_t step = count / kSamples;
  // Evenly spaced samples could all meet one phase of a period.
  std::minstd_rand random;
  for (int64_t i = 0; i < kSamples; ++i) samples[i] = items[i * step + random() % step];
  quick_sort(samples.data(), kSamples);
  // Quicksort makes a pass for each halving of the distinct values.
  uint64_t changes = 0;
  for (int64_t i = 1; i < kSamples; ++i) changes += samples[i] != samples[i - 1];
  if (std::cmp_less_equal(std::bit_width(changes) * thread_count(), kDealingPasses)) return {};
  const int64_t buckets = std::min<int64_t>(2 * thread_count(), kMostBuckets);
  std::vector<T> bounds;
  for (int64_t i = 1; i < buckets; ++i) bounds.push_back(samples[i * kSamples / buckets]);
  return bounds;
}

/// Finds each item's bucket, and the size of each bucket. In vectors, comparing with all bounds beats a
/// search.
template <typename T>
void classify(const T* items, int64_t count, const std::vector<T>& bounds, uint8_t* buckets, Places& sizes) {
  constexpr int64_t kRun = 1024;
  sizes[0] = count;
  with_vectors([&](auto) FERRULE_INLINED {
    for (int64_t first = 0; first < count; first += kRun) {
      const int64_t size = std::min(kRun, count - first);
      const T* const run = items + first;
      T passed[kRun] = {};
      for (size_t bucket = 0; bucket < bounds.size(); ++bucket) {
        const T bound = bounds[bucket];
        T above = 0;
        for (int64_t i = 0; i < size; ++i) {
          const T passes = run[i] >= bound;
          passed[i] += passes;
          above += passes;
        }
        sizes[bucket] -= above;
        sizes[bucket + 1] += above;
      }
      std::copy_n(passed, size, buckets + first);
    }
  });
}

}  // namespace

template <typename T>
void sort_numbers(T* items, int64_t count) {
  const std::vector<T> bounds = choose_bounds(items, count);
  if (bounds.empty()) return quick_sort(items, count);
  const int64_t bucket_count = std::ssize(bounds) + 1;
  const Scratch memory(count * (sizeof(T) + 1));
  T* const dealt = memory.data<T>();
  auto* const buckets = reinterpret_cast<uint8_t*>(dealt + count);
  // For each stretch, how many items it has for each bucket, and then where they go.
  std::vector<Places> places(kStretches);
  const auto for_stretches = [&](const auto& body) {
    parallel_for(kStretches, 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        body(count * i / kStretches, count * (i + 1) / kStretches, places[i]);
    });
  };
  for_stretches([&](int64_t begin, int64_t end, Places& sizes) {
    classify(items + begin, end - begin, bounds, buckets + begin, sizes);
  });
  Dims starts(bucket_count + 1);
  for (int64_t bucket = 0, place = 0; bucket < bucket_count; starts[++bucket] = place) {
    for (auto& stretch : places) place += std::exchange(stretch[bucket], place);
  }
  for_stretches([=](int64_t begin, int64_t end, Places next) {
    for (int64_t i = begin; i < end; ++i) dealt[next[buckets[i]]++] = items[i];
  });
  parallel_for(bucket_count, 1, [&](int64_t begin, int64_t end) {
    for (int64_t bucket = begin; bucket < end; ++bucket) {
      quick_sort(dealt + starts[bucket], starts[bucket + 1] - starts[bucket]);
      std::copy(dealt + starts[bucket], dealt + starts[bucket + 1], items + starts[bucket]);
    }
  });
}

template void sort_numbers(uint32_t*, int64_t);
template void sort_numbers(uint64_t*, int64_t);

}  // namespace ferrule::runtime::cpu
