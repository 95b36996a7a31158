// OpenBLAS runs on one thread, but the routines in which its factorisations spend their time are replaced
// here. For each name that layer.cmake lists, the linker sends all calls of NAME to __wrap_NAME, and
// __real_NAME is the original.
#include "runtime/cpu/lapack/householder.h"
#include "runtime/cpu/lapack/products.h"
#include "runtime/cpu/lapack/secular.h"

// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses): the linker chooses the names
namespace ferrule::runtime::cpu {
namespace {

using Int = const int*;
using Letter = const char*;
using C64 = std::complex<float>;
using C128 = std::complex<double>;

/// A negative size of working memory asks the original for the best one.
bool is_a_run(Int work_size, int* info) {
  *info = 0;
  return *work_size >= 0;
}

}  // namespace

#define FERRULE_REPLACE(name, parameters, arguments, replacement) \
  void __real_##name##_ parameters;                               \
  void __wrap_##name##_ parameters {                              \
    if (!(replacement)) __real_##name##_ arguments;               \
  }

#define FERRULE_GEMM(name, T)                                                                            \
  FERRULE_REPLACE(name,                                                                                  \
                  (Letter fa, Letter fb, Int m, Int n, Int k, T * alpha, T * a, Int lda, T * b, Int ldb, \
                   T * beta, T * c, Int ldc),                                                            \
                  (fa, fb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc),                                \
                  Products<T>::gemm(*fa, *fb, *m, *n, *k, *alpha, a, *lda, b, *ldb, *beta, c, *ldc))
#define FERRULE_SYR2K(name, T)                                                                        \
  FERRULE_REPLACE(name,                                                                               \
                  (Letter uplo, Letter form, Int n, Int k, T * alpha, T * a, Int lda, T * b, Int ldb, \
                   Real<T> * beta, T * c, Int ldc),                                                   \
                  (uplo, form, n, k, alpha, a, lda, b, ldb, beta, c, ldc),                            \
                  Products<T>::syr2k(*uplo, *form, *n, *k, *alpha, a, *lda, b, *ldb, *beta, c, *ldc))
#define FERRULE_GEMV(name, T)                                                                               \
  FERRULE_REPLACE(                                                                                          \
      name, (Letter form, Int m, Int n, T * alpha, T * a, Int lda, T * x, Int dx, T * beta, T * y, Int dy), \
      (form, m, n, alpha, a, lda, x, dx, beta, y, dy),                                                      \
      VectorProducts<T>::gemv(*form, *m, *n, *alpha, a, *lda, x, *dx, *beta, y, *dy))
#define FERRULE_SYMV(name, T)                                                                              \
  FERRULE_REPLACE(name,                                                                                    \
                  (Letter uplo, Int n, T * alpha, T * a, Int lda, T * x, Int dx, T * beta, T * y, Int dy), \
                  (uplo, n, alpha, a, lda, x, dx, beta, y, dy),                                            \
                  VectorProducts<T>::symv(*uplo, *n, *alpha, a, *lda, x, *dx, *beta, y, *dy))
#define FERRULE_GER(name, T)                                                                     \
  FERRULE_REPLACE(name, (Int m, Int n, T * alpha, T * x, Int dx, T * y, Int dy, T * a, Int lda), \
                  (m, n, alpha, x, dx, y, dy, a, lda),                                           \
                  VectorProducts<T>::ger(*m, *n, *alpha, x, *dx, y, *dy, a, *lda))
#define FERRULE_GEQRF(name, T)                                                                     \
  FERRULE_REPLACE(name, (Int m, Int n, T * a, Int lda, T * scales, T * work, Int size, int* info), \
                  (m, n, a, lda, scales, work, size, info),                                        \
                  is_a_run(size, info) && Householder<T>::geqrf(*m, *n, a, *lda, scales))
