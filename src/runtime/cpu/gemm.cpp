#include "runtime/cpu/gemm.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <utility>

#include "base/type.h"
#include "runtime/cpu/calls.h"
#include "runtime/cpu/scratch.h"
#include "runtime/interning.h"
#include "runtime/thread_pool.h"

namespace ferrule::runtime::cpu {
namespace {

/// A block's rows of a, each this long, stay in the level-1 cache.
constexpr int64_t kDepthBytes = 1536;
/// As many rows of b as the hardware's prefetcher follows at once.
constexpr int64_t kStreamedRows = 32;
/// Rows of a that are packed together: whole blocks, and whole vectors for every instruction set.
constexpr int64_t kPackedRows = 48;

/// The part of the level-2 cache that the panels may fill.
int64_t panel_budget() {
  static const int64_t bytes = [] {
    int64_t cache = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
    cache = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    return std::clamp<int64_t>(cache, 512 << 10, 2 << 20) * 3 / 8;
  }();
  return bytes;
}

/// Where part `index` of `parts` nearly equal parts of `size` begins, on a multiple of `unit`.
int64_t boundary(int64_t size, int64_t unit, int64_t parts, int64_t index) {
  return std::min(size, ceil_div(ceil_div(size, unit) * index, parts) * unit);
}

}  // namespace

/// T is a real type. A complex product is the real one in which a and c are read as pairs of reals and each
/// element of b is packed as the matrix [[re, im], [-im, re]].
template <typename T>
class Gemm::Tile {
 public:
  Tile(const Gemm& gemm, int64_t rows, int64_t columns)
      : gemm_(gemm),
        shape_(gemm.shape_),
        kernels_(gemm_kernels<T>(gemm.isa_)),
        parts_(is_complex(shape_.element) ? 2 : 1),
        rows_(rows),
        columns_(columns * parts_),
        width_(gemm.kept_b_ ? gemm.panel_
                            : std::min<int64_t>(kernels_.vectors, ceil_div(columns_, kernels_.lanes)) *
                                  kernels_.lanes) {}

  void run(const T* a, const T* b, T* c) const {
    const bool kept = gemm_.kept_b_ != nullptr;
    const bool packs_b = !kept && (gemm_.packs_b(rows_) || columns_ % kernels_.lanes != 0);
    // The extra vector keeps the rows of a out of each other's cache sets.
    const int64_t a_width = (ceil_div(gemm_.depth_ * parts_, kernels_.lanes) + 1) * kernels_.lanes;
    const int64_t a_size = gemm_.packs_a() ? kPackedRows * a_width : 0;
    const int64_t b_size = packs_b ? gemm_.depth_ * parts_ * ceil_div(columns_, width_) * width_ : 0;
    const Scratch scratch((a_size + b_size) * sizeof(T));

    for (int64_t done = 0; done < shape_.k; done += gemm_.depth_) {
      Block<T> block{};
      block.depth = std::min(gemm_.depth_, shape_.k - done) * parts_;
      block.accumulates = done > 0;
      block.b_stride = kept ? width_ : shape_.b.row;
      block.b = b + done * block.b_stride * parts_;
      if (packs_b) {
        const Panels<T> panels{scratch.data<T>() + a_size, block.depth, columns_, width_};
        pack_b(block.b, panels);
        block.b = panels.data;
        block.b_stride = width_;
      }
      // Kept panels come from memory, so the rows of blocks share out the fetching of the next pass. After
      // the last, that is the first of the tile to the right.
      const T* next = done + block.depth < shape_.k ? block.b + block.depth * width_
                                                    : b + ceil_div(columns_, width_) * width_ * shape_.k;
      const int64_t ahead_step =
          kept ? std::min<int64_t>(kCacheLine, ceil_div(width_ * sizeof(T), ceil_div(rows_, kBlockRows))) : 0;
      for (int64_t row = 0; row < rows_; row += kPackedRows) {
        const int64_t rows = std::min(kPackedRows, rows_ - row);
        block.a = a + (row * shape_.a.row + done * shape_.a.column) * parts_;
        block.a_stride = shape_.a.row * parts_;
        if (gemm_.packs_a()) {
          pack_a(block.a, {scratch.data<T>(), rows, block.depth, a_width});
          block.a = scratch.data<T>();
          block.a_stride = a_width;
        }
        block.c_stride = shape_.c.row * parts_;
        block.c = c + row * block.c_stride;
        block.ahead_step = ahead_step;
        block.ahead =
            reinterpret_cast<const char*>(kept ? next : a) + row / kBlockRows * block.depth * ahead_step;
        multiply_rows(block, rows, kept ? shape_.k : packs_b ? block.depth : 1);
      }
    }
  }

