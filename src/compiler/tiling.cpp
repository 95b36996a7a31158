#include "compiler/tiling.h"

#include <algorithm>

namespace ferrule::compiler {
namespace {

std::string with_commas(const Dims& values) {
  std::string text;
  for (const int64_t value : values) text += cat(text.empty() ? "" : ",", value);
  return text;
}

}  // namespace

Dims Tiling::sizes() const {
  Dims all = tiles;
  if (terms > 1) all.push_back(terms);
  if (copies > 1) all.push_back(copies);
  return all;
}

Tiling tiling_of(const ir::Sharding& sharding, int64_t partitions) {
  const ir::Split all = sharding.tiles();
  Tiling tiling{{}, sharding.unreduced.count(), partitions / all.count(), sequence(0, partitions)};
  for (const ir::Split& split : sharding.dims) tiling.tiles.push_back(split.count());
  std::ranges::stable_sort(tiling.partitions, {}, [&](int64_t partition) { return all.part(partition); });
  return tiling;
}

std::string to_string(const Tiling& tiling) {
  if (tiling.is_replicated()) return "{replicated}";
  std::string text = cat("{devices=[", with_commas(tiling.sizes()), ']', with_commas(tiling.partitions));
  if (tiling.terms > 1)
    return cat(text, " last_tile_dims={unreduced", tiling.copies > 1 ? ", replicated" : "", "}}");
  return cat(text, tiling.copies > 1 ? " last_tile_dim_replicate}" : "}");
}

}  // namespace ferrule::compiler
