#include "runtime/cpu/lapack/medium.h"

#include <algorithm>
#include <cmath>

#include "runtime/cpu/isa.h"
#include "runtime/cpu/scratch.h"

namespace ferrule::runtime::cpu {
namespace {

template <typename T, int Bytes>
struct Vectors {
  using Vector = typename VectorOf<T, Bytes>::Type;
  static constexpr int kLanes = Bytes / sizeof(T);
  static constexpr int kAtOnce = 4;

  [[gnu::always_inline]] static Vector& at(T* data) { return *reinterpret_cast<Vector*>(data); }
  [[gnu::always_inline]] static const Vector& at(const T* data) {
    return *reinterpret_cast<const Vector*>(data);
  }
  static int padded(int length) { return (length + kLanes - 1) / kLanes * kLanes; }

  /// Lines that lie `step` apart, each with a factor.
  struct Terms {
    const T* lines;
    int64_t step;
    const T* factors;
    int64_t factor_step;
    int count;
  };

  /// Subtracts the terms from elements [begin, end) of y, which are whole vectors.
  template <int Count = kAtOnce>
  [[gnu::always_inline]] static void subtract(T* y, int begin, int end, const Terms& terms) {
    for (; begin + Count * kLanes <= end; begin += Count * kLanes) {
      Vector sums[Count];
#pragma GCC unroll 4
      for (int v = 0; v < Count; ++v) sums[v] = at(y + begin + v * kLanes);
      for (int k = 0; k < terms.count; ++k) {
        const T factor = terms.factors[k * terms.factor_step];
#pragma GCC unroll 4
        for (int v = 0; v < Count; ++v)
          sums[v] -= factor * at(terms.lines + k * terms.step + begin + v * kLanes);
      }
#pragma GCC unroll 4
      for (int v = 0; v < Count; ++v) at(y + begin + v * kLanes) = sums[v];
    }
    if constexpr (Count > 1) subtract<Count - 1>(y, begin, end, terms);
  }
};

/// Works on a copy whose columns are whole vectors. What lies above its diagonal means nothing.
template <typename T, int Bytes>
struct Cholesky {
  using V = Vectors<T, Bytes>;

  [[gnu::always_inline]] static void run(int n, StridedMatrix<T> a, int* info) {
    const int height = V::padded(n);
    const Scratch scratch(sizeof(T) * height * n);
    T* const l = scratch.data<T>();
    for (int j = 0; j < n; ++j) {
      T* const column = l + j * height;
      V::at(column + j / V::kLanes * V::kLanes) = V::at(column + height - V::kLanes) = typename V::Vector{};
      for (int i = j; i < n; ++i) column[i] = a(i, j);
    }
    for (int j = 0; j < n; ++j) {
      T* const column = l + j * height;
      const int begin = j / V::kLanes * V::kLanes;
      V::subtract(column, begin, height, {l, height, l + j, height, j});
      if (!(column[j] > 0)) {
        *info = j + 1;
        return;
      }
      const T scale = 1 / (a(j, j) = std::sqrt(column[j]));
      for (int i = begin; i < height; i += V::kLanes) V::at(column + i) *= scale;
    }
    for (int j = 0; j < n; ++j) {
      for (int i = j + 1; i < n; ++i) a(i, j) = l[j * height + i];
    }
  }
};

/// Works on a copy whose rows are whole vectors, each followed by its multipliers. Only pointers to the rows
/// change places.
template <typename T, int Bytes>
struct Lu {
  using V = Vectors<T, Bytes>;

  [[gnu::always_inline]] static void run(int m, int n, StridedMatrix<T> a, int* pivots, int* info) {
    const int width = V::padded(n);
    const int step = 2 * width + V::kLanes;
    const Scratch scratch(sizeof(T) * step * m);
    T* rows[kMediumOrder];
    for (int i = 0; i < m; ++i) {
      rows[i] = scratch.data<T>() + i * step;
      V::at(rows[i] + width - V::kLanes) = typename V::Vector{};
      for (int j = 0; j < n; ++j) rows[i][j] = a(i, j);
    }
    for (int j = 0; j < std::min(m, n); ++j) {
      T largest = std::abs(rows[j][j]);
      int chosen = j;
      for (int i = j + 1; i < m; ++i) {
        const T magnitude = std::abs(rows[i][j]);
        chosen = magnitude > largest ? i : chosen;
        largest = std::max(largest, magnitude);
      }
      pivots[j] = chosen + 1;
      std::swap(rows[j], rows[chosen]);
      if (largest == 0 && *info == 0) *info = j + 1;
      const T pivot = largest == 0 ? 1 : rows[j][j];
      for (int i = j + 1; i < m; ++i) rows[i][width + j] = rows[i][j] / pivot;
      eliminate(rows + j, m - j, (j + 1) / V::kLanes * V::kLanes, width, width + j);
    }
    for (int i = 0; i < m; ++i) {
      for (int j = 0; j < std::min(i, n); ++j) a(i, j) = rows[i][width + j];
      for (int j = i; j < n; ++j) a(i, j) = rows[i][j];
    }
  }