#define FERRULE_ORGQR(name, T)                                                                            \
  FERRULE_REPLACE(name, (Int m, Int n, Int k, T * a, Int lda, T * scales, T * work, Int size, int* info), \
                  (m, n, k, a, lda, scales, work, size, info),                                            \
                  is_a_run(size, info) && Householder<T>::orgqr(*m, *n, *k, a, *lda, scales))
#define FERRULE_ORMQR(name, T, by_rows)                                                                      \
  FERRULE_REPLACE(name,                                                                                      \
                  (Letter side, Letter form, Int m, Int n, Int k, T * a, Int lda, T * scales, T * c,         \
                   Int ldc, T * work, Int size, int* info, size_t side_length, size_t form_length),          \
                  (side, form, m, n, k, a, lda, scales, c, ldc, work, size, info, side_length, form_length), \
                  is_a_run(size, info) &&                                                                    \
                      Householder<T>::ormqr(by_rows, *side, *form, *m, *n, *k, a, *lda, scales, c, *ldc))
#define FERRULE_LAED3(name, T)                                                                         \
  FERRULE_REPLACE(                                                                                     \
      name,                                                                                            \
      (Int k, Int n, Int n1, T * d, T * q, Int ldq, T * rho, T * poles, T * q2, Int order, Int counts, \
       T * z, T * work, int* info),                                                                    \
      (k, n, n1, d, q, ldq, rho, poles, q2, order, counts, z, work, info),                             \
      (Secular<T>::laed3(*k, *n, *n1, d, {q, 1, *ldq}, *rho, poles, q2, order, counts, z, info), true))
#define FERRULE_LASD3(name, T)                                                                               \
  FERRULE_REPLACE(                                                                                           \
      name,                                                                                                  \
      (Int nl, Int nr, Int extra, Int k, T * d, T * q, Int ldq, T * poles, T * u, Int ldu, T * u2, Int ldu2, \
       T * vt, Int ldvt, T * vt2, Int ldvt2, Int order, Int counts, T * z, int* info),                       \
      (nl, nr, extra, k, d, q, ldq, poles, u, ldu, u2, ldu2, vt, ldvt, vt2, ldvt2, order, counts, z, info),  \
      Secular<T>::lasd3(*nl, *nr, *extra, *k, d, {q, 1, *ldq}, poles, {u, 1, *ldu}, {u2, 1, *ldu2},          \
                        {vt, 1, *ldvt}, {vt2, 1, *ldvt2}, order, counts, z, info))

#define FERRULE_REPLACE_FOR_TYPE(letter, T, syr2k, symv, ger, orgqr, ormqr, ormlq) \
  FERRULE_GEMM(letter##gemm, T)                                                    \
  FERRULE_SYR2K(letter##syr2k, T)                                                  \
  FERRULE_GEMV(letter##gemv, T)                                                    \
  FERRULE_SYMV(letter##symv, T)                                                    \
  FERRULE_GER(letter##ger, T)                                                      \
  FERRULE_GEQRF(letter##geqrf, T)                                                  \
  FERRULE_ORGQR(letter##orgqr, T)                                                  \
  FERRULE_ORMQR(letter##ormqr, T, false)                                           \
  FERRULE_ORMQR(letter##ormlq, T, true)

extern "C" {
FERRULE_REPLACE_FOR_TYPE(s, float, syr2k, symv, ger, orgqr, ormqr, ormlq)
FERRULE_REPLACE_FOR_TYPE(d, double, syr2k, symv, ger, orgqr, ormqr, ormlq)
FERRULE_REPLACE_FOR_TYPE(c, C64, her2k, hemv, gerc, ungqr, unmqr, unmlq)
FERRULE_REPLACE_FOR_TYPE(z, C128, her2k, hemv, gerc, ungqr, unmqr, unmlq)
FERRULE_LAED3(slaed3, float)
FERRULE_LAED3(dlaed3, double)
FERRULE_LASD3(slasd3, float)
FERRULE_LASD3(dlasd3, double)
}

}  // namespace ferrule::runtime::cpu
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)
