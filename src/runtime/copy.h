// Copies between host arrays and buffers. Large ones use the thread pool.
#pragma once

#include <cstddef>

#include "base/type.h"

namespace ferrule::runtime {

void copy_bytes(void* to, const void* from, int64_t bytes);
/// On this thread, for a target too large to stay in the caches: its old contents are not fetched.
void copy_past_caches(std::byte* to, const std::byte* from, int64_t bytes);

/// The strides, in bytes, of a dense row-major array.
Dims dense_byte_strides(const Type& type);
/// Whether these strides, in bytes, put every element where a dense row-major array has it.
bool is_dense(const Type& type, const Dims& byte_strides);
/// Strides are in bytes. Those of `from` may be zero or negative.
void copy_strided(const Type& type, void* to, const Dims& to_strides, const void* from,
                  const Dims& from_strides);

}  // namespace ferrule::runtime
