// Reflections act on each column alone. So a thread copies a band of columns into rows that are a few vectors
// long, where it stays in the cache while one panel of reflections after another is applied, each by two
// products.
#include "runtime/cpu/lapack/householder.h"

#include <algorithm>
#include <vector>

#include "base/type.h"
#include "runtime/cpu/lapack/fortran.h"
#include "runtime/cpu/lapack/products.h"
#include "runtime/cpu/scratch.h"
#include "runtime/thread_pool.h"

namespace ferrule::runtime::cpu {
namespace {

constexpr int64_t kPanel = 32;
constexpr int kLeastSide = 48;
template <typename T>
constexpr int64_t kBand = 256 / sizeof(T);

/// The product of the reflections I - scale * v * adjoint(v), or its adjoint. Each v has a 1 on the diagonal
/// of `vectors` and its other elements below that.
template <typename T>
struct Reflections {
  int64_t length;
  int64_t count;
  StridedMatrix<const T> vectors;
  const T* scales;
  bool is_adjoint = false;
  bool conjugates_vectors = false;
  bool conjugates_scales = false;
};

/// Up to kPanel reflections, from `first` on, as I + left * right.
template <typename T>
class Panel {
 public:
  static int64_t memory_size(int64_t length) { return 2 * kPanel * step_for(length); }

  Panel() = default;
  Panel(const Reflections<T>& all, int64_t first, T* memory)
      : first_(first),
        length_(all.length - first),
        count_(std::min(kPanel, all.count - first)),
        right_{memory, step_for(length_), 1},
        left_{memory + kPanel * step_for(length_), kPanel, 1} {
    const Scratch scratch(length_ * kPanel * sizeof(T));
    const StridedMatrix<T> v{scratch.data<T>(), kPanel, 1};
    Products<T>::copy(length_, count_, all.vectors.from(first, first), v);
    for (int64_t i = 0; i < count_; ++i) {
      std::fill(&v(i, i), &v(i, 0) + count_, T{0});
      v(i, i) = 1;
    }
    Products<T>::copy(length_, count_, v, right_.transposed());
    if constexpr (kIsComplex<T>) {
      const StridedMatrix<T> conjugated = all.conjugates_vectors ? v : right_.transposed();
      for (int64_t i = 0; i < length_; ++i) {
        for (int64_t j = 0; j < count_; ++j) conjugated(i, j) = std::conj(conjugated(i, j));
      }
    }
    // The product is I + v * triangle * adjoint(v).
    T inner[kPanel][kPanel];
    Products<T>::multiply(count_, count_, length_, right_, v, {inner[0], kPanel, 1});
    T columns[kPanel][kPanel]{};
    for (int64_t j = 0; j < count_; ++j) {
      const T scale = all.conjugates_scales ? conjugate(all.scales[first + j]) : all.scales[first + j];
      for (int64_t k = 0; k < j; ++k) {
        const T factor = -scale * inner[k][j];
        for (int64_t i = 0; i <= k; ++i) columns[j][i] += columns[k][i] * factor;
      }
      columns[j][j] = -scale;
    }
    for (int64_t j = 0; kIsComplex<T> && all.is_adjoint && j < count_; ++j) {
      for (T& element : columns[j]) element = conjugate(element);
    }
    const StridedMatrix<const T> triangle{columns[0], 1, kPanel};
    Products<T>::multiply(length_, count_, count_, v, all.is_adjoint ? triangle.transposed() : triangle,
                          left_);
  }

  /// `band` has all the rows.
  void apply(StridedMatrix<T> band, int64_t width) const {
    alignas(64) T memory[kPanel * std::max(kBand<T>, kPanel)];
    const StridedMatrix<T> weights{memory, band.row_step, 1};
    Products<T>::multiply(count_, width, length_, right_, band.from(first_, 0), weights);
    Products<T>::multiply(length_, width, count_, left_, weights, band.from(first_, 0), true);
  }

 private:
  /// An odd number of cache lines or pairs of them, which keeps rows out of each other's cache sets.
  static int64_t step_for(int64_t length) { return (ceil_div(length, 16) | 1) * 16; }

