// Libraries read through transposes, slices and broadcasts, without a copy.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace ferrule::passes::library {

/// An array as a strided part of the dense value `base`.
struct View {
  ir::Value base = 0;
  int64_t offset = 0;
  Dims strides;
};

/// The strides of the same elements under other dimensions, unless that would merge axes that lie apart.
std::optional<Dims> reshaped_strides(const Dims& dims, const Dims& strides, const Dims& new_dims);

View dense_view(const ir::Region& region, ir::Value value);
/// Looks through at most `depth` ops that only move data.
View deep_view(const ir::Region& region, ir::Value value, int depth = 6);

}  // namespace ferrule::passes::library
