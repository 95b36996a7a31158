#include "runtime/cpu/gemm.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "base/type.h"
#include "runtime/cpu/calls.h"
#include "runtime/cpu/scratch.h"
#include "runtime/cpu/vectors.h"
#include "runtime/thread_pool.h"

namespace ferrule::runtime::cpu {
namespace {

/// A block's rows of a, each this long, stay in the level-1 cache.
constexpr int64_t kDepthBytes = 1536;
/// As many rows of b as the hardware's prefetcher follows at once. From memory, half as many do better.
constexpr int64_t kStreamedRows = 32;
/// Rows of a that are packed together: whole blocks, and whole vectors for every instruction set.
constexpr int64_t kPackedRows = 48;

/// With more rows than this, waiting for b is a negligible part of a pass.
constexpr int64_t kFetchingRows = 320;
constexpr int64_t kShortestRun = 16;
/// With more panels than this, the hardware's prefetcher brings the rows of a in time.
constexpr int64_t kFetchingPanels = 3;
/// An operand of this size stays in the level-1 cache, or near it, however it lies.
constexpr int64_t kSmallBytes = 32 << 10;
/// Rows that lie a multiple of this apart fall into so few sets that they drive each other from the caches.
constexpr int64_t kConflictingStride = 1024;

/// Where part `index` of `parts` nearly equal parts of `size` begins, on a multiple of `unit`.
int64_t boundary(int64_t size, int64_t unit, int64_t parts, int64_t index) {
  if (index == 0 || index == parts) return index == 0 ? 0 : size;
  return std::min(size, ceil_div(ceil_div(size, unit) * index, parts) * unit);
}

}  // namespace

/// T is a real type. A complex product is the real one in which a and c are read as pairs of reals and each
/// element of b is packed as the matrix [[re, im], [-im, re]].
template <typename T>
class Gemm::Tile {
 public:
  Tile(const Gemm& gemm, int64_t first_row, int64_t rows, int64_t columns, bool has_neighbour, const T* b)
      : gemm_(gemm),
        shape_(gemm.shape_),
        kernels_(gemm_kernels<T>(gemm.isa_)),
        parts_(gemm.parts_),
        first_row_(first_row),
        rows_(rows),
        columns_(columns * parts_),
        has_neighbour_(has_neighbour),
        packs_a_(gemm.packs_a(columns)),
        packs_b_(gemm.kept_panel_stride() == 0 && gemm.packs_b(rows) && !gemm.is_as_good_as_packed(b)) {}

  void run(const T* a, const T* b, T* c, const abi::Epilogue* epilogue) const {
    if (shape_.c.column == 1) return multiply(a, b, c, shape_.c.row * parts_, shape_.accumulates, epilogue);
    const Scratch sums(rows_ * columns_ * sizeof(T));
    multiply(a, b, sums.data<T>(), columns_, false, nullptr);
    if (gemm_.transposes_c()) return store_transposed(sums.data<T>(), c);
    for (int64_t j = 0; j < columns_; ++j) {
      const int64_t part = j & (parts_ - 1);
      T* to = c + (j - part) * shape_.c.column + part;
      for (int64_t i = 0; i < rows_; ++i, to += shape_.c.row * parts_)
        *to = (shape_.accumulates ? *to : 0) + sums.data<T>()[i * columns_ + j];
    }
  }

 private:
  /// Writes a few columns of c at a time, from end to end.
  void store_transposed(const T* sums, T* c) const {
    with_vectors([&](auto bytes) FERRULE_INLINED {
      const int64_t width = std::min<int64_t>(bytes() / sizeof(T), columns_);
      for (int64_t next = 0; next < columns_; next += width) {
        const int64_t first = std::min(next, columns_ - width);
        cpu::transpose<bytes()>(
            rows_, width, [&](int64_t i) FERRULE_INLINED { return sums + i * columns_ + first; },
            [&](int64_t j) FERRULE_INLINED { return c + (first + j) * shape_.c.column; });
      }
    });
  }

