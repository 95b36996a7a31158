// The products of the BLAS in which LAPACK spends its time, on Ferrule's kernels and threads. How a sum is
// ordered depends on the shapes alone.
#pragma once

#include "runtime/cpu/lapack/matrix.h"

namespace ferrule::runtime::cpu {

template <typename T>
struct Products {
  using Input = StridedMatrix<const T>;

  /// c[m, n] = a[m, k] * b[k, n], or adds that to c. Sizes may be zero.
  static void multiply(int64_t m, int64_t n, int64_t k, Input a, Input b, StridedMatrix<T> c,
                       bool adds = false);
  static void copy(int64_t rows, int64_t columns, Input from, StridedMatrix<T> to);

  // These have the BLAS's arguments and meaning, with the conjugate that a complex type has in hemv, gerc and
  // her2k. Each returns false, having done nothing, where OpenBLAS does better.
  static bool gemm(char a_form, char b_form, int m, int n, int k, T alpha, const T* a, int lda, const T* b,
                   int ldb, T beta, T* c, int ldc);
  static bool syr2k(char uplo, char form, int n, int k, T alpha, const T* a, int lda, const T* b, int ldb,
                    Real<T> beta, T* c, int ldc);
};

/// The same for products with vectors.
template <typename T>
struct VectorProducts {
  static bool gemv(char form, int m, int n, T alpha, const T* a, int lda, const T* x, int x_step, T beta,
                   T* y, int y_step);
  static bool symv(char uplo, int n, T alpha, const T* a, int lda, const T* x, int x_step, T beta, T* y,
                   int y_step);
  static bool ger(int m, int n, T alpha, const T* x, int x_step, const T* y, int y_step, T* a, int lda);
};

/// The BLAS's letters have either case.
constexpr bool is_letter(char given, char capital) {
  return given == capital || given == capital - 'A' + 'a';
}

}  // namespace ferrule::runtime::cpu
