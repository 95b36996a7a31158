#include <optional>

#include "runtime/cpu/narrow/tiles.h"
#include "runtime/cpu/narrow/widening.h"
#include "runtime/cpu/scratch.h"
#include "runtime/cpu/vectors.h"

namespace ferrule::runtime::cpu {
namespace {

constexpr int64_t kMostDepth = 384;

/// Has a pass fetch its share of the columns of the next panel, if they lie together.
void fetch_next_panel(Product<float>& product, const NarrowPart& next, int64_t pass, int64_t passes) {
  if (next.columns <= 0 || next.strides.row != 1 || next.strides.column != next.terms) return;
  const int64_t share = (next.column(next.columns) - next.column(0)) / int64_t{sizeof(float)} / passes;
  const int64_t blocks = ceil_div(product.rows, kBlockRows);
  product.ahead = reinterpret_cast<const float*>(next.column(0)) + pass * share;
  product.ahead_rows = {blocks, ceil_div(share, blocks), ceil_div(share, blocks)};
}

}  // namespace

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
  for_each_tile(products, 8, 0.5 * k * kernels.panel / kernels.lanes, [&](const PanelTile& tile) {
    const Scratch memory((depth * 3 / 2 + 3 * groups) * width * sizeof(float));
    float* const floats = memory.data<float>();
    Word* const words = memory.data<Word>() + depth * width;
    float* const scales = floats + depth * 3 / 2 * width;
    float* const zero_points = scales + groups * width;
    float* const offsets = zero_points + groups * width;
    for (const auto& [from, to] :
         {std::pair(buffers.scales, scales), std::pair(buffers.zero_points, zero_points),
          std::pair(buffers.offsets, offsets)}) {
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
      const Widening widening{&format, words, floats, done, run.depth, scales, zero_points, offsets};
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
