// The BLAS that LAPACK calls, in plain loops. OpenBLAS's own brings kernels for every processor, and maps
// memory. Large products never come here, as runtime/cpu/lapack/replacements.cpp takes them.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "runtime/cpu/lapack/products.h"

namespace ferrule::runtime::cpu {
namespace {

using Int = const int*;
using Letter = const char*;

template <typename T>
struct Blas {
  using Matrix = StridedMatrix<T>;

  /// A matrix or a column, or its conjugate.
  struct Factor {
    T operator()(int64_t row, int64_t column) const {
      return conjugates ? conjugate(matrix(row, column)) : matrix(row, column);
    }
    Factor from(int64_t row, int64_t column) const { return {matrix.from(row, column), conjugates}; }
    Factor transposed() const { return {matrix.transposed(), conjugates}; }
    Factor adjoint() const { return {matrix.transposed(), !conjugates}; }

    Matrix matrix;
    bool conjugates = false;
  };

  static Matrix column(T* x, int count, int step) {
    return {step < 0 ? x - int64_t{count - 1} * step : x, step, 0};
  }

  static Factor factor(char form, T* a, int leading) {
    const Factor plain{{a, 1, leading}};
    return is_letter(form, 'N') ? plain : is_letter(form, 'C') ? plain.adjoint() : plain.transposed();
  }

  /// Calls `visit` with each pair of elements of two vectors.
  static void each(int count, T* x, int x_step, T* y, int y_step, const auto& visit) {
    const Matrix first = column(x, count, x_step);
    const Matrix second = column(y, count, y_step);
    for (int i = 0; i < count; ++i) visit(first(i, 0), second(i, 0));
  }

  static T dot(int count, T* x, int x_step, T* y, int y_step, bool conjugates) {
    T sum{};
    each(count, x, x_step, y, y_step, [&](T a, T b) { sum += (conjugates ? conjugate(a) : a) * b; });
    return sum;
  }

  static Real<T> magnitude(T x) { return std::abs(std::real(x)) + std::abs(std::imag(x)); }

  static Real<T> sum_of_magnitudes(int count, T* x, int step) {
    Real<T> sum = 0;
    each(count, x, step, x, step, [&](T a, T) { sum += magnitude(a); });
    return sum;
  }

  /// From 1.
  static int largest(int count, T* x, int64_t step) {
    int best = 0;
    for (int i = 1; i < count; ++i) best = magnitude(x[i * step]) > magnitude(x[best * step]) ? i : best;
    return count > 0 ? best + 1 : 0;
  }

  static Real<T> norm(int count, T* x, int step) {
    double most = std::numeric_limits<double>::min();
    each(count, x, step, x, step,
         [&](T a, T) { most = std::max<double>({most, std::abs(std::real(a)), std::abs(std::imag(a))}); });
    if (std::isinf(most)) return static_cast<Real<T>>(most);
    const double scale = std::scalbn(1.0, std::ilogb(most));
    double sum = 0;
    each(count, x, step, x, step, [&](T a, T) {
      for (const double part : {std::real(a) / scale, std::imag(a) / scale}) sum += part * part;
    });
    return static_cast<Real<T>>(scale * std::sqrt(sum));
  }

  /// c[m, n] = alpha a[m, k] b[k, n] + beta c.
  static void multiply(int m, int n, int k, T alpha, Factor a, Factor b, T beta, Matrix c) {
    for (int j = 0; j < n; ++j) {
      for (int i = 0; beta != T{1} && i < m; ++i) c(i, j) = beta == T{0} ? T{0} : beta * c(i, j);
      if (alpha == T{0}) continue;
      if (a.matrix.row_step == 1 && c.row_step == 1 && !(kIsComplex<T> && a.conjugates)) {
        for (int term = 0; term < k; ++term) {
          const T weight = alpha * b(term, j);
          const T* const from = &a.matrix(0, term);
          T* const to = &c(0, j);
          for (int i = 0; i < m; ++i) to[i] += weight * from[i];
        }
        continue;
      }
      for (int i = 0; i < m; ++i) {
        T sum{};
        for (int term = 0; term < k; ++term) sum += a(i, term) * b(term, j);
        c(i, j) += alpha * sum;
      }
    }
  }

