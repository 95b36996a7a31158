#include "runtime/cpu/lapack/products.h"

#include <optional>

#include "runtime/cpu/calls.h"
#include "runtime/cpu/gemm.h"
#include "runtime/cpu/scratch.h"
#include "runtime/cpu/vectors.h"
#include "runtime/thread_pool.h"

namespace ferrule::runtime::cpu {
namespace {

/// Smaller products do not repay their planning.
constexpr double kLeastProducts = 1 << 16;
constexpr int kLeastSide = 4;

template <typename T>
constexpr ElementType kElement = kIsComplex<T> ? (sizeof(T) == 8 ? ElementType::C64 : ElementType::C128)
                                               : (sizeof(T) == 4 ? ElementType::F32 : ElementType::F64);

/// Both matrices are column-major, and may be the same.
template <typename T>
void scale(int64_t rows, int64_t columns, T factor, bool conjugates, StridedMatrix<const T> from,
           StridedMatrix<T> to) {
  parallel_for(columns, grain_for(rows), [&](int64_t begin, int64_t end) {
    for (int64_t j = begin; j < end; ++j) {
      const T* const source = &from(0, j);
      T* const column = &to(0, j);
      for (int64_t i = 0; i < rows; ++i) column[i] = factor * (conjugates ? conjugate(source[i]) : source[i]);
    }
  });
}

/// An operand of gemm, which is copied where it must be scaled or conjugated.
template <typename T>
class Factor {
 public:
  Factor(char form, int64_t rows, int64_t columns, const T* data, int leading, T factor)
      : matrix_{data, 1, leading}, is_transposed_(!is_letter(form, 'N')) {
    const bool conjugates = kIsComplex<T> && is_letter(form, 'C');
    if (!conjugates && factor == T{1}) return;
    if (is_transposed_) std::swap(rows, columns);
    const StridedMatrix<T> copy{scratch_.emplace(rows * columns * sizeof(T)).template data<T>(), 1, rows};
    scale(rows, columns, factor, conjugates, matrix_, copy);
    matrix_ = copy;
  }

  StridedMatrix<const T> matrix() const { return is_transposed_ ? matrix_.transposed() : matrix_; }

 private:
  StridedMatrix<const T> matrix_;
  bool is_transposed_;
  std::optional<Scratch> scratch_;
};

}  // namespace

template <typename T>
void Products<T>::multiply(int64_t m, int64_t n, int64_t k, Input a, Input b, StridedMatrix<T> c, bool adds) {
  for (int64_t j = 0; k == 0 && !adds && j < n; ++j) {
    for (int64_t i = 0; i < m; ++i) c(i, j) = 0;
  }
  if (m == 0 || n == 0 || k == 0) return;
  Gemm({.element = kElement<T>,
        .m = m,
        .n = n,
        .k = k,
        .a = {a.row_step, a.column_step},
        .b = {b.row_step, b.column_step},
        .c = {c.row_step, c.column_step},
        .accumulates = adds})
      .run(a.data, b.data, c.data);
}

template <typename T>
void Products<T>::copy(int64_t rows, int64_t columns, Input from, StridedMatrix<T> to) {
  if (from.column_step != 1) {
    std::swap(rows, columns);
    from = from.transposed();
    to = to.transposed();
  }
  if (to.column_step == 1) {
    for (int64_t i = 0; i < rows; ++i) std::copy_n(&from(i, 0), columns, &to(i, 0));
  } else if constexpr (kIsComplex<T>) {
    constexpr int64_t kBand = 8;
    for (int64_t first = 0; first < rows; first += kBand) {
      for (int64_t j = 0; j < columns; ++j) {
        for (int64_t i = first; i < std::min(rows, first + kBand); ++i) to(i, j) = from(i, j);
      }
    }
  } else {
    with_vectors([=](auto bytes) FERRULE_INLINED {
      transpose<bytes>(
          rows, columns, [=](int64_t i) { return &from(i, 0); }, [=](int64_t j) { return &to(0, j); });
    });
  }
}

template <typename T>
bool Products<T>::gemm(char a_form, char b_form, int m, int n, int k, T alpha, const T* a, int lda,
                       const T* b, int ldb, T beta, T* c, int ldc) {
  if (std::min({m, n, k}) < kLeastSide || static_cast<double>(m) * n * k < kLeastProducts || alpha == T{0})
    return false;
  const StridedMatrix<T> result{c, 1, ldc};
  if (beta != T{0} && beta != T{1}) scale<T>(m, n, beta, false, result, result);
  const Factor<T> left(a_form, m, k, a, lda, m < n ? alpha : T{1});
  const Factor<T> right(b_form, k, n, b, ldb, m < n ? T{1} : alpha);
  multiply(m, n, k, left.matrix(), right.matrix(), result, beta != T{0});
  return true;
}

/// The two products are one, of [alpha a, conj(alpha) b] and the adjoint of [b, a].
template <typename T>
bool Products<T>::syr2k(char uplo, char form, int n, int k, T alpha, const T* a, int lda, const T* b, int ldb,
                        Real<T> beta, T* c, int ldc) {
  constexpr int64_t kBlock = 48;
  if (!is_letter(form, 'N') || beta != 1 || n < 2 * kBlock || k < kLeastSide) return false;
  const int64_t depth = 2 * int64_t{k};
  const Scratch memory(2 * depth * n * sizeof(T));
  const StridedMatrix<T> left{memory.data<T>(), 1, n};
  const StridedMatrix<T> right = left.from(0, depth);
  scale<T>(n, k, alpha, false, {a, 1, lda}, left);
  scale<T>(n, k, conjugate(alpha), false, {b, 1, ldb}, left.from(0, k));
  scale<T>(n, k, 1, true, {b, 1, ldb}, right);
  scale<T>(n, k, 1, true, {a, 1, lda}, right.from(0, k));
  const StridedMatrix<T> result{c, 1, ldc};
  const bool lower = is_letter(uplo, 'L');
  const int64_t blocks = ceil_div(n, kBlock);
  parallel_for(blocks, 1, [&](int64_t begin, int64_t end) {
    for (int64_t turn = begin; turn < end; ++turn) {
      // Long and short blocks alternate.
      const int64_t first = kBlock * (turn % 2 == 0 ? turn / 2 : blocks - 1 - turn / 2);
      const int64_t size = std::min(kBlock, n - first);
      const int64_t top = lower ? first + size : 0;
      const Input across = right.from(first, 0).transposed();
      multiply(lower ? n - top : first, size, depth, left.from(top, 0), across, result.from(top, first),
               true);
      T square[kBlock * kBlock];
      multiply(size, size, depth, left.from(first, 0), across, {square, 1, kBlock});
      for (int64_t j = 0; j < size; ++j) {
        T* const column = &result(first, first + j);
        for (int64_t i = lower ? j : 0; i < (lower ? size : j + 1); ++i) column[i] += square[j * kBlock + i];
        column[j] = std::real(column[j]);
      }
    }
  });
  return true;
}

FERRULE_INSTANTIATE_FOR_ELEMENTS(Products);

}  // namespace ferrule::runtime::cpu