 private:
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

  /// Column j of b begins `j * b_step` elements in, where j is the first of a panel.
  void multiply_rows(const Block<T>& first, int64_t rows, int64_t b_step) const {
    Block<T> block = first;
    const int64_t lanes = kernels_.lanes;
    for (int64_t i = 0; i < rows; i += kBlockRows) {
      const int64_t block_rows = std::min<int64_t>(kBlockRows, rows - i);
      block.a = first.a + i * first.a_stride;
      for (int64_t j = 0; j < columns_; j += width_) {
        const int64_t columns = std::min(width_, columns_ - j);
        const int vectors = static_cast<int>(columns + lanes - 1) >> std::countr_zero<uint64_t>(lanes);
        const auto multiply = kernels_.multiply[block_rows - 1][vectors - 1];
        block.b = first.b + j * b_step;
        if (block.ahead_step > 0)
          block.ahead =
              first.ahead + j * b_step * sizeof(T) + i / kBlockRows * block.depth * block.ahead_step;
        block.c = first.c + i * first.c_stride + j * shape_.c.column;
        if (shape_.c.column == 1 && columns == vectors * lanes) {
          multiply(&block);
        } else {
          multiply_ragged(multiply, block, block_rows, columns);
        }
      }
    }
  }

  /// For a block of c whose rows are not whole, contiguous vectors.
  void multiply_ragged(void (*multiply)(const Block<T>*), const Block<T>& block, int64_t rows,
                       int64_t columns) const {
    alignas(64) T sums[kBlockRows * kMaxBlockVectors * (Avx512::kVectorBytes / sizeof(T))];
    const Block<T> local{block.depth, block.a, block.a_stride, block.b,     block.b_stride,
                         sums,        width_,  false,          block.ahead, block.ahead_step};
    multiply(&local);
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) {
        const int64_t part = j & (parts_ - 1);
        T& to = block.c[i * block.c_stride + (j - part) * shape_.c.column + part];
        to = block.accumulates ? to + sums[i * width_ + j] : sums[i * width_ + j];
      }
    }
  }

  const Gemm& gemm_;
  const GemmShape& shape_;
  const GemmKernels<T>& kernels_;
  int64_t parts_;
  int64_t rows_;
  /// These two count reals.
  int64_t columns_;
  int64_t width_;
};

Gemm::Gemm(const GemmShape& shape, int64_t batch, Isa isa) : shape_(shape), isa_(isa) {
  const GemmKernels<float>& kernels = gemm_kernels<float>(isa);
  const int64_t bytes = byte_width(shape.element);
  lanes_ = kernels.lanes * sizeof(float) / bytes;
  panel_ = lanes_ * kernels.vectors;
  set_depth(kDepthBytes / bytes);

  const double direct = cycles(1, 1);
  transpose();
  if (direct <= cycles(1, 1)) transpose();
  // With few rows or few columns the other operand is read once, from memory, and long runs of it matter
  // most.
  if (!keeps_b() && !packs_b(shape_.m) && shape_.n > panel_) set_depth(kStreamedRows);
  if (!packs_a() && shape_.n <= lanes_) set_depth(4 * kDepthBytes / bytes);
  choose_tiles(batch);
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
}

/// Few rows would not repay the copy.
bool Gemm::packs_b(int64_t rows) const {
  return shape_.b.column != 1 || is_complex(shape_.element) || rows > 3 * kBlockRows;
}

/// Panels of a narrow operand would be mostly padding.
bool Gemm::keeps_b() const { return shape_.constant_b && !is_complex(shape_.element) && shape_.n >= panel_; }

