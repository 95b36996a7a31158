// Notices changes to a weight that PyTorch does not announce.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ferrule::model {

/// PyTorch's version counter misses writes through `.data` and NumPy. This is a hash of all the bytes of a
/// weight of up to 64 KiB, and of 4 KiB spread over a larger one: to read all of that would take about as
/// long as using it.
uint64_t sample_weight(const void* data, size_t bytes);

}  // namespace ferrule::model
