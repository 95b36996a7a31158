#pragma once

#include <cstdint>

namespace ferrule::runtime::cpu {

/// In ascending order, on this thread.
void quick_sort(uint32_t* items, int64_t count);
void quick_sort(uint64_t* items, int64_t count);

}  // namespace ferrule::runtime::cpu