  int64_t first_ = 0;
  int64_t length_ = 0;
  int64_t count_ = 0;
  StridedMatrix<T> right_{};
  StridedMatrix<T> left_{};
};

/// Multiplies the columns of c, or with `from_identity` those of the identity, which may then replace the
/// vectors.
template <typename T>
void reflect(const Reflections<T>& reflections, StridedMatrix<T> c, int64_t columns, bool from_identity) {
  const int64_t length = reflections.length;
  std::vector<Panel<T>> panels(ceil_div(reflections.count, kPanel));
  const int64_t count = std::ssize(panels);
  Dims offsets{0};
  for (int64_t i = 0; i < count; ++i)
    offsets.push_back(offsets.back() + Panel<T>::memory_size(length - i * kPanel));
  const Scratch memory(offsets.back() * sizeof(T));
  parallel_for(count, 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      panels[i] = Panel<T>(reflections, i * kPanel, memory.data<T>() + offsets[i]);
  });
  const int64_t bands = ceil_div(columns, kBand<T>);
  parallel_for(bands, 1, [&](int64_t begin, int64_t end) {
    const Scratch scratch(length * kBand<T> * sizeof(T));
    const StridedMatrix<T> band{scratch.data<T>(), kBand<T>, 1};
    for (int64_t turn = begin; turn < end; ++turn) {
      // Later columns of the identity meet more panels, so those alternate with early ones.
      const int64_t first = kBand<T> * (turn % 2 == 0 ? bands - 1 - turn / 2 : turn / 2);
      const int64_t width = std::min(kBand<T>, columns - first);
      if (from_identity) {
        std::fill_n(band.data, length * kBand<T>, T{0});
        for (int64_t j = 0; j < width; ++j) band(first + j, j) = 1;
      } else {
        Products<T>::copy(length, width, c.from(0, first), band);
      }
      const int64_t met = from_identity ? std::min(count, ceil_div(first + width, kPanel)) : count;
      for (int64_t i = 0; i < met; ++i) panels[reflections.is_adjoint ? i : met - 1 - i].apply(band, width);
      Products<T>::copy(length, width, band, c.from(0, first));
    }
  });
}

}  // namespace

/// While the others are updated, the thread that has the next band factors it.
template <typename T>
bool Householder<T>::geqrf(int m, int n, T* a, int lda, T* scales) {
  if (std::min(m, n) < kLeastSide) return false;
  const StridedMatrix<T> matrix{a, 1, lda};
  const Reflections<T> reflections{m, std::min(m, n), matrix, scales, true};
  const int64_t bands = ceil_div(n, kPanel);
  const int64_t steps = ceil_div(reflections.count, kPanel);
  const Scratch memory((2 * Panel<T>::memory_size(m) + bands * m * kPanel) * sizeof(T));
  Panel<T> panels[2];
  const auto advance = [&](int64_t step, int64_t index) {
    const int64_t first = index * kPanel;
    const int width = static_cast<int>(std::min(kPanel, n - first));
    const StridedMatrix<T> band{memory.data<T>() + 2 * Panel<T>::memory_size(m) + first * m, kPanel, 1};
    if (step == 0) {
      Products<T>::copy(m, width, matrix.from(0, first), band);
    } else {
      panels[(step - 1) % 2].apply(band, width);
    }
    if (index > step && step < steps) return;
    Products<T>::copy(m, width, band, matrix.from(0, first));
    if (step == steps) return;
    T work[kPanel];
    int info = 0;
    fortran(FERRULE_ROUTINE(geqr2), static_cast<int>(m - first), width, &matrix(first, first), lda,
            scales + first, +work, &info);
    if (index + 1 < bands)
      panels[step % 2] = Panel<T>(reflections, first, memory.data<T>() + step % 2 * Panel<T>::memory_size(m));
  };
  for (int64_t step = 0; step <= steps; ++step) {
    parallel_for(bands - step, 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) advance(step, step + i);
    });
  }
  return true;
}

template <typename T>
bool Householder<T>::orgqr(int m, int n, int k, T* a, int lda, const T* scales) {
  if (k < kLeastSide) return false;
  reflect<T>({m, k, {a, 1, lda}, scales}, {a, 1, lda}, n, true);
  return true;
}

/// The Q of an LQ factorisation is the adjoint of the one that the adjoint matrix has, and a product from the
/// right is the transpose of one from the left.
template <typename T>
bool Householder<T>::ormqr(bool by_rows, char side, char form, int m, int n, int k, const T* a, int lda,
                           const T* scales, T* c, int ldc) {
  if (std::min({m, n, k}) < kLeastSide) return false;
  const bool from_right = is_letter(side, 'R');
  const StridedMatrix<const T> vectors{a, 1, lda};
  const StridedMatrix<T> matrix{c, 1, ldc};
  reflect<T>({.length = from_right ? n : m,
              .count = k,
              .vectors = by_rows ? vectors.transposed() : vectors,
              .scales = scales,
              .is_adjoint = is_letter(form, 'N') == (by_rows != from_right),
              .conjugates_vectors = by_rows != from_right,
              .conjugates_scales = from_right},
             from_right ? matrix.transposed() : matrix, from_right ? m : n, false);
  return true;
}

FERRULE_INSTANTIATE_FOR_ELEMENTS(Householder);

}  // namespace ferrule::runtime::cpu