  /// One triangle of c = alpha a b' + beta c, and with `is_twofold` plus the adjoint of the product.
  static void update(char uplo, int n, int k, T alpha, Factor a, Factor b, T beta, Matrix c,
                     bool is_twofold) {
    for (int j = 0; j < n; ++j) {
      const int top = is_letter(uplo, 'L') ? j : 0;
      const int count = is_letter(uplo, 'L') ? n - j : j + 1;
      multiply(count, 1, k, alpha, a.from(top, 0), b.from(j, 0).adjoint(), beta, c.from(top, j));
      if (is_twofold)
        multiply(count, 1, k, conjugate(alpha), b.from(top, 0), a.from(j, 0).adjoint(), 1, c.from(top, j));
      c(j, j) = std::real(c(j, j));
    }
  }

  static void symv(char uplo, int n, T alpha, Factor a, Factor x, T beta, Matrix y) {
    multiply(n, 1, 0, 0, a, x, beta, y);
    for (int j = 0; j < n; ++j) {
      const int top = is_letter(uplo, 'L') ? j + 1 : 0;
      const int count = is_letter(uplo, 'L') ? n - top : j;
      y(j, 0) += alpha * std::real(a(j, j)) * x(j, 0);
      multiply(count, 1, 1, alpha, a.from(top, j), x.from(j, 0), 1, y.from(top, 0));
      multiply(1, 1, count, alpha, a.from(top, j).adjoint(), x.from(top, 0), 1, y.from(j, 0));
    }
  }

  /// Multiplies b[m, n] by alpha and by a triangle, or by its inverse.
  static void apply(bool inverts, char side, char uplo, char form, char diagonal, int m, int n, T alpha,
                    T* data, int leading, Matrix b) {
    Factor a = factor(form, data, leading);
    multiply(m, n, 0, 0, a, a, alpha, b);
    const bool is_left = is_letter(side, 'L');
    const bool is_lower = (is_letter(uplo, 'L') == is_letter(form, 'N')) == is_left;
    const int order = is_left ? m : n;
    if (!is_left) a = a.transposed();
    for (int done = 0; done < order; ++done) {
      const int i = is_lower == inverts ? done : order - 1 - done;
      const int top = is_lower ? i + 1 : 0;
      const int count = is_lower ? order - top : i;
      const auto scale = [&] {
        for (int j = 0; !is_letter(diagonal, 'U') && j < (is_left ? n : m); ++j) {
          T& element = is_left ? b(i, j) : b(j, i);
          element = inverts ? element / a(i, i) : element * a(i, i);
        }
      };
      const T sign = inverts ? -1 : 1;
      if (inverts) scale();
      if (is_left) {
        multiply(count, n, 1, sign, a.from(top, i), {b.from(i, 0)}, 1, b.from(top, 0));
      } else {
        multiply(m, count, 1, sign, {b.from(0, i)}, a.from(top, i).transposed(), 1, b.from(0, top));
      }
      if (!inverts) scale();
    }
  }

  static void exchange_rows(int n, Matrix a, int first, int last, const int* pivots, int step) {
    for (int j = 0; j < n && step != 0; ++j) {
      for (int done = 0; done <= last - first; ++done) {
        const int i = step > 0 ? first + done : last - done;
        std::swap(a(i - 1, j), a(pivots[first - 1 + (i - first) * std::abs(step)] - 1, j));
      }
    }
  }
};

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define FERRULE_VECTORS(T) Int n, T *x, Int dx, T *y, Int dy
#define FERRULE_TRIANGLES(p, T, inverts, for_vector, for_matrix)                                          \
  void p##for_vector##_(Letter uplo, Letter form, Letter unit, Int n, T* a, Int lda, T* x, Int dx) {      \
    Blas<T>::apply(inverts, 'L', *uplo, *form, *unit, *n, 1, 1, a, *lda, Blas<T>::column(x, *n, *dx));    \
  }                                                                                                       \
  void p##for_matrix##_(Letter side, Letter uplo, Letter form, Letter unit, Int m, Int n, T* alpha, T* a, \
                        Int lda, T* b, Int ldb) {                                                         \
    Blas<T>::apply(inverts, *side, *uplo, *form, *unit, *m, *n, *alpha, a, *lda, {b, 1, *ldb});           \
  }

