// Factorisations of many tiny real matrices, side by side in the lanes of vectors. T is float or double.
#pragma once

#include <cstdint>

namespace ferrule::runtime::cpu {

/// How many matrices are taken at once.
inline constexpr int kTinyLanes = 16;
inline constexpr int kTinyOrder = 16;
/// LAPACK's `info` for a matrix that is not finite.
inline constexpr int kNotFinite = -4;

/// Each works on `count` matrices of m rows and n columns, which lie one after another, as do their results.
/// They have LAPACK's meaning, but eigenvectors and singular vectors come from Jacobi's method, and so may
/// have the other sign.
template <typename T>
struct Tiny {
  int64_t count;
  int m;
  int n;

  void geqrf(T* a, T* scales) const;
  void orgqr(int k, T* a, const T* scales) const;
  void syevd(bool lower, bool with_vectors, T* a, T* values, int* infos) const;
  /// Without `u` and `vt`, gives only the values. With `full`, those are square.
  void gesdd(bool full, const T* a, T* values, T* u, T* vt, int* infos) const;
};

}  // namespace ferrule::runtime::cpu
