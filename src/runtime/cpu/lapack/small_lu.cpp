#include "runtime/cpu/lapack/small_lu.h"

#include <algorithm>

#include "runtime/cpu/isa.h"

namespace ferrule::runtime::cpu {
namespace {

/// `Order` is that of a square matrix, whose loops the compiler then unrolls, or 0 for any shape.
template <typename T, int Bytes, int Order>
struct SmallLu {
  using Vector = typename VectorOf<T, Bytes>::Type;
  static constexpr int kLanes = Bytes / sizeof(T);

  [[gnu::always_inline]] static void run(int64_t count, int m, int n, T* matrices, int* pivots, int* infos) {
    if (Order > 0) m = n = Order;
    const int size = m * n;
    const int steps = std::min(m, n);
    alignas(Bytes) T elements[kSmallLu * kSmallLu][kLanes];
    // Row numbers are held as floats, so that they share masks with the elements.
    alignas(Bytes) T chosen[kSmallLu][kLanes];
    for (int64_t first = 0; first < count; first += kLanes) {
      const int lanes = static_cast<int>(std::min<int64_t>(kLanes, count - first));
      T* const group = matrices + first * size;
      for (int i = 0; i < size; ++i) {
        Vector gathered;
#pragma GCC unroll 8
        for (int l = 0; l < kLanes; ++l) gathered[l] = group[std::min(l, lanes - 1) * size + i];
        *reinterpret_cast<Vector*>(elements[i]) = gathered;
      }
      Vector info{};
#pragma GCC unroll(Order > 0 ? Order : 1)
      for (int j = 0; j < steps; ++j) {
        eliminate(reinterpret_cast<Vector*>(elements), m, n, j, reinterpret_cast<Vector*>(chosen[j]), &info);
      }
      for (int l = 0; l < lanes; ++l) {
        for (int i = 0; i < size; ++i) group[l * size + i] = elements[i][l];
        for (int j = 0; j < steps; ++j) pivots[(first + l) * steps + j] = static_cast<int>(chosen[j][l]) + 1;
        infos[first + l] = static_cast<int>(info[l]);
      }
    }
  }

  [[gnu::always_inline]] static void eliminate(Vector* a, int m, int n, int j, Vector* chosen, Vector* info) {
    constexpr Vector kZero{};
    Vector* const column = a + j * m;
    Vector largest = column[j] < 0 ? -column[j] : column[j];
    Vector row = kZero + static_cast<T>(j);
    for (int i = j + 1; i < m; ++i) {
      const Vector magnitude = column[i] < 0 ? -column[i] : column[i];
      row = magnitude > largest ? kZero + static_cast<T>(i) : row;
      largest = magnitude > largest ? magnitude : largest;
    }
    *chosen = row;
    for (int i = j + 1; i < m; ++i) {
      const auto swaps = row == static_cast<T>(i);
      for (int k = 0; k < n; ++k) {
        const Vector upper = a[k * m + j];
        a[k * m + j] = swaps ? a[k * m + i] : upper;
        a[k * m + i] = swaps ? upper : a[k * m + i];
      }
    }
    const auto singular = column[j] == 0;
    *info = (singular & (*info == 0)) ? kZero + static_cast<T>(j + 1) : *info;
    const Vector pivot = singular ? kZero + 1 : column[j];
    for (int i = j + 1; i < m; ++i) {
      const Vector factor = column[i] /= pivot;
      for (int k = j + 1; k < n; ++k) a[k * m + i] -= factor * a[k * m + j];
    }
  }
};

template <typename T, int Order>
void run_small_lu(auto... arguments) {
  if (host_isa() == Isa::Portable)
    return Portable::entry<SmallLu<T, Portable::kVectorBytes, Order>>(arguments...);
  Avx2::entry<SmallLu<T, Avx2::kVectorBytes, Order>>(arguments...);
}

}  // namespace

template <typename T>
void small_lu(int64_t count, int rows, int columns, T* matrices, int* pivots, int* infos) {
  switch (rows == columns ? rows : 0) {
    case 2: return run_small_lu<T, 2>(count, rows, columns, matrices, pivots, infos);
    case 3: return run_small_lu<T, 3>(count, rows, columns, matrices, pivots, infos);
    case 4: return run_small_lu<T, 4>(count, rows, columns, matrices, pivots, infos);
    default: return run_small_lu<T, 0>(count, rows, columns, matrices, pivots, infos);
  }
}

template void small_lu(int64_t, int, int, float*, int*, int*);
template void small_lu(int64_t, int, int, double*, int*, int*);

}  // namespace ferrule::runtime::cpu