  void multiply(const T* a, const T* b, T* c, int64_t c_stride, bool accumulates,
                const abi::Epilogue* epilogue) const {
    // The extra vector keeps packed rows out of each other's cache sets.
    const int64_t row_width = (gemm_.depth_ * parts_ + 2 * kernels_.lanes - 1) & -kernels_.lanes;
    const int64_t a_size = packs_a_ ? kPackedRows * row_width : 0;
    const int64_t b_size = !packs_b_ ? 0
                           : gemm_.sums_in_lanes_
                               ? columns_ * row_width
                               : gemm_.depth_ * parts_ * ((columns_ + kernels_.panel - 1) & -kernels_.panel);
    std::optional<Scratch> scratch;
    if (a_size + b_size > 0) scratch.emplace((a_size + b_size) * sizeof(T));
    const auto kernel = gemm_.sums_in_lanes_ ? kernels_.multiply_transposed : kernels_.multiply;

    TermRun run;
    std::vector<TermRun> pieces;
    Product<T> product{.rows = rows_,
                       .columns = columns_,
                       .a_rows = {packs_a_ ? row_width : shape_.a.row * parts_},
                       .a_step = packs_a_ ? 1 : shape_.a.column,
                       .c_rows = {c_stride}};
    if (shape_.a_rows) {
      product.a_rows.offsets = shape_.a_rows + first_row_;
      product.c_rows.offsets = shape_.c_rows + first_row_;
    }
    for (int64_t done = 0; done < shape_.k; done += gemm_.depth_) {
      run.depth = std::min(gemm_.depth_, shape_.k - done) * parts_;
      product.runs = {&run, 1};
      product.accumulates = accumulates || done > 0;
      product.epilogue = done + gemm_.depth_ < shape_.k ? nullptr : epilogue;
      set_b(product, b, done, packs_b_ ? scratch->data<T>() + a_size : nullptr, row_width);
      if (packs_b_ && gemm_.fetches_b_ && rows_ <= kFetchingRows) fetch_next_b(product, b, done, pieces);
      product.a = a + done * shape_.a.column * parts_;
      product.c = c;
      if (gemm_.streams_a_) fetch_next_a(product, pieces);
      if (!packs_a_) {
        kernel(product);
        continue;
      }
      const T* const first = std::exchange(product.a, scratch->data<T>());
      for (int64_t row = 0; row < rows_; row += kPackedRows) {
        product.rows = std::min(kPackedRows, rows_ - row);
        pack_a(first + row * shape_.a.row * parts_, {scratch->data<T>(), product.rows, run.depth, row_width});
        kernel(product);
        product.c += kPackedRows * c_stride;
        auto& ahead = product.ahead_rows;
        const int64_t fetched = product.ahead ? blocks(kPackedRows) * std::ssize(product.runs) : 0;
        ahead.count -= fetched;
        product.ahead = ahead.count > 0 ? product.ahead + fetched * ahead.stride : nullptr;
      }
    }
  }

  /// For the pass that begins at row `done` of b.
  void set_b(Product<T>& product, const T* b, int64_t done, T* packed, int64_t row_width) const {
    const int64_t depth = product.runs[0].depth;
    if (gemm_.kept_panel_stride() > 0) {
      const int64_t width = kernels_.panel;
      product.b = b + done * width;
      product.b_stride = width;
      product.panel_stride = gemm_.kept_panel_stride();
      if (gemm_.reads_panels_once()) return;
      // Kept panels come from memory. After the last pass comes the first of the tile to the right.
      product.ahead = done + depth < shape_.k ? product.b + depth * width
                                              : b + ceil_div(columns_, width) * product.panel_stride;
      return;
    }
    b += done * shape_.b.row * parts_;
    product.b = packed ? packed : b;
    if (gemm_.sums_in_lanes_) {
      product.b_stride = packed ? row_width : shape_.b.column;
      const Panels<T> columns{packed, columns_, depth, row_width};
      if (packed) kernels_.pack(b, shape_.b.transposed(), &columns);
    } else if (packed) {
      const Panels<T> panels{packed, depth, columns_, kernels_.width(columns_)};
      pack_b(b, panels);
      product.b_stride = panels.width;
      product.panel_stride = panels.stride;
    } else {
      product.b_stride = shape_.b.row;
    }
  }

  int64_t blocks(int64_t rows) const {
    return ceil_div(rows, kBlockRows) * ceil_div(columns_, kernels_.panel);
  }

