// Householder reflections: QR, and the reductions to Hessenberg and tridiagonal form.
#include "runtime/cpu/lapack/batch.h"
#include "runtime/cpu/lapack/fortran.h"
#include "runtime/cpu/lapack/tiny.h"

namespace ferrule::runtime::cpu {
namespace {

template <typename T>
CallPointer make_geqrf(const MatrixBatch& batch) {
  const int m = batch.rows();
  const int n = batch.columns();
  const int k = std::min(m, n);
  const MatrixBatch::Signature signature{
      {batch.matrices()}, {batch.matrices(), batch.elements({k})}, {0}, 2.0 * m * n * k};
  if constexpr (!kIsComplex<T>) {
    if (batch.is_tiny()) {
      return batch.over_groups(signature, [=](BatchMember first, int64_t count) {
        Tiny<T>{count, m, n}.geqrf(first.at<T>(1), first.at<T>(2));
      });
    }
  }
  const auto body = [=](const BatchMember& item, Workspace& workspace) {
    int info = 0;
    workspace.run<T>([&](T* work, int size) {
      fortran(FERRULE_ROUTINE(geqrf), m, n, item.at<T>(1), leading(m), item.at<T>(2), work, size, &info);
    });
  };
  return batch.over_items(signature, body);
}

template <typename T>
CallPointer make_geqp3(const MatrixBatch& batch) {
  const int m = batch.rows();
  const int n = batch.columns();
  const int k = std::min(m, n);
  const auto body = [=](const BatchMember& item, Workspace& workspace) {
    int info = 0;
    workspace.run<T>([&](T* work, int size) {
      const auto call = [&](auto... real_work) {
        fortran(FERRULE_ROUTINE(geqp3), m, n, item.at<T>(2), leading(m), item.at<int>(3), item.at<T>(4), work,
                size, real_work..., &info);
      };
      if constexpr (kIsComplex<T>) {
        call(workspace.array<Real<T>>(0, int64_t{2} * n));
      } else {
        call();
      }
    });
  };
  return batch.over_items({{batch.matrices(), batch.integers({n})},
                           {batch.matrices(), batch.integers({n}), batch.elements({k})},
                           {0, 1},
                           2.0 * m * n * k},
                          body);
}

template <typename T>
CallPointer make_orgqr(const MatrixBatch& batch) {
  const int m = batch.rows();
  const int n = batch.columns();
  const int k = batch.operand_size(1, 1);
  require(m >= n && n >= k, "expected rows >= columns >= reflectors, found ", m, ", ", n, " and ", k);
  const MatrixBatch::Signature signature{
      {batch.matrices(), batch.elements({k})}, {batch.matrices()}, {0}, 2.0 * m * n * n};
  if constexpr (!kIsComplex<T>) {
    if (batch.is_tiny()) {
      return batch.over_groups(signature, [=](BatchMember first, int64_t count) {
        Tiny<T>{count, m, n}.orgqr(k, first.at<T>(2), first.at<T>(1));
      });
    }
  }
  const auto body = [=](const BatchMember& item, Workspace& workspace) {
    int info = 0;
    workspace.run<T>([&](T* work, int size) {
      fortran(FERRULE_ROUTINES(orgqr, ungqr), m, n, k, item.at<T>(2), leading(m), item.at<T>(1), work, size,
              &info);
    });
  };
  return batch.over_items(signature, body);
}

template <typename T>
CallPointer make_ormqr(const MatrixBatch& batch) {
  const int m = batch.rows();
  const int n = batch.columns();
  const bool left = batch.integer("left") != 0;
  const char transpose = batch.integer("transpose") == 0 ? 'N' : kIsComplex<T> ? 'C' : 'T';
  const int order = left ? m : n;
  const int columns = batch.operand_size(0, 1);
  const int k = batch.operand_size(1, 1);
  require(k <= std::min(order, columns), "expected at most ", std::min(order, columns), " reflectors, found ",
          k);
  const auto body = [=](const BatchMember& item, Workspace& workspace) {
    // LAPACK writes to the reflectors while it works, and other threads may be reading the operand.
    T* reflectors = workspace.array<T>(0, int64_t{order} * k);
    std::copy_n(item.at<T>(0), int64_t{order} * k, reflectors);
    int info = 0;
    workspace.run<T>([&](T* work, int size) {
      fortran(FERRULE_ROUTINES(ormqr, unmqr), left ? 'L' : 'R', transpose, m, n, k, reflectors,
              leading(order), item.at<T>(1), item.at<T>(3), leading(m), work, size, &info);
    });
  };
  return batch.over_items({{batch.matrices(order, columns), batch.elements({k}), batch.matrices()},
                           {batch.matrices()},
                           {2},
                           2.0 * m * n * k},
                          body);
}

template <typename T>
CallPointer make_gehrd(const MatrixBatch& batch) {
  const int n = batch.order();
  const int reflectors = std::max(n - 1, 0);
  const int64_t low = batch.integer("low");
  const int64_t high = batch.integer("high");
  require(low >= 1 && low <= leading(n) && high >= std::min<int64_t>(low, n) && high <= n,
          "expected 1 <= low <= high <= ", n, ", found ", low, " and ", high);
  const auto body = [=](const BatchMember& item, Workspace& workspace) {
    workspace.run<T>([&](T* work, int size) {
      fortran(FERRULE_ROUTINE(gehrd), n, static_cast<int>(low), static_cast<int>(high), item.at<T>(1),
              leading(n), item.at<T>(2), work, size, item.at<int>(3));
    });
  };
  return batch.over_items({{batch.matrices()},
                           {batch.matrices(), batch.elements({reflectors}), batch.integers()},
                           {0},
                           3.0 * n * n * n},
                          body);
}

template <typename T>
CallPointer make_sytrd(const MatrixBatch& batch) {
  const int n = batch.order();
  const int reflectors = std::max(n - 1, 0);
  const char uplo = batch.letter("uplo", "LU");
  const auto body = [=](const BatchMember& item, Workspace& workspace) {
    workspace.run<T>([&](T* work, int size) {
      fortran(FERRULE_ROUTINES(sytrd, hetrd), uplo, n, item.at<T>(1), leading(n), item.at<Real<T>>(2),
              item.at<Real<T>>(3), item.at<T>(4), work, size, item.at<int>(5));
    });
  };
  return batch.over_items({{batch.matrices()},
                           {batch.matrices(), batch.reals({n}), batch.reals({reflectors}),
                            batch.elements({reflectors}), batch.integers()},
                           {0},
                           2.0 * n * n * n},
                          body);
}

}  // namespace

template <typename T>
CallPointer make_orthogonal(std::string_view routine, const CallSpec& spec, ElementType element) {
  if (routine == "geqrf") return make_geqrf<T>({spec, element});
  if (routine == "geqp3") return make_geqp3<T>({spec, element});
  if (routine == "orgqr") return make_orgqr<T>({spec, element});
  if (routine == "ormqr") return make_ormqr<T>({spec, element, 2});
  if (routine == "gehrd") return make_gehrd<T>({spec, element});
  if (routine == "sytrd") return make_sytrd<T>({spec, element});
  return nullptr;
}

FERRULE_INSTANTIATE_FAMILY(make_orthogonal);

}  // namespace ferrule::runtime::cpu