void Gemm::pack_constant(const void* a, const void* b) {
  if (!keeps_b()) return;
  const int64_t panels = ceil_div(shape_.n, panel_);
  const int64_t panel_bytes = shape_.k * panel_ * byte_width(shape_.element);
  auto storage = std::make_shared<Storage>(panels * panel_bytes);
  // Equal operands must give equal bytes.
  std::memset(storage->data() + (panels - 1) * panel_bytes, 0, panel_bytes);
  const auto pack_as = [&]<typename T>(T) {
    parallel_for(panels, grain_for(panel_bytes / 4.0), [&](int64_t begin, int64_t end) {
      const Panels<T> to{reinterpret_cast<T*>(storage->data() + begin * panel_bytes), shape_.k,
                         std::min(end * panel_, shape_.n) - begin * panel_, panel_};
      gemm_kernels<T>(isa_).pack(
          static_cast<const T*>(transposed_ ? a : b) + begin * panel_ * shape_.b.column, shape_.b, &to);
    });
  };
  shape_.element == ElementType::F32 ? pack_as(float{}) : pack_as(double{});
  kept_b_ = intern(std::move(storage), panels * panel_bytes);
}

double Gemm::cycles(int64_t row_tiles, int64_t column_tiles) const {
  const double rows = boundary(shape_.m, kBlockRows, row_tiles, 1);
  const double columns = ceil_div(boundary(shape_.n, panel_, column_tiles, 1), lanes_) * lanes_;
  const double k = shape_.k;
  const auto copy = [&](Strides strides) {
    if (is_complex(shape_.element) || (strides.column != 1 && strides.row != 1)) return 2.0;
    return (strides.column == 1 ? 5.0 : 10.0) / lanes_;
  };
  const double multiplying = rows * columns * k / lanes_ * (is_complex(shape_.element) ? 1 : 0.5);
  const double reading_a = rows * k * (packs_a() ? copy(shape_.a) : 2.0 / lanes_);
  const double reading_b = columns * k * (keeps_b() ? 2.0 / lanes_ : copy(shape_.b));
  const double writing = shape_.c.column == 1 ? 0 : 3 * rows * columns * ceil_div(shape_.k, depth_);
  return multiplying + reading_a + reading_b + writing + 500;
}

/// More tiles repeat more packing; fewer leave threads idle at the end.
void Gemm::choose_tiles(int64_t batch) {
  const int64_t threads = thread_count();
  const int64_t panels = ceil_div(shape_.n, panel_);
  const int64_t panel_bytes =
      depth_ * panel_ * byte_width(shape_.element) * (is_complex(shape_.element) ? 2 : 1);
  // Kept panels share the cache with those that are being fetched.
  const int64_t budget = panel_budget() / (keeps_b() ? 2 : 1);
  const int64_t fewest = ceil_div(panels, std::max<int64_t>(1, budget / panel_bytes));
  double best = std::numeric_limits<double>::infinity();
  for (int64_t columns = fewest; columns <= std::min(panels, fewest + 4 * threads); ++columns) {
    for (const int64_t rounds : {0, 1, 2, 4, 8}) {
      const int64_t rows =
          std::clamp<int64_t>(rounds * threads / (batch * columns), 1, ceil_div(shape_.m, kBlockRows));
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

void Gemm::run_tile(int64_t tile, const void* a, const void* b, void* c) const {
  if (transposed_) std::swap(a, b);
  const int64_t row = boundary(shape_.m, kBlockRows, row_tiles_, tile / column_tiles_);
  const int64_t rows = boundary(shape_.m, kBlockRows, row_tiles_, tile / column_tiles_ + 1) - row;
  const int64_t column = boundary(shape_.n, panel_, column_tiles_, tile % column_tiles_);
  const int64_t columns = boundary(shape_.n, panel_, column_tiles_, tile % column_tiles_ + 1) - column;
  const int64_t parts = is_complex(shape_.element) ? 2 : 1;
  const auto run_as = [&]<typename T>(T) {
    Tile<T>(*this, rows, columns)
        .run(static_cast<const T*>(a) + row * shape_.a.row * parts,
             kept_b_ ? reinterpret_cast<const T*>(kept_b_->data()) + column * shape_.k
                     : static_cast<const T*>(b) + column * shape_.b.column * parts,
             static_cast<T*>(c) + (row * shape_.c.row + column * shape_.c.column) * parts);
  };
  part_type(shape_.element) == ElementType::F32 ? run_as(float{}) : run_as(double{});
}

void Gemm::run(const void* a, const void* b, void* c) const {
  parallel_for(tile_count(), grain_for(tile_cycles()), [&](int64_t begin, int64_t end) {
    for (int64_t tile = begin; tile < end; ++tile) run_tile(tile, a, b, c);
  });
}

}  // namespace ferrule::runtime::cpu