  /// Has a pass fetch what is packed next: for the next pass, or else for the tile to the right. That takes a
  /// run for each row, so the pass is cut into enough of them.
  void fetch_next_b(Product<T>& product, const T* b, int64_t done, std::vector<TermRun>& pieces) const {
    const int64_t depth = product.runs[0].depth;
    const bool is_last = done + depth == shape_.k;
    product.ahead = nullptr;
    if (is_last && !has_neighbour_) return;
    product.ahead = is_last ? b + columns_ * shape_.b.column : b + (done + depth) * shape_.b.row;
    const int64_t rows = std::min(gemm_.depth_, is_last ? shape_.k : shape_.k - done - depth);
    product.ahead_rows = {rows, columns_, shape_.b.row};
    if (shape_.b.column != 1) product.ahead_rows = {columns_, rows, shape_.b.column};
    int64_t length =
        std::max(ceil_div(depth, ceil_div(product.ahead_rows.count, blocks(rows_))), kShortestRun);
    length -= length % 4;  // The kernels take four steps at a time.
    pieces.clear();
    for (int64_t first = 0; first < depth; first += length)
      pieces.push_back({first * product.a_step, std::min(length, depth - first)});
    product.runs = pieces;
  }

  /// Has each row of blocks fetch the rows of a that the next one needs, one in each of its runs.
  void fetch_next_a(Product<T>& product, std::vector<TermRun>& pieces) const {
    const int64_t depth = product.runs[0].depth;
    const int64_t count = kBlockRows / ceil_div(columns_, kernels_.panel);
    const int64_t length = depth / count / 4 * 4;
    if (length == 0) return;
    product.ahead = product.a + kBlockRows * shape_.a.row;
    product.ahead_rows = {rows_, depth, shape_.a.row};
    pieces.clear();
    for (int64_t i = 0; i < count; ++i)
      pieces.push_back({i * length, i + 1 < count ? length : depth - i * length});
    product.runs = pieces;
  }

  void pack_a(const T* a, const Panels<T>& to) const {
    if (parts_ == 1) return kernels_.pack(a, shape_.a, &to);
    for (int64_t p = 0; p < to.columns; p += 2) {
      for (int64_t i = 0; i < to.rows; ++i) {
        std::copy_n(a + 2 * i * shape_.a.row + p * shape_.a.column, 2, to.data + i * to.width + p);
      }
    }
  }

  void pack_b(const T* b, const Panels<T>& to) const {
    if (parts_ == 1) return kernels_.pack(b, shape_.b, &to);
    for (int64_t first = 0; first < to.columns; first += to.width) {
      T* upper = to.at(0, first);
      for (int64_t p = 0; p < to.rows; p += 2, upper += 2 * to.width) {
        T* lower = upper + to.width;
        for (int64_t j = 0; j < to.width; j += 2) {
          const bool inside = first + j < to.columns;
          const int64_t from = p * shape_.b.row + (first + j) * shape_.b.column;
          upper[j] = lower[j + 1] = inside ? b[from] : 0;
          upper[j + 1] = inside ? b[from + 1] : 0;
          lower[j] = -upper[j + 1];
        }
      }
    }
  }

