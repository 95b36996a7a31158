// Generating a token makes hundreds of these products, each of a few microseconds. So a thread takes what it
// needs from the caller's cache in one go, while its first columns are on their way from memory.
#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "base/type.h"
#include "runtime/cpu/calls.h"
#include "runtime/cpu/narrow/methods.h"
#include "runtime/cpu/narrow/widening.h"
#include "runtime/cpu/thread_memory.h"
#include "runtime/thread_pool.h"

namespace ferrule::runtime::cpu {
namespace {

constexpr int64_t kMostRows = int64_t{2} * kRowsInRegisters;
/// Their results fill a line.
constexpr int64_t kUnitColumns = kLineElements<float>;
/// Each of a thread's chunks ends in a wait for its stores.
constexpr int64_t kChunksPerThread = 4;

template <int IsWrite = 0>
void fetch(const void* start, int64_t bytes) {
  for (int64_t offset = 0; offset < bytes; offset += kCacheLine)
    __builtin_prefetch(static_cast<const char*>(start) + offset, IsWrite);
}

class alignas(kCacheLine) StreamingRun {
 public:
  StreamingRun(const NarrowProducts& products, const NarrowBuffers& buffers)
      : products_(products), buffers_(buffers) {}

  void operator()(int64_t begin, int64_t end) const {
    for (int64_t unit = begin, count = 0; unit < end; unit += count) {
      // Further rows find the columns in the cache.
      count = products_.m > kRowsInRegisters ? 1 : std::min(end - unit, units_ - unit % units_);
      const int64_t column = unit % units_ * kUnitColumns;
      multiply(unit / units_, column, std::min(count * kUnitColumns, products_.n - column));
    }
  }

  int64_t units() const { return products_.count() * units_; }

 private:
  void multiply(int64_t product, int64_t column, int64_t columns) const {
    ThreadMemory::Streaming& kept = thread_memory().streaming;
    const WeightFormat& format = products_.format;
    const int64_t groups = format.group == 0 ? 0 : products_.k / format.group;
    Streaming part{.format = &format,
                   .b = products_.part_of_b(buffers_.b, product, 0, products_.k, column, columns),
                   .scales = buffers_.scales ? buffers_.scales + column * groups : nullptr,
                   .zero_points = buffers_.zero_points ? buffers_.zero_points + column * groups : nullptr,
                   .offsets = buffers_.offsets ? buffers_.offsets + column * groups : nullptr};
    const bool is_new =
        std::exchange(kept.run_and_product, {number_, product}) != std::pair(number_, product);
    if (is_new && products_.a_step == 1) {
      const int64_t bytes = byte_width(products_.a_element);
      fetch(static_cast<const char*>(buffers_.a) + products_.a_rows[product * products_.m] * bytes,
            products_.k * bytes);
    }
    // The kernel fetches only what lies some way ahead of it.
    if (std::exchange(kept.next_column, part.b.column(columns)) != part.b.column(0)) {
      if (part.scales) fetch(part.scales, std::min<int64_t>(1024, columns * groups * sizeof(float)));
      fetch(part.b.column(0), 4096);
    }

    const int64_t lanes = gemm_kernels<float>(products_.isa).lanes;
    const int per_word = elements_per_word(format.element);
    const int64_t words = ceil_div(products_.k / per_word, lanes) * lanes;
    const int64_t height = products_.m == 1 ? 1 : ceil_div(products_.m, kRowsInRegisters) * kRowsInRegisters;
    part.a_stride = words * per_word;
    if (is_new) kept.memory.assign(height * part.a_stride + words + kLineElements<float>, 0);
    const size_t to_line = -reinterpret_cast<uintptr_t>(kept.memory.data()) % kCacheLine / sizeof(float);
    float* const rows = kept.memory.data() + to_line;
    auto* const word_groups = reinterpret_cast<int32_t*>(rows + height * part.a_stride);
    if (is_new) {
      const int64_t group_words = format.group / per_word;
      for (int64_t group = 1; group < groups; ++group)
        std::fill(word_groups + group * group_words,
                  word_groups + (group + 1 < groups ? (group + 1) * group_words : words), group);
      for (int64_t row = 0; row < products_.m; ++row)
        spread_row(product * products_.m + row, rows + row * part.a_stride, lanes);
    }
    part.groups = word_groups;

    for (int64_t row = 0; row < products_.m; row += kRowsInRegisters) {
      part.rows = std::min<int64_t>(kRowsInRegisters, products_.m - row);
      part.a = rows + row * part.a_stride;
      for (int64_t i = 0; i < part.rows; ++i) {
        part.c[i] =
            static_cast<float*>(buffers_.c) + products_.c_rows[product * products_.m + row + i] + column;
        fetch<1>(part.c[i], std::min<int64_t>(columns * sizeof(float), 1024));
      }
      widening_kernels(format.element, products_.isa).stream(&part);
    }
  }

  void spread_row(int64_t row, float* to, int64_t lanes) const {
    const int word_shift = std::countr_zero<Word>(elements_per_word(products_.format.element));
    const int lane_shift = std::countr_zero<uint64_t>(lanes);
    read_row(products_, buffers_.a, row,
             [&](float value, int64_t term) { to[spread(term, word_shift, lane_shift)] = value; });
  }

  static uint64_t next_number() {
    static std::atomic<uint64_t> runs = 0;
    return runs.fetch_add(1, std::memory_order_relaxed) + 1;
  }

  const NarrowProducts& products_;
  const NarrowBuffers buffers_;
  const int64_t units_ = ceil_div(products_.n, kUnitColumns);
  const uint64_t number_ = next_number();
};

}  // namespace

bool suits_streaming(const NarrowProducts& products) {
  const int per_word = elements_per_word(products.format.element);
  return products.m <= kMostRows && products.k % per_word == 0 && products.format.group % per_word == 0 &&
         std::ranges::all_of(sequence(0, products.count()), [&](int64_t product) {
           return products.part_of_b(nullptr, product, 0, 1, 0, 1).lies_in_words();
         });
}

void multiply_streaming(const NarrowProducts& products, const NarrowBuffers& buffers) {
  const StreamingRun run(products, buffers);
  // The columns come from memory, which takes longer than the arithmetic.
  const double cycles =
      kUnitColumns * products.k * (bit_width(products.format.element) / 8.0 + products.m / 4.0 + 0.5);
  const int64_t grain = std::min(run.units() / (kChunksPerThread * thread_count()), grain_for(cycles / 16));
  parallel_for(run.units(), std::max(grain, grain_for(cycles)), run);
}

}  // namespace ferrule::runtime::cpu
