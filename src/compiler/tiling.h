// The sharding of a parameter or result, in the form that hosts know from HLO.
#pragma once

#include <string>

#include "ir/sharding.h"

namespace ferrule::compiler {

/// Plain data.
struct Tiling {
  /// For each axis of the array.
  Dims tiles;
  /// How many partitions hold unreduced terms of one tile, and how many hold copies of one term.
  int64_t terms = 1;
  int64_t copies = 1;
  /// In the row-major order of `sizes()`.
  Dims partitions;

  bool is_replicated() const { return copies == std::ssize(partitions); }
  /// The tiles, then the terms and the copies where there are several.
  Dims sizes() const;
};

Tiling tiling_of(const ir::Sharding& sharding, int64_t partitions);

/// Such as "{devices=[2,1,2]0,1,2,3 last_tile_dim_replicate}".
std::string to_string(const Tiling& tiling);

}  // namespace ferrule::compiler