  /// Subtracts elements [begin, end) of the first row from the others, times their element `multiplier`.
  template <int Count = V::kAtOnce>
  [[gnu::always_inline]] static void eliminate(T* const* rows, int count, int begin, int end,
                                               int multiplier) {
    for (; begin + Count * V::kLanes <= end; begin += Count * V::kLanes) {
      typename V::Vector first[Count];
#pragma GCC unroll 4
      for (int v = 0; v < Count; ++v) first[v] = V::at(rows[0] + begin + v * V::kLanes);
      for (int i = 1; i < count; ++i) {
        T* const row = rows[i];
        const T factor = row[multiplier];
#pragma GCC unroll 4
        for (int v = 0; v < Count; ++v) V::at(row + begin + v * V::kLanes) -= factor * first[v];
      }
    }
    if constexpr (Count > 1) eliminate<Count - 1>(rows, count, begin, end, multiplier);
  }
};

/// Vectors run across the right-hand sides.
template <typename T, int Bytes>
struct SolveMany {
  using V = Vectors<T, Bytes>;
  static constexpr int kPanel = V::kAtOnce * V::kLanes;

  [[gnu::always_inline]] static void run(bool lower, bool unit, int n, int count, StridedMatrix<const T> a,
                                         StridedMatrix<T> b) {
    T x[kMediumOrder][kPanel];
    for (int first = 0; first < count; first += kPanel) {
      const int size = std::min(kPanel, count - first);
      const int width = V::padded(size);
      for (int i = 0; i < n; ++i) {
        V::at(x[i] + width - V::kLanes) = typename V::Vector{};
        for (int k = 0; k < size; ++k) x[i][k] = b(i, first + k);
      }
      const int start = lower ? 0 : n - 1;
      const int64_t direction = lower ? 1 : -1;
      for (int done = 0; done < n; ++done) {
        const int64_t i = start + direction * done;
        V::subtract(x[i], 0, width,
                    {x[start], direction * kPanel, &a(i, start), direction * a.column_step, done});
        for (int k = 0; k < width && !unit; k += V::kLanes) V::at(x[i] + k) /= a(i, i);
      }
      for (int i = 0; i < n; ++i) {
        for (int k = 0; k < size; ++k) b(i, first + k) = x[i][k];
      }
    }
  }
};

/// Takes the unknowns in blocks of a vector's length. Vectors run along whichever of the rows and columns are
/// contiguous, and the short block stands where no vector has to cover it.
template <typename T, int Bytes>
struct SolveOne {
  using V = Vectors<T, Bytes>;
  static constexpr int kLanes = V::kLanes;

  [[gnu::always_inline]] static void run(bool lower, bool unit, int n, StridedMatrix<const T> a, T* x) {
    const bool by_columns = a.row_step == 1;
    for (int done = 0, size = 0; done < n; done += size) {
      size = by_columns ? (n - done - 1) % kLanes + 1 : std::min(kLanes, n - done);
      const int block = lower ? done : n - done - size;
      const int known = lower ? 0 : n - done;
      for (int i = block; i < block + size && done > 0 && !by_columns; ++i)
        x[i] -= dot(&a(i, known), x + known, done);
      const int64_t direction = lower ? 1 : -1;
      const int corner = lower ? block : block + size - 1;
      substitute(unit, size, {&a(corner, corner), direction * a.row_step, direction * a.column_step},
                 x + corner, direction);
      if (by_columns) {
        V::subtract(x, lower ? block + size : 0, lower ? n : block,
                    {&a(0, block), a.column_step, x + block, 1, size});
      }
    }
  }

  [[gnu::always_inline]] static T dot(const T* p, const T* q, int length) {
    typename V::Vector sums{};
    for (int k = 0; k < length; k += kLanes) sums += V::at(p + k) * V::at(q + k);
    T parts[kLanes];
    V::at(parts) = sums;
#pragma GCC unroll 4
    for (int half = kLanes / 2; half > 0; half /= 2) {
#pragma GCC unroll 4
      for (int k = 0; k < half; ++k) parts[k] += parts[half + k];
    }
    return parts[0];
  }

  /// Forward substitution within a block, whose unknowns stay in registers.
  [[gnu::always_inline]] static void substitute(bool unit, int size, StridedMatrix<const T> a, T* x,
                                                int64_t step) {
    T solved[kLanes];
#pragma GCC unroll 8
    for (int i = 0; i < kLanes; ++i) {
      if (i == size) return;
      T rest = x[i * step];
#pragma GCC unroll 8
      for (int k = 0; k < i; ++k) rest -= a(i, k) * solved[k];
      x[i * step] = solved[i] = unit ? rest : rest / a(i, i);
    }
  }
};

/// Wider vectors than AVX2's would be mostly padding.
template <template <typename, int> typename Kernel, typename T>
void run(auto... arguments) {
  if (host_isa() == Isa::Portable) return Portable::entry<Kernel<T, Portable::kVectorBytes>>(arguments...);
  Avx2::entry<Kernel<T, Avx2::kVectorBytes>>(arguments...);
}

}  // namespace

template <typename T>
int Medium<T>::cholesky(int order, StridedMatrix<T> a) {
  int info = 0;
  run<Cholesky, T>(order, a, &info);
  return info;
}

template <typename T>
int Medium<T>::lu(int rows, int columns, StridedMatrix<T> a, int* pivots) {
  int info = 0;
  if (rows > 0 && columns > 0) run<Lu, T>(rows, columns, a, pivots, &info);
  return info;
}

template <typename T>
void Medium<T>::solve(bool lower, bool unit_diagonal, int order, int count, StridedMatrix<const T> a,
                      StridedMatrix<T> b) {
  if (count == 1 && b.row_step == 1) return run<SolveOne, T>(lower, unit_diagonal, order, a, b.data);
  run<SolveMany, T>(lower, unit_diagonal, order, count, a, b);
}

template struct Medium<float>;
template struct Medium<double>;

}  // namespace ferrule::runtime::cpu
