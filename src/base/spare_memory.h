// Memory that is kept for reuse must never be the reason for a failure.
#pragma once

#include <cstdint>

namespace ferrule {

/// Names the function that frees it, and says whether there was any.
void set_spare_memory_releaser(bool (*release)());
/// Returns whether anything was freed, so that an allocation that has failed is worth another try.
bool release_spare_memory();

/// Calls `allocate`, and once more if it returns null or false and there was spare memory.
template <typename Allocate>
auto allocate_with_spare(const Allocate& allocate) {
  auto result = allocate();
  return result || !release_spare_memory() ? result : allocate();
}

/// The lower of `ulimit -v` and `ulimit -d` in bytes, or INT64_MAX.
int64_t address_space_limit();
/// For work that would not survive a failed allocation, as LLVM's and OpenBLAS's: frees the spare memory
/// first, if the address space is limited.
void make_room();

}  // namespace ferrule
