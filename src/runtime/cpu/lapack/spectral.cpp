// Eigenvalues, Schur forms and singular values. These iterate, and some never end on input that is not
// finite, so such a matrix gets a negative `info` at once, which JAX turns into NaNs.
#include <cmath>

#include "runtime/cpu/lapack/batch.h"
#include "runtime/cpu/lapack/fortran.h"
#include "runtime/cpu/lapack/tiny.h"

namespace ferrule::runtime::cpu {
namespace {

template <typename T>
bool all_finite(const T* data, int64_t count) {
  return std::all_of(data, data + count,
                     [](T x) { return std::isfinite(std::real(x)) && std::isfinite(std::imag(x)); });
}

/// Gives a value to results that LAPACK may leave unwritten.
void clear(const BatchMember& item, int first_buffer, int count) {
  for (int i = first_buffer; i < first_buffer + count; ++i) std::fill_n(item.at<char>(i), item.bytes[i], 0);
}

template <typename T>
CallPointer make_syevd(const MatrixBatch& batch) {
  const int n = batch.order();
  const char mode = batch.letter("mode", "NV");
  const char uplo = batch.letter("uplo", "LU");
  const MatrixBatch::Signature signature{
      {batch.matrices()}, {batch.matrices(), batch.reals({n}), batch.integers()}, {0}, 30.0 * n * n * n};
  if constexpr (!kIsComplex<T>) {
    if (batch.is_tiny()) {
      return batch.over_groups(signature, [=](BatchMember first, int64_t count) {
        Tiny<T>{count, n, n}.syevd(uplo == 'L', mode == 'V', first.at<T>(1), first.at<T>(2),
                                   first.at<int>(3));
      });
    }
  }
  // These are LAPACK's documented needs, but for `work`, which it is asked about once they are known to fit.
  const int real_size = Workspace::checked_size(mode == 'V' ? 1 + 6.0 * n + 2.0 * n * n : n);
  const int integer_size = Workspace::checked_size(3 + 5.0 * n);
  const auto body = [=](const BatchMember& item, Workspace& workspace) {
    T* const a = item.at<T>(1);
    int* const info = item.at<int>(3);
    for (int64_t j = 0; j < n; ++j) {
      if (uplo == 'L' ? all_finite(a + j * n + j, n - j) : all_finite(a + j * n, j + 1)) continue;
      *info = kNotFinite;
      return clear(item, 2, 1);
    }
    workspace.run<T>([&](T* work, int size) {
      const auto call = [&](auto... real_work) {
        fortran(FERRULE_ROUTINES(syevd, heevd), mode, uplo, n, a, leading(n), item.at<Real<T>>(2), work, size,
                real_work..., workspace.array<int>(0, integer_size), integer_size, info);
      };
      if constexpr (kIsComplex<T>) {
        call(workspace.array<Real<T>>(1, real_size), real_size);
      } else {
        call();
      }
    });
  };
  return batch.over_items(signature, body);
}

/// LAPACK stores the eigenvectors of a conjugate pair as two real columns: their real and imaginary parts.
template <typename T>
void unpack_eigenvectors(int64_t n, const T* imaginary_parts, const T* packed, std::complex<T>* vectors) {
  for (int64_t j = 0; j < n; ++j) {
    const bool pair = imaginary_parts[j] != 0 && j + 1 < n;
    for (int64_t i = j * n; i < (j + 1) * n; ++i) {
      vectors[i] = {packed[i], pair ? packed[i + n] : 0};
      if (pair) vectors[i + n] = std::conj(vectors[i]);
    }
    j += pair;
  }
}

/// The eigenvalues of a real matrix come as two results, their real and imaginary parts.
template <typename T>
std::vector<Type> eigenvalue_types(const MatrixBatch& batch) {
  return std::vector(kIsComplex<T> ? 1 : 2, batch.elements({batch.rows()}));
}

template <typename T>
CallPointer make_geev(const MatrixBatch& batch) {
  const int n = batch.order();
  const int64_t elements = int64_t{n} * n;
  const char left = batch.letter("compute_left", "NV");
  const char right = batch.letter("compute_right", "NV");
  std::vector<Type> results = eigenvalue_types<T>(batch);
  const int vectors = 1 + results.size();
  results.insert(results.end(), {batch.complexes({n, n}), batch.complexes({n, n}), batch.integers()});
  const auto body = [=](const BatchMember& item, Workspace& workspace) {
    int* const info = item.at<int>(vectors + 2);
    clear(item, 1, vectors + 1);
    *info = kNotFinite;
    if (!all_finite(item.at<T>(0), elements)) return;
    T* const a = workspace.array<T>(0, elements);
    std::copy_n(item.at<T>(0), elements, a);
    if constexpr (kIsComplex<T>) {
      workspace.run<T>([&](T* work, int size) {
        fortran(FERRULE_ROUTINE(geev), left, right, n, a, leading(n), item.at<T>(1), item.at<T>(2),
                leading(n), item.at<T>(3), leading(n), work, size,
                workspace.array<Real<T>>(1, int64_t{2} * n), info);
      });
    } else {
      T* const packed_left = workspace.array<T>(1, left == 'V' ? elements : 0);
      T* const packed_right = workspace.array<T>(2, right == 'V' ? elements : 0);
      workspace.run<T>([&](T* work, int size) {
        fortran(FERRULE_ROUTINE(geev), left, right, n, a, leading(n), item.at<T>(1), item.at<T>(2),
                packed_left, leading(n), packed_right, leading(n), work, size, info);
      });
      if (*info != 0) return;
      if (left == 'V') unpack_eigenvectors(n, item.at<T>(2), packed_left, item.at<std::complex<T>>(3));
      if (right == 'V') unpack_eigenvectors(n, item.at<T>(2), packed_right, item.at<std::complex<T>>(4));
    }
  };
  return batch.over_items({{batch.matrices()}, results, {}, 50.0 * n * n * n}, body);
}

template <typename T>
CallPointer make_gees(const MatrixBatch& batch) {
  const int n = batch.order();
  const char mode = batch.letter("mode", "NV");
  // Sorting would need a callback, which the call cannot carry.
  const char sort = batch.letter("sort", "N");
  std::vector<Type> results = eigenvalue_types<T>(batch);
  results.insert(results.begin(), 2, batch.matrices());
  const int selected = 1 + results.size();
  results.insert(results.end(), 2, batch.integers());
  const auto body = [=](const BatchMember& item, Workspace& workspace) {
    T* const a = item.at<T>(1);
    int* const info = item.at<int>(selected + 1);
    clear(item, 2, selected - 1);
    *info = kNotFinite;
    if (!all_finite(a, int64_t{n} * n)) return;
    workspace.run<T>([&](T* work, int size) {
      if constexpr (kIsComplex<T>) {
        fortran(FERRULE_ROUTINE(gees), mode, sort, nullptr, n, a, leading(n), item.at<int>(selected),
                item.at<T>(3), item.at<T>(2), leading(n), work, size, workspace.array<Real<T>>(0, n), nullptr,
                info);
      } else {
        fortran(FERRULE_ROUTINE(gees), mode, sort, nullptr, n, a, leading(n), item.at<int>(selected),
                item.at<T>(3), item.at<T>(4), item.at<T>(2), leading(n), work, size, nullptr, info);
      }
    });
  };
  return batch.over_items({{batch.matrices()}, results, {0}, 50.0 * n * n * n}, body);
}

/// gesdd where `divide_and_conquer`, and otherwise gesvd.
template <typename T>
CallPointer make_svd(const MatrixBatch& batch, bool divide_and_conquer) {
  const int m = batch.rows();
  const int n = batch.columns();
  const int k = std::min(m, n);
  const char mode = batch.letter("mode", "ASN");
  // Vectors that are not computed may have either shape.
  const std::vector<Type>& found = batch.spec().results;
  const bool full = mode == 'A' || (mode == 'N' && found.size() > 3 && found[2] == batch.matrices(m, m) &&
                                    found[3] == batch.matrices(n, n));
  const int vt_rows = full ? n : k;
  const MatrixBatch::Signature signature{{batch.matrices()},
                                         {batch.matrices(), batch.reals({k}), batch.matrices(m, full ? m : k),
                                          batch.matrices(vt_rows, n), batch.integers()},
                                         {0},
                                         50.0 * m * n * k};
  if constexpr (!kIsComplex<T>) {
    if (batch.is_tiny()) {
      return batch.over_groups(signature, [=](BatchMember first, int64_t count) {
        for (int i = 3; mode == 'N' && i <= 4; ++i) std::fill_n(first.at<char>(i), count * first.bytes[i], 0);
        Tiny<T>{count, m, n}.gesdd(full, first.at<T>(1), first.at<T>(2),
                                   mode == 'N' ? nullptr : first.at<T>(3), first.at<T>(4), first.at<int>(5));
      });
    }
  }
  const double least = k;
  const bool squared = divide_and_conquer && mode != 'N';
  const int real_size = Workspace::checked_size(
      squared ? least * std::max(5 * least + 7, kIsComplex<T> ? 2.0 * std::max(m, n) + 2 * least + 1 : 0)
              : 7 * least);
  const auto body = [=](const BatchMember& item, Workspace& workspace) {
    T* const a = item.at<T>(1);
    int* const info = item.at<int>(5);
    clear(item, 2, 3);
    *info = kNotFinite;
    if (!all_finite(a, int64_t{m} * n)) return;
    workspace.run<T>([&](T* work, int size) {
      const auto call = [&](auto... real_work) {
        if (divide_and_conquer) {
          fortran(FERRULE_ROUTINE(gesdd), mode, m, n, a, leading(m), item.at<Real<T>>(2), item.at<T>(3),
                  leading(m), item.at<T>(4), leading(vt_rows), work, size, real_work...,
                  workspace.array<int>(0, int64_t{8} * k), info);
        } else {
          fortran(FERRULE_ROUTINE(gesvd), mode, mode, m, n, a, leading(m), item.at<Real<T>>(2), item.at<T>(3),
                  leading(m), item.at<T>(4), leading(vt_rows), work, size, real_work..., info);
        }
      };
      if constexpr (kIsComplex<T>) {
        call(workspace.array<Real<T>>(1, real_size));
      } else {
        call();
      }
    });
  };
  return batch.over_items(signature, body);
}

}  // namespace

template <typename T>
CallPointer make_spectral(std::string_view routine, const CallSpec& spec, ElementType element) {
  if (routine == "syevd") return make_syevd<T>({spec, element});
  if (routine == "geev") return make_geev<T>({spec, element});
  if (routine == "gees") return make_gees<T>({spec, element});
  if (routine == "gesdd" || routine == "gesvd") return make_svd<T>({spec, element}, routine == "gesdd");
  return nullptr;
}

FERRULE_INSTANTIATE_FAMILY(make_spectral);

}  // namespace ferrule::runtime::cpu