  const Gemm& gemm_;
  const GemmShape& shape_;
  const GemmKernels<T>& kernels_;
  int64_t parts_;
  int64_t first_row_;
  int64_t rows_;
  /// Counts reals.
  int64_t columns_;
  /// Whether there is a tile to the right.
  bool has_neighbour_;
  bool packs_a_;
  bool packs_b_;
};

Gemm::Gemm(const GemmShape& shape, int64_t batch, Isa isa)
    : shape_(shape),
      isa_(isa),
      element_bytes_(byte_width(shape.element)),
      parts_(is_complex(shape.element) ? 2 : 1),
      lanes_(gemm_kernels<float>(isa).lanes * sizeof(float) / element_bytes_),
      panel_(gemm_kernels<float>(isa).panel * sizeof(float) / element_bytes_) {
  set_depth(kDepthBytes / element_bytes_);
  sums_in_lanes_ = sums_in_lanes();
  if (!shape.a_rows && shape.b_panels == 0) {
    const double direct = cycles(1, 1);
    transpose();
    if (direct <= cycles(1, 1)) transpose();
  }
  // With few rows or few columns the other operand is read once, from memory, and long runs of it matter
  // most.
  if (!keeps_b() && !packs_b(shape_.m) && shape_.n > panel_ &&
      shape_.k * shape_.b.row * element_bytes_ > kSmallBytes)
    set_depth(shape_.k * shape_.n * element_bytes_ > 8 * level2_bytes() ? kStreamedRows / 2 : kStreamedRows);
  if (shape_.a.column == 1 && shape_.n <= lanes_) set_depth(4 * kDepthBytes / element_bytes_);
  if (reads_panels_once()) set_depth(8 * kDepthBytes / element_bytes_);
  fetches_b_ = parts_ == 1 && !sums_in_lanes_ && std::min(shape_.b.row, shape_.b.column) == 1 &&
               shape_.k * shape_.n * element_bytes_ > level2_bytes() / 2;
  streams_a_ = parts_ == 1 && !sums_in_lanes_ && !fetches_b_ && !keeps_b() && !shape.a_rows &&
               shape_.a.column == 1 && shape_.n <= kFetchingPanels * panel_ &&
               shape_.m * shape_.k * element_bytes_ > level2_bytes() / 2;
  choose_tiles(batch);
  if (!sums_in_lanes_) isa_ = narrowest_isa(isa, shape_.n * element_bytes_);
}

void Gemm::set_depth(int64_t limit) {
  const int64_t passes = ceil_div(shape_.k, limit);
  depth_ = std::min(shape_.k, ceil_div(ceil_div(shape_.k, passes), 16) * 16);
}

void Gemm::transpose() {
  std::swap(shape_.m, shape_.n);
  shape_.a = std::exchange(shape_.b, shape_.a.transposed()).transposed();
  shape_.c = shape_.c.transposed();
  std::swap(shape_.constant_a, shape_.constant_b);
  transposed_ = !transposed_;
  sums_in_lanes_ = sums_in_lanes();
}

bool Gemm::sums_in_lanes() const {
  return parts_ == 1 && shape_.a.column == 1 && are_few_columns(shape_.n, shape_.k, lanes_);
}

/// The kernels take any strides, so a copy only pays by how well it stays in the caches for many panels.
bool Gemm::packs_a(int64_t columns) const {
  if (shape_.a.column == 1) return false;
  const int64_t step = shape_.a.column * element_bytes_;
  return parts_ > 1 || (depth_ * step > kSmallBytes && (columns > panel_ || step % kConflictingStride == 0));
}

bool Gemm::packs_b(int64_t rows) const {
  if (sums_in_lanes_) return shape_.b.row != 1;
  return shape_.b.column != 1 || shape_.b.row == 0 || parts_ > 1 ||
         (rows > 3 * kBlockRows && depth_ * shape_.b.row * element_bytes_ > kSmallBytes);
}

/// Where b stays in the level-2 cache from run to run, and no vector of it crosses a line.
bool Gemm::is_as_good_as_packed(const void* b) const {
  const int64_t stride = shape_.b.row * element_bytes_;
  return parts_ == 1 && !sums_in_lanes_ && shape_.b.column == 1 && stride > 0 &&
         stride <= 2 * kConflictingStride && shape_.k * stride <= level2_bytes() / 2 &&
         (reinterpret_cast<uintptr_t>(b) | stride) % kCacheLine == 0;
}

/// Whether a result that is stored by columns can be moved there in squares.
bool Gemm::transposes_c() const { return parts_ == 1 && shape_.c.row == 1 && !shape_.accumulates; }

/// Panels of a narrow operand would be mostly padding.
bool Gemm::keeps_b() const {
  return shape_.b_panels > 0 || (shape_.constant_b && parts_ == 1 && shape_.n >= panel_);
}

void Gemm::pack_constant(const void* a, const void* b, KeptWeights& kept) {
  if (!has_constant()) return;
  const int64_t panels = ceil_div(shape_.n, panel_);
  const int64_t panel_bytes = shape_.k * panel_ * element_bytes_;
  kept_b_ = kept.get(transposed_, panels * panel_bytes, [&](std::byte* packed) {
    // Equal operands must give equal bytes.
    std::memset(packed + (panels - 1) * panel_bytes, 0, panel_bytes);
    const auto pack_as = [&]<typename T>(T) {
      parallel_for(panels, grain_for(panel_bytes / 4.0), [&](int64_t begin, int64_t end) {
        const Panels<T> to{reinterpret_cast<T*>(packed + begin * panel_bytes), shape_.k,
                           std::min(end * panel_, shape_.n) - begin * panel_, panel_};
        gemm_kernels<T>(isa_).pack(
            static_cast<const T*>(transposed_ ? a : b) + begin * panel_ * shape_.b.column, shape_.b, &to);
      });
    };
    shape_.element == ElementType::F32 ? pack_as(float{}) : pack_as(double{});
    return true;
  });
}

double Gemm::cycles(int64_t row_tiles, int64_t column_tiles) const {
  const double rows = boundary(shape_.m, kBlockRows, row_tiles, 1);
  const int64_t columns = boundary(shape_.n, panel_, column_tiles, 1);
  const double vectors = sums_in_lanes_ ? static_cast<double>(columns) / lanes_ : ceil_div(columns, lanes_);
  const double k = shape_.k;
  // These are for each vector.
  const auto reading = [&](bool packs, Strides strides) {
    if (!packs) return 2.0;
    if (parts_ > 1 || (strides.column != 1 && strides.row != 1)) return 2.0 * lanes_;
    return strides.column == 1 ? 5.0 : 10.0;
  };
  const double multiplying = rows * vectors * (k + (sums_in_lanes_ ? 4 * lanes_ : 4)) * 0.5 * parts_;
  const double reading_a = rows * k / lanes_ * reading(packs_a(columns), shape_.a);
  const double reading_b = vectors * k * reading(!keeps_b() && packs_b(rows), shape_.b);
  const double writing = shape_.c.column == 1 ? 0 : (transposes_c() ? 0.5 : 2) * rows * columns;
  const double waiting = reads_panels_once() ? vectors * k * 16 : 0;
  return multiplying + reading_a + reading_b + writing + waiting + 200;
}

/// More tiles repeat more packing; fewer leave threads idle at the end.
void Gemm::choose_tiles(int64_t batch) {
  const int64_t threads = thread_count();
  const int64_t panels = ceil_div(shape_.n, panel_);
  const int64_t panel_bytes = depth_ * panel_ * element_bytes_ * parts_;
  // Kept panels share the cache with those that are being fetched.
  const int64_t budget = level2_bytes() * 3 / (keeps_b() ? 16 : 8);
  const int64_t fewest = ceil_div(panels, std::max<int64_t>(1, budget / panel_bytes));
  double best = std::numeric_limits<double>::infinity();
  for (int64_t columns = fewest; columns <= std::min(panels, fewest + 4 * threads); ++columns) {
    for (const int64_t rounds : {0, 1, 2, 4, 8}) {
      // A result that is not stored by rows is made in working memory, which must stay in the cache.
      const int64_t staged = shape_.c.column == 1 ? 0 : shape_.m * shape_.n * element_bytes_ / columns;
      const int64_t rows =
          std::clamp<int64_t>(std::max(rounds * threads / (batch * columns), ceil_div(staged, budget)), 1,
                              ceil_div(shape_.m, kBlockRows));
      const int64_t tiles = batch * rows * columns;
      // Threads seldom run equally fast, so a part of the last tile is counted again.
      const double time = threads == 1 || tiles == 1
                              ? tiles * cycles(rows, columns)
                              : (ceil_div(tiles, threads) + 0.25) * cycles(rows, columns) + 4000;
      if (time >= best) continue;
      best = time;
      row_tiles_ = rows;
      column_tiles_ = columns;
    }
  }
}

void Gemm::run_tile(int64_t tile, const void* a, const void* b, void* c,
                    const abi::Epilogue* epilogue) const {
  if (transposed_) std::swap(a, b);
  const int64_t row = boundary(shape_.m, kBlockRows, row_tiles_, tile / column_tiles_);
  const int64_t rows = boundary(shape_.m, kBlockRows, row_tiles_, tile / column_tiles_ + 1) - row;
  const int64_t column = boundary(shape_.n, panel_, column_tiles_, tile % column_tiles_);
  const int64_t columns = boundary(shape_.n, panel_, column_tiles_, tile % column_tiles_ + 1) - column;
  const int64_t skipped = shape_.a_rows ? 0 : row;
  const auto run_as = [&]<typename T>(T) {
    Tile<T>(*this, row, rows, columns, column + columns < shape_.n, static_cast<const T*>(b))
        .run(static_cast<const T*>(a) + skipped * shape_.a.row * parts_,
             static_cast<const T*>(kept_b_ ? kept_b_->data() : b) +
                 (kept_panel_stride() > 0 ? column / panel_ * kept_panel_stride()
                                          : column * shape_.b.column * parts_),
             static_cast<T*>(c) + (skipped * shape_.c.row + column * shape_.c.column) * parts_, epilogue);
  };
  element_bytes_ == parts_ * sizeof(float) ? run_as(float{}) : run_as(double{});
}

void Gemm::run(const void* a, const void* b, void* c) const {
  parallel_for(tile_count(), grain_for(tile_cycles()), [&](int64_t begin, int64_t end) {
    for (int64_t tile = begin; tile < end; ++tile) run_tile(tile, a, b, c);
  });
}

}  // namespace ferrule::runtime::cpu
