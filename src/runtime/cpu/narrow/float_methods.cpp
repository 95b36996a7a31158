#include <bit>
#include <optional>
#include <utility>

#include "runtime/cpu/narrow/tiles.h"
#include "runtime/cpu/narrow/widening.h"
#include "runtime/cpu/scratch.h"
#include "runtime/cpu/vectors.h"

namespace ferrule::runtime::cpu {
namespace {

constexpr int64_t kMostStreamedRows = 2 * kRowsInRegisters;
constexpr int64_t kMostDepth = 384;

/// Calls `store` with each term of a row of a, and its position.
template <typename Store>
[[gnu::always_inline]] inline void read_row(const NarrowProducts& products, const void* a, int64_t row,
                                            const Store& store) {
  const int64_t step = products.a_step;
  const int64_t terms = products.k;
  if (products.a_element == ElementType::F32) {
    const float* from = static_cast<const float*>(a) + products.a_rows[row];
    for (int64_t term = 0; term < terms; ++term) store(from[term * step], term);
  } else {
    const uint16_t* from = static_cast<const uint16_t*>(a) + products.a_rows[row];
    for (int64_t term = 0; term < terms; ++term)
      store(std::bit_cast<float>(Word{from[term * step]} << 16), term);
  }
}

/// A kernel fetches only what lies some way ahead of it.
void fetch(const void* start, int64_t bytes) {
  for (int64_t offset = 0; offset < bytes; offset += kCacheLine)
    __builtin_prefetch(static_cast<const char*>(start) + offset);
}

/// Has a pass fetch its share of the columns of the next panel, if they lie together.
void fetch_next_panel(Product<float>& product, const NarrowPart& next, int64_t pass, int64_t passes) {
  if (next.columns <= 0 || next.strides.row != 1 || next.strides.column != next.terms) return;
  const int64_t share = (next.column(next.columns) - next.column(0)) / int64_t{sizeof(float)} / passes;
  const int64_t blocks = ceil_div(product.rows, kBlockRows);
  product.ahead = reinterpret_cast<const float*>(next.column(0)) + pass * share;
  product.ahead_rows = {blocks, ceil_div(share, blocks), ceil_div(share, blocks)};
}

}  // namespace

bool suits_streaming(const NarrowProducts& products) {
  const int per_word = elements_per_word(products.format.element);
  return products.m <= kMostStreamedRows && products.k % per_word == 0 &&
         products.format.group % per_word == 0 &&
         std::ranges::all_of(sequence(0, products.count()), [&](int64_t product) {
           return products.part_of_b(nullptr, product, 0, 1, 0, 1).lies_in_words();
         });
}

void multiply_streaming(const NarrowProducts& products, const NarrowBuffers& buffers) {
  constexpr int64_t kUnit = 16;
  const WeightFormat& format = products.format;
  const int64_t lanes = gemm_kernels<float>(products.isa).lanes;
  const int per_word = elements_per_word(format.element);
  const int64_t words = ceil_div(products.k / per_word, lanes) * lanes;
  const int64_t length = words * per_word;
  const int64_t height = products.m == 1 ? 1 : ceil_div(products.m, kRowsInRegisters) * kRowsInRegisters;
  fetch(products.part_of_b(buffers.b, 0, 0, products.k, 0, 1).column(0), 1024);
  const Scratch memory((products.count() * height * length + words) * sizeof(float));
  float* const rows = memory.data<float>();
  auto* const groups = reinterpret_cast<int32_t*>(rows + products.count() * height * length);
  std::fill_n(rows, products.count() * height * length, 0);
  const int word_shift = std::countr_zero<Word>(per_word);
  const int lane_shift = std::countr_zero<uint64_t>(lanes);
  for (int64_t row = 0; row < products.count() * products.m; ++row) {
    float* to = rows + (row / products.m * height + row % products.m) * length;
    read_row(products, buffers.a, row,
             [&](float value, int64_t term) { to[spread(term, word_shift, lane_shift)] = value; });
  }
  const int64_t group_count = format.group == 0 ? 0 : products.k / format.group;
  for (int64_t word = 0, group = 0, end = format.group; word < words && format.group > 0; ++word) {
    if (word * per_word == end && end < products.k) {
      ++group;
      end += format.group;
    }
    groups[word] = static_cast<int32_t>(group);
  }

  const auto stream = widening_kernels(format.element, products.isa).stream;
  const int64_t units = ceil_div(products.n, kUnit);
  const auto run = [&](int64_t product, int64_t column, int64_t columns) {
    Streaming part{.format = &format,
                   .b = products.part_of_b(buffers.b, product, 0, products.k, column, columns),
                   .scales = buffers.scales ? buffers.scales + column * group_count : nullptr,
                   .zero_points = buffers.zero_points ? buffers.zero_points + column * group_count : nullptr,
                   .groups = groups,
                   .a_stride = length};
    // A thread mostly goes on where it stopped.
    thread_local const std::byte* fetched = nullptr;
    if (std::exchange(fetched, part.b.column(columns)) != part.b.column(0)) {
      fetch(part.b.column(0), 4096);
      if (part.scales) fetch(part.scales, std::min<int64_t>(1024, columns * group_count * sizeof(float)));
    }
    for (int64_t row = 0; row < products.m; row += kRowsInRegisters) {
      part.rows = std::min<int64_t>(kRowsInRegisters, products.m - row);
      part.a = rows + (product * height + row) * length;
      for (int64_t i = 0; i < part.rows; ++i)
        part.c[i] = static_cast<float*>(buffers.c) + products.c_rows[product * products.m + row + i] + column;
      stream(&part);
    }
  };
  // The columns come from memory, which takes longer than the arithmetic.
  const double cycles = kUnit * products.k * (bit_width(format.element) / 8.0 + height / 4.0 + 0.5);
  parallel_for(products.count() * units, grain_for(cycles), [&](int64_t begin, int64_t end) {
    for (int64_t unit = begin, count = 0; unit < end; unit += count) {
      // Further rows find the columns in the cache.
      count = products.m > kRowsInRegisters ? 1 : std::min(end - unit, units - unit % units);
      const int64_t column = unit % units * kUnit;
      run(unit / units, column, std::min(count * kUnit, products.n - column));
    }
  });
}

void multiply_widening(const NarrowProducts& products, const NarrowBuffers& buffers) {
  const WeightFormat& format = products.format;
  const GemmKernels<float>& kernels = gemm_kernels<float>(products.isa);
  const auto widen = widening_kernels(format.element, products.isa).widen;
  const int64_t k = products.k;
  std::optional<Scratch> dense;
  if (products.a_element != ElementType::F32 || products.a_step != 1) {
    float* const rows = dense.emplace(products.a_rows.size() * k * sizeof(float)).data<float>();
    parallel_for(std::ssize(products.a_rows), grain_for(k), [&](int64_t begin, int64_t end) {
      with_vectors([&](auto) FERRULE_INLINED {
        for (int64_t row = begin; row < end; ++row)
          read_row(products, buffers.a, row,
                   [to = rows + row * k](float value, int64_t term) FERRULE_INLINED { to[term] = value; });
      });
    });
  }

  const int64_t depth = pass_depth(k, kMostDepth);
  const int64_t width = kernels.panel;
  const int64_t groups = format.group == 0 ? 0 : k / format.group;
  for_each_tile(products, 8, k * kernels.panel / kernels.lanes / 2.0, [&](const PanelTile& tile) {
    const Scratch memory((depth * 3 / 2 + 2 * groups) * width * sizeof(float));
    float* const floats = memory.data<float>();
    Word* const words = memory.data<Word>() + depth * width;
    float* const scales = floats + depth * 3 / 2 * width;
    float* const zero_points = scales + groups * width;
    for (const auto& [from, to] :
         {std::pair(buffers.scales, scales), std::pair(buffers.zero_points, zero_points)}) {
      if (!from) continue;
      if (tile.columns < width) std::fill_n(to, groups * width, 0);
      const Panels<float> panel{to, groups, tile.columns, width};
      kernels.pack(from + tile.column * groups, {1, groups}, &panel);
    }
    const NarrowPart next = products.part_of_b(buffers.b, tile.product, 0, k, tile.column + width,
                                               std::min(width, products.n - tile.column - width));
    for (int64_t done = 0; done < k; done += depth) {
      const TermRun run{0, std::min(depth, k - done)};
      gather_words(products.part_of_b(buffers.b, tile.product, done, run.depth, tile.column, tile.columns),
                   words, width, products.isa);
      const Widening widening{&format, words, floats, done, run.depth, scales, zero_points};
      widen(&widening);
      Product<float> product{
          .rows = tile.rows,
          .columns = tile.columns,
          .a = (dense ? dense->data<float>() + tile.row * k : static_cast<const float*>(buffers.a)) + done,
          .a_rows = {k, dense ? nullptr : &products.a_rows[tile.row]},
          .runs = {&run, 1},
          .b = floats,
          .b_stride = width,
          .panel_stride = depth * width,
          .c = static_cast<float*>(buffers.c) + tile.column,
          .c_rows = {0, &products.c_rows[tile.row]},
          .accumulates = done > 0};
      fetch_next_panel(product, next, done / depth, ceil_div(k, depth));
      kernels.multiply(product);
    }
  });
}

}  // namespace ferrule::runtime::cpu
