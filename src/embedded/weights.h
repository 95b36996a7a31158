#pragma once

#include <cstddef>

#include "embedded/description.h"

namespace ferrule::embedded {

/// Reads the file into memory that is never freed. Both throw DataLoss unless these are the expected weights.
const std::byte* read_weights(const char* path, const WeightsHeader& expected);
/// Returns them, or a copy if they are not aligned.
const std::byte* take_weights(const void* data, size_t bytes, const WeightsHeader& expected);

}  // namespace ferrule::embedded
