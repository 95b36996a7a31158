#pragma once

#include <algorithm>
#include <limits>

#include "base/type.h"
#include "runtime/cpu/calls.h"
#include "runtime/cpu/narrow/methods.h"
#include "runtime/thread_pool.h"

namespace ferrule::runtime::cpu {

/// Some rows of one panel of one product. The rows count among those of all products.
struct PanelTile {
  int64_t product = 0;
  int64_t row = 0;
  int64_t rows = 0;
  int64_t column = 0;
  int64_t columns = 0;
};

/// Runs `work` on the pool for tiles that cover the products. Each prepares its panel, which takes as long as
/// `preparing_rows` rows take, and a row takes `row_cycles`.
template <typename Work>
void for_each_tile(const NarrowProducts& products, double preparing_rows, double row_cycles,
                   const Work& work) {
  const int64_t width = gemm_kernels<float>(products.isa).panel;
  const int64_t panels = ceil_div(products.n, width);
  const int64_t blocks = ceil_div(products.m, kBlockRows);
  // The rows of a tile are read again for the next panel.
  const int64_t row_bytes = products.k * byte_width(products.a_element);
  const int64_t fewest = std::min(ceil_div(products.m * row_bytes, level2_bytes() / 2), ceil_div(blocks, 64));
  int64_t rows = 0;
  double best = std::numeric_limits<double>::infinity();
  for (int64_t parts = fewest; parts < fewest + 2 * int64_t{thread_count()}; ++parts) {
    const int64_t height = ceil_div(blocks, parts) * kBlockRows;
    const int64_t tiles = products.count() * panels * ceil_div(products.m, height);
    const double time = (ceil_div(tiles, thread_count()) + 0.25) * (height + preparing_rows);
    if (time >= best) continue;
    best = time;
    rows = height;
  }
  const int64_t parts = ceil_div(products.m, rows);
  parallel_for(products.count() * parts * panels, grain_for((rows + preparing_rows) * row_cycles),
               [&](int64_t begin, int64_t end) {
                 for (int64_t tile = begin; tile < end; ++tile) {
                   const int64_t product = tile / panels / parts;
                   const int64_t row = tile / panels % parts * rows;
                   const int64_t column = tile % panels * width;
                   work(PanelTile{product, product * products.m + row, std::min(rows, products.m - row),
                                  column, std::min(width, products.n - column)});
                 }
               });
}

/// Divides a sum evenly into passes of at most `limit` terms, on multiples of 64.
inline int64_t pass_depth(int64_t terms, int64_t limit) {
  return ceil_div(ceil_div(terms, ceil_div(terms, limit)), 64) * 64;
}

}  // namespace ferrule::runtime::cpu
