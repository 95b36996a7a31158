// The matrix product, for any strides, on f32, f64, c64 and c128.
//
// The result is cut into tiles that threads compute independently. A tile copies a part of b that fits the
// level-2 cache into panels, and streams the rows of a past them. How the sum is ordered depends on the
// shape alone, so results do not depend on the number of threads.
#pragma once

#include <memory>

#include "ferrule/element_type.h"
#include "runtime/cpu/gemm_kernels.h"
#include "runtime/cpu/kept_weights.h"

namespace ferrule::runtime::cpu {

/// c[m, n] = a[m, k] * b[k, n]. Sizes are positive.
struct GemmShape {
  ElementType element = ElementType::F32;
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  Strides a;
  Strides b;
  Strides c;
  /// Whether the operand has the same elements in every run.
  bool constant_a = false;
  bool constant_b = false;
  /// Whether the product is added to c, rather than stored.
  bool accumulates = false;
  /// If given, where the rows of a and of c begin. Their elements are then real and contiguous.
  const int64_t* a_rows = nullptr;
  const int64_t* c_rows = nullptr;
  /// Unless this is zero, b lies in the kernels' panels already, this far apart, and the rows of c are
  /// contiguous.
  int64_t b_panels = 0;
};

class Gemm {
 public:
  /// Chooses tiles on the assumption that `batch` such products share the pool.
  explicit Gemm(const GemmShape& shape, int64_t batch = 1, Isa isa = host_isa());

  int64_t tile_count() const { return row_tiles_ * column_tiles_; }
  /// An estimate.
  double tile_cycles() const { return cycles(row_tiles_, column_tiles_); }
  bool has_constant() const { return keeps_b() && shape_.b_panels == 0; }
  /// Copies a constant operand into panels for all later runs, where that helps. Call it once, before them.
  void pack_constant(const void* a, const void* b, KeptWeights& kept);
  /// Tiles begin on multiples of this many columns of c.
  int64_t tile_columns() const { return transposed_ ? 1 : column_tiles_ == 1 ? shape_.n : panel_; }
  /// An epilogue must suit those, and needs contiguous rows of c.
  void run_tile(int64_t tile, const void* a, const void* b, void* c,
                const abi::Epilogue* epilogue = nullptr) const;
  /// Runs all tiles on the pool.
  void run(const void* a, const void* b, void* c) const;

 private:
  template <typename T>
  class Tile;

  void transpose();
  /// Divides the sum evenly into passes.
  void set_depth(int64_t limit);
  void choose_tiles(int64_t batch);
  double cycles(int64_t row_tiles, int64_t column_tiles) const;
  bool sums_in_lanes() const;
  bool packs_a(int64_t columns) const;
  bool packs_b(int64_t rows) const;
  bool is_as_good_as_packed(const void* b) const;
  /// Whether b is in panels from run to run.
  bool keeps_b() const;
  /// Then memory delivers them fastest as one stream.
  bool reads_panels_once() const { return keeps_b() && shape_.m <= kBlockRows; }
  /// The distance between those, or zero while there are none.
  int64_t kept_panel_stride() const { return kept_b_ ? shape_.k * panel_ : shape_.b_panels; }
  bool transposes_c() const;

  GemmShape shape_;
  Isa isa_;
  int64_t element_bytes_;
  /// The reals in an element.
  int64_t parts_;
  /// Whether `shape_` describes the transposed product, which takes its operands the other way round.
  bool transposed_ = false;
  /// Whether vectors run along the sum, rather than along the rows of c.
  bool sums_in_lanes_ = false;
  /// Whether b is likely to come from beyond the level-2 cache, and can be fetched before it is packed.
  bool fetches_b_ = false;
  /// Whether a is likely to, and is used so briefly that it must be fetched ahead. So is the weight of a
  /// linear layer with few rows of input, which the transposed product reads as it lies.
  bool streams_a_ = false;
  /// Elements in a vector, and columns in a panel.
  int64_t lanes_ = 1;
  int64_t panel_ = 1;
  /// How much of the sum is done in one pass over a tile.
  int64_t depth_ = 1;
  int64_t row_tiles_ = 1;
  int64_t column_tiles_ = 1;
  /// All of b, in panels.
  std::shared_ptr<Storage> kept_b_;
};

}  // namespace ferrule::runtime::cpu