/// `p` is the letter of T. The names after it differ between real and complex types.
#define FERRULE_BLAS(p, T, nrm2, asum, rot, ger, symv_name, syr2, syrk, syr2k)                               \
  void p##axpy_(Int n, T* alpha, T* x, Int dx, T* y, Int dy) {                                               \
    Blas<T>::each(*n, x, *dx, y, *dy, [a = *alpha](T from, T& to) { to += a * from; });                      \
  }                                                                                                          \
  void p##copy_(FERRULE_VECTORS(T)) {                                                                        \
    Blas<T>::each(*n, x, *dx, y, *dy, [](T from, T& to) { to = from; });                                     \
  }                                                                                                          \
  void p##swap_(FERRULE_VECTORS(T)) {                                                                        \
    Blas<T>::each(*n, x, *dx, y, *dy, [](T& a, T& b) { std::swap(a, b); });                                  \
  }                                                                                                          \
  void p##scal_(Int n, T* alpha, T* x, Int dx) {                                                             \
    Blas<T>::each(*n, x, *dx, x, *dx, [a = *alpha](T, T& to) { to *= a; });                                  \
  }                                                                                                          \
  void rot##_(FERRULE_VECTORS(T), Real<T>* cosine, Real<T>* sine) {                                          \
    Blas<T>::each(*n, x, *dx, y, *dy, [c = *cosine, s = *sine](T& a, T& b) {                                 \
      const T turned = c * a + s * b;                                                                        \
      b = c * b - s * a;                                                                                     \
      a = turned;                                                                                            \
    });                                                                                                      \
  }                                                                                                          \
  Real<T> nrm2##_(Int n, T* x, Int dx) { return Blas<T>::norm(*n, x, *dx); }                                 \
  Real<T> asum##_(Int n, T* x, Int dx) { return Blas<T>::sum_of_magnitudes(*n, x, *dx); }                    \
  int i##p##amax_(Int n, T* x, Int dx) { return Blas<T>::largest(*n, x, *dx); }                              \
  void p##gemv_(Letter form, Int m, Int n, T* alpha, T* a, Int lda, T* x, Int dx, T* beta, T* y, Int dy) {   \
    const int rows = is_letter(*form, 'N') ? *m : *n;                                                        \
    const int terms = *m + *n - rows;                                                                        \
    if (terms == 0) return;                                                                                  \
    Blas<T>::multiply(rows, 1, terms, *alpha, Blas<T>::factor(*form, a, *lda),                               \
                      {Blas<T>::column(x, terms, *dx)}, *beta, Blas<T>::column(y, rows, *dy));               \
  }                                                                                                          \
  void p##ger##_(Int m, Int n, T* alpha, T* x, Int dx, T* y, Int dy, T* a, Int lda) {                        \
    Blas<T>::multiply(*m, *n, 1, *alpha, {Blas<T>::column(x, *m, *dx)},                                      \
                      {Blas<T>::column(y, *n, *dy).transposed(), true}, 1, {a, 1, *lda});                    \
  }                                                                                                          \
  void p##symv_name##_(Letter uplo, Int n, T* alpha, T* a, Int lda, T* x, Int dx, T* beta, T* y, Int dy) {   \
    Blas<T>::symv(*uplo, *n, *alpha, {{a, 1, *lda}}, {Blas<T>::column(x, *n, *dx)}, *beta,                   \
                  Blas<T>::column(y, *n, *dy));                                                              \
  }                                                                                                          \
  void p##syr2##_(Letter uplo, Int n, T* alpha, T* x, Int dx, T* y, Int dy, T* a, Int lda) {                 \
    Blas<T>::update(*uplo, *n, 1, *alpha, {Blas<T>::column(x, *n, *dx)}, {Blas<T>::column(y, *n, *dy)}, 1,   \
                    {a, 1, *lda}, true);                                                                     \
  }                                                                                                          \
  void p##gemm_(Letter fa, Letter fb, Int m, Int n, Int k, T* alpha, T* a, Int lda, T* b, Int ldb, T* beta,  \
                T* c, Int ldc) {                                                                             \
    Blas<T>::multiply(*m, *n, *k, *alpha, Blas<T>::factor(*fa, a, *lda), Blas<T>::factor(*fb, b, *ldb),      \
                      *beta, {c, 1, *ldc});                                                                  \
  }                                                                                                          \
  void p##syrk##_(Letter uplo, Letter form, Int n, Int k, Real<T>* alpha, T* a, Int lda, Real<T>* beta,      \
                  T* c, Int ldc) {                                                                           \
    const auto both = Blas<T>::factor(*form, a, *lda);                                                       \
    Blas<T>::update(*uplo, *n, *k, *alpha, both, both, *beta, {c, 1, *ldc}, false);                          \
  }                                                                                                          \
  void p##syr2k##_(Letter uplo, Letter form, Int n, Int k, T* alpha, T* a, Int lda, T* b, Int ldb,           \
                   Real<T>* beta, T* c, Int ldc) {                                                           \
    Blas<T>::update(*uplo, *n, *k, *alpha, Blas<T>::factor(*form, a, *lda), Blas<T>::factor(*form, b, *ldb), \
                    *beta, {c, 1, *ldc}, true);                                                              \
  }                                                                                                          \
  FERRULE_TRIANGLES(p, T, false, trmv, trmm)                                                                 \
  FERRULE_TRIANGLES(p, T, true, trsv, trsm)                                                                  \
  /* OpenBLAS has its own of these three of LAPACK's. */                                                     \
  void p##laswp_(Int n, T* a, Int lda, Int first, Int last, Int pivots, Int step) {                          \
    Blas<T>::exchange_rows(*n, {a, 1, *lda}, *first, *last, pivots, *step);                                  \
  }                                                                                                          \
  void p##getrf2_(Int, Int, T*, Int, int*, int*);                                                            \
  void p##getrf_(Int m, Int n, T* a, Int lda, int* pivots, int* info) {                                      \
    p##getrf2_(m, n, a, lda, pivots, info);                                                                  \
  }                                                                                                          \
  void p##potrf2_(Letter, Int, T*, Int, int*, size_t);                                                       \
  void p##potrf_(Letter uplo, Int n, T* a, Int lda, int* info) { p##potrf2_(uplo, n, a, lda, info, 1); }

