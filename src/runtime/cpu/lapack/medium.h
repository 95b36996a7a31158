// Factorisations and solves of real matrices that fit the first-level cache, where OpenBLAS spends longer on
// claiming buffers and packing than on arithmetic. T is float or double.
#pragma once

#include "runtime/cpu/lapack/matrix.h"

namespace ferrule::runtime::cpu {

/// The largest order for which these are the faster.
inline constexpr int kMediumOrder = 64;

template <typename T>
struct Medium {
  /// Replaces the lower triangle by its factor, and returns LAPACK's `info`.
  static int cholesky(int order, StridedMatrix<T> a);
  /// LAPACK's getrf, on at most kMediumOrder rows.
  static int lu(int rows, int columns, StridedMatrix<T> a, int* pivots);
  /// Replaces the `count` columns of b by the solutions of a x = b. Reads only one triangle of a.
  static void solve(bool lower, bool unit_diagonal, int order, int count, StridedMatrix<const T> a,
                    StridedMatrix<T> b);
};

}  // namespace ferrule::runtime::cpu
