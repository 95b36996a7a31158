// QR and the products with its Q, for all threads.
#pragma once

#include "runtime/cpu/lapack/matrix.h"

namespace ferrule::runtime::cpu {

/// These have LAPACK's arguments and meaning. Each returns false, having done nothing, for a small matrix.
template <typename T>
struct Householder {
  static bool geqrf(int m, int n, T* a, int lda, T* scales);
  static bool orgqr(int m, int n, int k, T* a, int lda, const T* scales);
  /// With `by_rows`, ormlq.
  static bool ormqr(bool by_rows, char side, char form, int m, int n, int k, const T* a, int lda,
                    const T* scales, T* c, int ldc);
};

}  // namespace ferrule::runtime::cpu