#define FERRULE_REAL_BLAS(p, T)                                              \
  FERRULE_BLAS(p, T, p##nrm2, p##asum, p##rot, ger, symv, syr2, syrk, syr2k) \
  T p##dot_(FERRULE_VECTORS(T)) { return Blas<T>::dot(*n, x, *dx, y, *dy, false); }

/// `r` is the letter of its parts, and `Returned` is T as C has it.
#define FERRULE_COMPLEX_BLAS(p, r, T, Returned)                                        \
  FERRULE_BLAS(p, T, r##p##nrm2, r##p##asum, p##r##rot, gerc, hemv, her2, herk, her2k) \
  void p##r##scal_(Int n, Real<T>* alpha, T* x, Int dx) {                              \
    Blas<T>::each(*n, x, *dx, x, *dx, [a = *alpha](T, T& to) { to *= a; });            \
  }                                                                                    \
  Returned p##dotu_(FERRULE_VECTORS(T)) {                                              \
    return std::bit_cast<Returned>(Blas<T>::dot(*n, x, *dx, y, *dy, false));           \
  }                                                                                    \
  Returned p##dotc_(FERRULE_VECTORS(T)) {                                              \
    return std::bit_cast<Returned>(Blas<T>::dot(*n, x, *dx, y, *dy, true));            \
  }
// NOLINTEND(bugprone-macro-parentheses)

extern "C" {
FERRULE_REAL_BLAS(s, float)
FERRULE_REAL_BLAS(d, double)
FERRULE_COMPLEX_BLAS(c, s, std::complex<float>, __complex__ float)
FERRULE_COMPLEX_BLAS(z, d, std::complex<double>, __complex__ double)
}

}  // namespace ferrule::runtime::cpu
