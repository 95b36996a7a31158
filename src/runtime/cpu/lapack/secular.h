// The step in which divide and conquer joins the solutions of two halves, for all threads.
#pragma once

#include "runtime/cpu/lapack/matrix.h"

namespace ferrule::runtime::cpu {

/// These have LAPACK's arguments and meaning. T is float or double.
template <typename T>
struct Secular {
  static void laed3(int k, int n, int n1, T* values, StridedMatrix<T> q, T rho, const T* poles,
                    const T* halves, const int* order, const int* counts, T* z, int* info);
  /// Returns false, having done nothing, for a small problem.
  static bool lasd3(int upper, int lower, int extra, int k, T* values, StridedMatrix<T> q, const T* poles,
                    StridedMatrix<T> u, StridedMatrix<const T> u_halves, StridedMatrix<T> vt,
                    StridedMatrix<const T> vt_halves, const int* order, const int* counts, T* z, int* info);
};

}  // namespace ferrule::runtime::cpu
