#pragma once

#include <cstdint>

namespace ferrule::runtime::cpu {

/// Sorts in ascending order, on all threads if there are many items. T is uint32_t or uint64_t.
template <typename T>
void sort_numbers(T* items, int64_t count);

}  // namespace ferrule::runtime::cpu
