// LU and Cholesky factorisations, and triangular and tridiagonal solves. OpenBLAS runs on one thread, so
// large matrices are cut here into blocks for the pool. The blocks do not depend on the number of threads.
#include <cmath>

#include "runtime/cpu/lapack/batch.h"
#include "runtime/cpu/lapack/fortran.h"
#include "runtime/cpu/lapack/medium.h"
#include "runtime/cpu/lapack/small_lu.h"
#include "runtime/thread_pool.h"

namespace ferrule::runtime::cpu {
namespace {

/// Up to this order, plain loops on complex numbers take less time than OpenBLAS takes to claim a buffer.
constexpr int kSmall = 8;
constexpr int kBlock = 128;

template <typename T>
struct Matrix {
  T* data;
  int leading;

  T* at(int64_t row, int64_t column) const { return data + row + column * leading; }
  StridedMatrix<T> strided(bool transposed = false) const {
    return transposed ? StridedMatrix<T>{data, leading, 1} : StridedMatrix<T>{data, 1, leading};
  }
};

/// Calls `body(first, size)` for each block of [begin, end), in parallel.
template <typename Body>
void for_blocks(int begin, int end, const Body& body, int size = kBlock) {
  if (begin < end && end - begin <= size) return body(begin, end - begin);
  parallel_for(ceil_div(end - begin, size), 1, [&](int64_t block, int64_t stop) {
    for (; block < stop; ++block) {
      const int first = begin + static_cast<int>(block) * size;
      body(first, std::min(size, end - first));
    }
  });
}

/// The settings of the BLAS's trsm.
struct Triangle {
  char side;
  char uplo;
  char transpose;
  char diagonal;
};

/// Solves for one column of b, or for one row where the triangle stands on the right.
template <typename T>
void substitute(Triangle t, int order, Matrix<const T> a, T* x, int64_t step) {
  const bool transposed = (t.transpose != 'N') == (t.side == 'L');
  const bool forward = (t.uplo == 'L') != transposed;
  const auto element = [&](int i, int j) {
    const T value = transposed ? *a.at(j, i) : *a.at(i, j);
    return t.transpose == 'C' ? conjugate(value) : value;
  };
  for (int done = 0; done < order; ++done) {
    const int i = forward ? done : order - 1 - done;
    T sum = x[i * step];
    for (int j = forward ? 0 : i + 1; j < (forward ? i : order); ++j) sum -= element(i, j) * x[j * step];
    x[i * step] = t.diagonal == 'U' ? sum : sum / element(i, i);
  }
}

template <typename T>
void solve(Triangle t, int m, int n, Matrix<const T> a, Matrix<T> b);

/// Solves for one half of the unknowns, takes those out of the other equations by a product, and solves
/// these.
template <typename T>
void solve_by_halves(Triangle t, int order, int count, Matrix<const T> a, Matrix<T> b) {
  const bool left = t.side == 'L';
  const int half = static_cast<int>(ceil_div(order / 2, kMediumOrder)) * kMediumOrder;
  const bool forward = ((t.uplo == 'L') == (t.transpose == 'N')) == left;
  const auto part = [&](int first) { return left ? b.at(first, 0) : b.at(0, first); };
  const auto solve_part = [&](int first, int size) {
    solve<T>(t, left ? size : count, left ? count : size, {a.at(first, first), a.leading},
             {part(first), b.leading});
  };
  const int known = forward ? 0 : half;
  const int known_size = forward ? half : order - half;
  const T* const corner = t.uplo == 'L' ? a.at(half, 0) : a.at(0, half);
  solve_part(known, known_size);
  if (left) {
    fortran(FERRULE_ROUTINE(gemm), t.transpose, 'N', order - known_size, count, known_size, T{-1}, corner,
            a.leading, part(known), b.leading, T{1}, part(half - known), b.leading);
  } else {
    fortran(FERRULE_ROUTINE(gemm), 'N', t.transpose, count, order - known_size, known_size, T{-1},
            part(known), b.leading, corner, a.leading, T{1}, part(half - known), b.leading);
  }
  solve_part(half - known, order - known_size);
}

template <typename T>
void solve(Triangle t, int m, int n, Matrix<const T> a, Matrix<T> b) {
  const bool left = t.side == 'L';
  const int order = left ? m : n;
  const int count = left ? n : m;
  if (order == 0) return;
  if constexpr (!kIsComplex<T>) {
    if (order <= kMediumOrder) {
      const bool transposed = (t.transpose != 'N') == left;
      return for_blocks(0, count, [&](int first, int size) {
        const Matrix<T> block{left ? b.at(0, first) : b.at(first, 0), b.leading};
        Medium<T>::solve((t.uplo == 'L') != transposed, t.diagonal == 'U', order, size, a.strided(transposed),
                         block.strided(!left));
      });
    }
  }
  if (kIsComplex<T> && order <= kSmall && count <= kSmall) {
    for (int i = 0; i < count; ++i)
      substitute(t, order, a, left ? b.at(0, i) : b.at(i, 0), left ? 1 : b.leading);
  } else if (count == 1 && (left || t.transpose != 'C')) {
    const char transpose = left ? t.transpose : t.transpose == 'N' ? 'T' : 'N';
    fortran(FERRULE_ROUTINE(trsv), t.uplo, transpose, t.diagonal, order, a.data, a.leading, b.data,
            left ? 1 : b.leading);
  } else {
    for_blocks(0, count, [&](int first, int size) {
      const Matrix<T> block{left ? b.at(0, first) : b.at(first, 0), b.leading};
      if (order > kMediumOrder) return solve_by_halves(t, order, size, a, block);
      fortran(FERRULE_ROUTINE(trsm), t.side, t.uplo, t.transpose, t.diagonal, left ? m : size,
              left ? size : n, T{1}, a.data, a.leading, block.data, b.leading);
    });
  }
}

template <typename T>
CallPointer make_trsm(const MatrixBatch& batch) {
  const Triangle triangle{batch.letter("side", "LR"), batch.letter("uplo", "LU"),
                          batch.letter("trans_x", "NTC"), batch.letter("diag", "NU")};
  const int m = batch.rows();
  const int n = batch.columns();
  const int order = triangle.side == 'L' ? m : n;
  MatrixBatch::Signature signature{
      {batch.matrices(order, order), batch.matrices()}, {batch.matrices()}, {1}, 0.5 * order * m * n};
  // Programs exported by older versions of JAX pass a factor for b.
  const bool scaled = batch.spec().operands.size() == 3;
  if (scaled) signature.operands.push_back(batch.matrices().with_dims({}));
  return batch.over_items(signature, [=](const BatchMember& item, Workspace&) {
    T* b = item.at<T>(scaled ? 3 : 2);
    if (scaled && *item.at<T>(2) != T{1}) {
      for (int64_t i = 0; i < int64_t{m} * n; ++i) b[i] *= *item.at<T>(2);
    }
    solve<T>(triangle, m, n, {item.at<T>(0), leading(order)}, {b, leading(m)});
  });
}

template <typename T>
int small_cholesky(bool lower, int n, Matrix<T> a) {
  // Read across, the upper triangle is the lower one of the conjugate matrix, and so are their factors.
  const auto at = [&](int i, int j) -> T& { return lower ? *a.at(i, j) : *a.at(j, i); };
  for (int j = 0; j < n; ++j) {
    Real<T> pivot = std::real(at(j, j));
    for (int k = 0; k < j; ++k) pivot -= std::real(at(j, k) * conjugate(at(j, k)));
    if (!(pivot > 0)) return j + 1;
    at(j, j) = pivot = std::sqrt(pivot);
    for (int i = j + 1; i < n; ++i) {
      T sum = at(i, j);
      for (int k = 0; k < j; ++k) sum -= at(i, k) * conjugate(at(j, k));
      at(i, j) = sum / pivot;
    }
  }
  return 0;
}

/// Returns LAPACK's `info`, as `factor_lu` does.
template <typename T>
int factor_cholesky(char uplo, int n, Matrix<T> a) {
  const bool lower = uplo == 'L';
  if constexpr (kIsComplex<T>) {
    if (n <= kSmall) return small_cholesky(lower, n, a);
  } else {
    if (n <= kMediumOrder) return Medium<T>::cholesky(n, a.strided(!lower));
  }
  const int step = n <= 3 * kBlock ? n : kBlock;
  for (int j = 0; j < n; j += step) {
    const int width = std::min(step, n - j);
    const int next = j + width;
    int info = 0;
    fortran(FERRULE_ROUTINE(potrf), uplo, width, a.at(j, j), a.leading, &info);
    if (info != 0) return j + info;
    // Unlike the reference LAPACK, OpenBLAS accepts a pivot that is NaN.
    for (int i = j; i < next; ++i) {
      if (std::isnan(std::real(*a.at(i, i)))) return i + 1;
    }
    if (next == n) break;
    const auto panel = [&](int i) { return lower ? a.at(i, j) : a.at(j, i); };
    solve<T>({lower ? 'R' : 'L', uplo, 'C', 'N'}, lower ? n - next : width, lower ? width : n - next,
             {a.at(j, j), a.leading}, {panel(next), a.leading});
    for_blocks(next, n, [&](int first, int size) {
      const int after = first + size;
      fortran(FERRULE_ROUTINES(syrk, herk), uplo, lower ? 'N' : 'C', size, width, Real<T>{-1}, panel(first),
              a.leading, Real<T>{1}, a.at(first, first), a.leading);
      if (after == n) return;
      if (lower) {
        fortran(FERRULE_ROUTINE(gemm), 'N', 'C', n - after, size, width, T{-1}, panel(after), a.leading,
                panel(first), a.leading, T{1}, a.at(after, first), a.leading);
      } else {
        fortran(FERRULE_ROUTINE(gemm), 'C', 'N', size, n - after, width, T{-1}, panel(first), a.leading,
                panel(after), a.leading, T{1}, a.at(first, after), a.leading);
      }
    });
  }
  return 0;
}

template <typename T>
CallPointer make_potrf(const MatrixBatch& batch) {
  const int n = batch.order();
  const char uplo = batch.letter("uplo", "LU");
  return batch.over_items({{batch.matrices()}, {batch.matrices(), batch.integers()}, {0}, 0.3 * n * n * n},
                          [=](const BatchMember& item, Workspace&) {
                            *item.at<int>(2) = factor_cholesky<T>(uplo, n, {item.at<T>(1), leading(n)});
                          });
}

template <typename T>
int factor_lu(int m, int n, Matrix<T> a, int* pivots) {
  if constexpr (!kIsComplex<T>) {
    if (std::max(m, n) <= kMediumOrder) return Medium<T>::lu(m, n, a.strided(), pivots);
  }
  int info = 0;
  const int steps = std::min(m, n);
  constexpr int kPanel = 64;
  if (steps < 3 * kPanel) {
    fortran(FERRULE_ROUTINE(getrf), m, n, a.data, a.leading, pivots, &info);
    return info;
  }
  const auto factor_panel = [&](int j, int width) {
    int panel_info = 0;
    fortran(FERRULE_ROUTINE(getrf), m - j, width, a.at(j, j), a.leading, pivots + j, &panel_info);
    if (info == 0 && panel_info > 0) info = j + panel_info;
    for (int i = j; i < std::min(j + width, steps); ++i) pivots[i] += j;
  };
  factor_panel(0, kPanel);
  for (int j = 0; j < steps; j += kPanel) {
    const int depth = std::min(kPanel, steps - j);
    const int next = j + kPanel;
    const auto update = [&](int first, int size) {
      fortran(FERRULE_ROUTINE(laswp), size, a.at(0, first), a.leading, j + 1, j + depth, pivots, 1);
      solve<T>({'L', 'L', 'N', 'U'}, depth, size, {a.at(j, j), a.leading}, {a.at(j, first), a.leading});
      if (next >= m) return;
      fortran(FERRULE_ROUTINE(gemm), 'N', 'N', m - next, size, depth, T{-1}, a.at(next, j), a.leading,
              a.at(j, first), a.leading, T{1}, a.at(next, first), a.leading);
      // The other threads go on updating meanwhile.
      if (first == next) factor_panel(next, size);
    };
    for_blocks(next, n, update, kPanel);
  }
  const auto exchange_rows = [&](int first, int size) {
    if (first + size == steps) return;
    fortran(FERRULE_ROUTINE(laswp), size, a.at(0, first), a.leading, first + size + 1, steps, pivots, 1);
  };
  for_blocks(0, steps, exchange_rows, kPanel);
  return info;
}

template <typename T>
CallPointer make_getrf(const MatrixBatch& batch) {
  const int m = batch.rows();
  const int n = batch.columns();
  const int steps = std::min(m, n);
  const MatrixBatch::Signature signature{{batch.matrices()},
                                         {batch.matrices(), batch.integers({steps}), batch.integers()},
                                         {0},
                                         0.5 * m * n * steps};
  if constexpr (!kIsComplex<T>) {
    if (std::max(m, n) <= kSmallLu) {
      return batch.over_ranges(signature, [=](BatchMember first, int64_t count) {
        small_lu(count, m, n, first.at<T>(1), first.at<int>(2), first.at<int>(3));
      });
    }
  }
  return batch.over_items(signature, [=](const BatchMember& item, Workspace&) {
    *item.at<int>(3) = factor_lu<T>(m, n, {item.at<T>(1), leading(m)}, item.at<int>(2));
  });
}

/// The three diagonals all have n elements: the first of the lower and the last of the upper are not used.
template <typename T>
CallPointer make_gtsv(const MatrixBatch& batch) {
  const int n = batch.rows();
  const int count = batch.columns();
  const Type diagonal = batch.elements({n});
  return batch.over_items({{diagonal, diagonal, diagonal, batch.matrices()},
                           {diagonal, diagonal, diagonal, batch.matrices(), batch.integers()},
                           {0, 1, 2, 3},
                           20.0 * n * count},
                          [=](const BatchMember& item, Workspace&) {
                            *item.at<int>(8) = 0;
                            if (n == 0 || count == 0) return;
                            fortran(FERRULE_ROUTINE(gtsv), n, count, item.at<T>(4) + 1, item.at<T>(5),
                                    item.at<T>(6), item.at<T>(7), n, item.at<int>(8));
                          });
}

/// For inverse iteration, whose matrices are singular by design: a pivot that is too small to divide by
/// becomes a rounding error of the matrix's own size.
template <typename T>
CallPointer make_perturbed_gtsv(const MatrixBatch& batch) {
  const int n = batch.rows();
  const int count = batch.columns();
  const Type diagonal = batch.elements({n});
  const auto body = [=](const BatchMember& item, Workspace& workspace) {
    if (n == 0 || count == 0) return;
    T* const lower = workspace.array<T>(0, int64_t{4} * n);
    T* const middle = std::copy_n(item.at<T>(0), n, lower);
    T* const upper = std::copy_n(item.at<T>(1), n, middle);
    T* const fill = std::copy_n(item.at<T>(2), n, upper);
    int* const pivots = workspace.array<int>(1, n);
    int info = 0;
    fortran(FERRULE_ROUTINE(gttrf), n, lower + 1, middle, upper, fill, pivots, &info);
    using Limits = std::numeric_limits<Real<T>>;
    Real<T> norm = 0;
    for (const T* u = middle; u < fill - 1; ++u) norm = std::max(norm, std::abs(*u));
    const Real<T> least = Limits::min() / Limits::epsilon();
    for (int i = 0; i < n; ++i) {
      if (std::abs(middle[i]) < least)
        middle[i] = std::copysign(std::max(norm * Limits::epsilon(), least), std::real(middle[i]));
    }
    fortran(FERRULE_ROUTINE(gttrs), 'N', n, count, lower + 1, middle, upper, fill, pivots, item.at<T>(4), n,
            &info);
  };
  return batch.over_items(
      {{diagonal, diagonal, diagonal, batch.matrices()}, {batch.matrices()}, {3}, 20.0 * n * count}, body);
}

}  // namespace

template <typename T>
CallPointer make_factorisation(std::string_view routine, const CallSpec& spec, ElementType element) {
  if (routine == "trsm") return make_trsm<T>({spec, element, 1});
  if (routine == "potrf") return make_potrf<T>({spec, element});
  if (routine == "getrf") return make_getrf<T>({spec, element});
  if (routine == "gtsv") return make_gtsv<T>({spec, element, 3});
  if (routine == "gtsv_perturbed") return make_perturbed_gtsv<T>({spec, element, 3});
  return nullptr;
}

FERRULE_INSTANTIATE_FAMILY(make_factorisation);

}  // namespace ferrule::runtime::cpu
