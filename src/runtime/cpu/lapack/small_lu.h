#pragma once

#include <cstdint>

namespace ferrule::runtime::cpu {

inline constexpr int kSmallLu = 8;

/// LAPACK's getrf on `count` consecutive matrices of at most kSmallLu rows and columns, one in each lane of
/// a vector. T is float or double.
template <typename T>
void small_lu(int64_t count, int rows, int columns, T* matrices, int* pivots, int* infos);

}  // namespace ferrule::runtime::cpu
