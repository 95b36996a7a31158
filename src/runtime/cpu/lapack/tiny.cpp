#include "runtime/cpu/lapack/tiny.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "runtime/cpu/vectors.h"

namespace ferrule::runtime::cpu {
namespace {

/// Jacobi's method converges quadratically, and needs under ten.
constexpr int kMaxSweeps = 30;

template <typename T>
using Lanes = T[kTinyLanes];
template <typename T>
using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
template <typename T>
constexpr T kEpsilon = std::numeric_limits<T>::epsilon() / 2;
template <typename T>
constexpr T kLeastNormal = std::numeric_limits<T>::min();
/// The SVD squares elements. With the largest at this size, the squares of far smaller ones do not vanish.
template <typename T>
constexpr T kHeadroom = static_cast<T>(sizeof(T) == 4 ? 0x1p42 : 0x1p341);

template <typename Body>
[[gnu::always_inline]] inline void each_lane(const Body& body) {
#pragma omp simd
  for (int l = 0; l < kTinyLanes; ++l) body(l);
}

/// Runs a statement for each lane `l`, in vectors.
#define FERRULE_LANES(...) each_lane([&](int l) FERRULE_INLINED { __VA_ARGS__; })

/// Where the matrices of a group lie in memory. Lanes beyond the last repeat it.
template <typename T>
struct Stored {
  T* first;
  int count;
  int size;
  int row_step;
  int column_step;

  T& operator()(int lane, int row, int column) const {
    return first[std::min(lane, count - 1) * size + row * row_step + column * column_step];
  }
};

/// One matrix in each lane.
template <typename T>
class Group {
 public:
  Group(int rows, int columns) : rows_(rows), columns_(columns) {}

  Lanes<T>& operator()(int row, int column) { return elements_[column * rows_ + row]; }

  [[gnu::always_inline]] void load(Stored<const T> from) {
    for (int l = 0; l < kTinyLanes; ++l) {
      for (int j = 0; j < columns_; ++j) {
        for (int i = 0; i < rows_; ++i) (*this)(i, j)[l] = from(l, i, j);
      }
    }
  }

  [[gnu::always_inline]] void store(Stored<T> to, int columns) {
    for (int l = 0; l < to.count; ++l) {
      for (int j = 0; j < columns; ++j) {
        for (int i = 0; i < rows_; ++i) to(l, i, j) = (*this)(i, j)[l];
      }
    }
  }

  [[gnu::always_inline]] void set_identity() {
    for (int j = 0; j < columns_; ++j) {
      for (int i = 0; i < rows_; ++i) FERRULE_LANES((*this)(i, j)[l] = i == j);
    }
  }

  /// Sets `scale` to the power of two that brings the largest of some consecutive elements to between 1
  /// and 2. It is infinite where one is not finite.
  [[gnu::always_inline]] static void find_scale(const Lanes<T>* elements, int count, Lanes<T>& scale) {
    constexpr auto kExponent = std::bit_cast<Bits<T>>(std::numeric_limits<T>::infinity());
    FERRULE_LANES(scale[l] = kLeastNormal<T>);
    for (int i = 0; i < count; ++i) {
      FERRULE_LANES(const T power = std::bit_cast<T>(std::bit_cast<Bits<T>>(elements[i][l]) & kExponent);
                    scale[l] = power > scale[l] ? power : scale[l]);
    }
  }

  /// Divides each matrix by its scale. One that is not finite becomes zero, as does its scale.
  [[gnu::always_inline]] void normalise(Lanes<T>& scale, int* infos, int count) {
    find_scale(elements_, rows_ * columns_, scale);
    FERRULE_LANES(scale[l] = scale[l] <= std::numeric_limits<T>::max() ? scale[l] : 0);
    for (int i = 0; i < rows_ * columns_; ++i)
      FERRULE_LANES(const T part = elements_[i][l] / scale[l]; elements_[i][l] = scale[l] > 0 ? part : 0);
    for (int l = 0; l < count; ++l) infos[l] = scale[l] > 0 ? 0 : kNotFinite;
  }

  /// Multiplies all elements by kHeadroom, and finds the squared length of a column that is only a rounding
  /// error even beside the least of them.
  [[gnu::always_inline]] void raise(Lanes<T>& negligible) {
    Lanes<T> least;
    FERRULE_LANES(least[l] = kHeadroom<T>);
    for (int i = 0; i < rows_ * columns_; ++i) {
      FERRULE_LANES(const T size = std::abs(elements_[i][l] *= kHeadroom<T>);
                    const T found = size > 0 ? size : least[l];
                    least[l] = found < least[l] ? found : least[l]);
    }
    FERRULE_LANES(const T error = least[l] * (kEpsilon<T> / 16);
                  negligible[l] = error * error + kLeastNormal<T> / kEpsilon<T>);
  }

  [[gnu::always_inline]] void dot(int p, int q, Lanes<T>& sum) {
    FERRULE_LANES(sum[l] = 0);
    for (int i = 0; i < rows_; ++i) FERRULE_LANES(sum[l] += (*this)(i, p)[l] * (*this)(i, q)[l]);
  }

  /// Gives a column the length 1, unless it is zero.
  [[gnu::always_inline]] void normalise_column(int j, Lanes<T>& length) {
    Lanes<T> scale;
    find_scale(&(*this)(0, j), rows_, scale);
    for (int i = 0; i < rows_; ++i) FERRULE_LANES((*this)(i, j)[l] /= scale[l]);
    dot(j, j, length);
    FERRULE_LANES(const T root = std::sqrt(length[l]); length[l] = root * scale[l];
                  scale[l] = 1 / (root > 0 ? root : 1));
    for (int i = 0; i < rows_; ++i) FERRULE_LANES((*this)(i, j)[l] *= scale[l]);
  }

  /// Exchanges two columns in the lanes where `a` is above `b`.
  [[gnu::always_inline]] void exchange(int p, int q, const Lanes<T>& a, const Lanes<T>& b) {
    for (int i = 0; i < rows_; ++i) {
      FERRULE_LANES(const T x = (*this)(i, p)[l]; const T y = (*this)(i, q)[l];
                    (*this)(i, p)[l] = a[l] > b[l] ? y : x; (*this)(i, q)[l] = a[l] > b[l] ? x : y);
    }
  }

  /// Applies I - scale * v * transpose(v) to the columns from `first` on. v is column j of `vectors`, below a
  /// 1 in row j.
  [[gnu::always_inline]] void reflect(Group& vectors, int j, const Lanes<T>& scale, int first) {
    for (int column = first; column < columns_; ++column) {
      Lanes<T> weight;
      FERRULE_LANES(weight[l] = (*this)(j, column)[l]);
      for (int i = j + 1; i < rows_; ++i)
        FERRULE_LANES(weight[l] += vectors(i, j)[l] * (*this)(i, column)[l]);
      FERRULE_LANES(const T scaled = weight[l] * scale[l]; weight[l] = scale[l] != 0 ? scaled : 0;
                    (*this)(j, column)[l] -= weight[l]);
      for (int i = j + 1; i < rows_; ++i)
        FERRULE_LANES((*this)(i, column)[l] -= weight[l] * vectors(i, j)[l]);
    }
  }

  /// LAPACK's geqrf. `scales` is one column.
  [[gnu::always_inline]] void factor(Group& scales) {
    for (int j = 0; j < std::min(rows_, columns_); ++j) {
      Lanes<T> scale;
      Lanes<T> below{};
      Lanes<T> divisor;
      find_scale(&(*this)(j, j), rows_ - j, scale);
      Lanes<T> has_tail{};
      for (int i = j + 1; i < rows_; ++i) {
        FERRULE_LANES(has_tail[l] = (*this)(i, j)[l] != 0 ? 1 : has_tail[l];
                      const T x = (*this)(i, j)[l] /= scale[l]; below[l] += x * x);
      }
      FERRULE_LANES(const T old = (*this)(j, j)[l]; const T head = old / scale[l];
                    const T length = std::copysign(std::sqrt(head * head + below[l]), head);
                    const T scaled = -length * scale[l]; divisor[l] = has_tail[l] != 0 ? head + length : 1;
                    const T ratio = divisor[l] / length; scales(j, 0)[l] = has_tail[l] != 0 ? ratio : 0;
                    (*this)(j, j)[l] = has_tail[l] != 0 ? scaled : old);
      for (int i = j + 1; i < rows_; ++i) FERRULE_LANES((*this)(i, j)[l] /= divisor[l]);
      reflect(*this, j, scales(j, 0), j + 1);
    }
  }

  /// Becomes the first columns of the product of k reflections.
  [[gnu::always_inline]] void expand(Group& vectors, Group& scales, int k) {
    set_identity();
    for (int j = k; j-- > 0;) reflect(vectors, j, scales(j, 0), j);
  }

 private:
  int rows_;
  int columns_;
  alignas(64) Lanes<T> elements_[kTinyOrder * kTinyOrder];
};

/// The rotation that makes the symmetric matrix [[a, off], [off, b]] diagonal, in the lanes where |off| is
/// above `limit`.
template <typename T>
struct Rotation {
  /// False where no lane has one.
  [[gnu::always_inline]] bool find(const Lanes<T>& a, const Lanes<T>& b, const Lanes<T>& off,
                                   const Lanes<T>& limit) {
    Bits<T> any = 0;
#pragma omp simd reduction(| : any)
    for (int l = 0; l < kTinyLanes; ++l) any |= std::abs(off[l]) > limit[l];
    if (any == 0) return false;
    FERRULE_LANES(const bool turns = std::abs(off[l]) > limit[l];
                  const T cotangent = (b[l] - a[l]) / (turns ? 2 * off[l] : 1);
                  const T size = std::abs(cotangent); const T root = std::sqrt(1 + size * size);
                  const T t = 1 / std::copysign(size + (size < 1 / kEpsilon<T> ? root : size), cotangent);
                  tangent[l] = turns ? t : 0; cosine[l] = 1 / std::sqrt(1 + tangent[l] * tangent[l]);
                  sine[l] = tangent[l] * cosine[l]);
    return true;
  }

  [[gnu::always_inline]] void apply(Lanes<T>& p, Lanes<T>& q) const {
    FERRULE_LANES(const T x = p[l]; const T y = q[l]; p[l] = cosine[l] * x - sine[l] * y;
                  q[l] = sine[l] * x + cosine[l] * y);
  }

  Lanes<T> tangent;
  Lanes<T> cosine;
  Lanes<T> sine;
};

/// Calls `rotate(p, q)` for all pairs, until it has returned false for each.
template <typename Rotate>
[[gnu::always_inline]] inline void sweep(int n, const Rotate& rotate) {
  bool has_turned = true;
  for (int count = 0; count < kMaxSweeps && std::exchange(has_turned, false); ++count) {
    for (int p = 0; p < n; ++p) {
      for (int q = p + 1; q < n; ++q) has_turned |= rotate(p, q);
    }
  }
}

/// Sorts the one row of `values`, and the columns of the others with it.
template <typename T>
[[gnu::always_inline]] inline void sort_columns(int n, bool ascends, Group<T>& values, auto&... others) {
  for (int p = 0; p < n; ++p) {
    for (int q = p + 1; q < n; ++q) {
      Lanes<T> a;
      Lanes<T> b;
      FERRULE_LANES(a[l] = values(0, ascends ? p : q)[l]; b[l] = values(0, ascends ? q : p)[l]);
      values.exchange(p, q, a, b);
      (others.exchange(p, q, a, b), ...);
    }
  }
}

/// Calls `body(lanes, at)` for each group, where `at(array, rows, columns)` says where its part of an array
/// lies.
template <typename Body>
void for_groups(int64_t count, const Body& body) {
  with_vectors([&](auto) FERRULE_INLINED {
    for (int64_t first = 0; first < count; first += kTinyLanes) {
      const int lanes = static_cast<int>(std::min<int64_t>(kTinyLanes, count - first));
      body(lanes, [=]<typename E>(E* array, int rows, int columns, bool transposed = false) {
        return Stored<E>{array + first * rows * columns, lanes, rows * columns, transposed ? rows : 1,
                         transposed ? 1 : rows};
      });
    }
  });
}

}  // namespace

template <typename T>
void Tiny<T>::geqrf(T* a, T* scales) const {
  for_groups(count, [&](int, auto at) FERRULE_INLINED {
    Group<T> matrix(m, n);
    Group<T> found(std::min(m, n), 1);
    matrix.load(at(static_cast<const T*>(a), m, n));
    matrix.factor(found);
    matrix.store(at(a, m, n), n);
    found.store(at(scales, std::min(m, n), 1), 1);
  });
}

template <typename T>
void Tiny<T>::orgqr(int k, T* a, const T* scales) const {
  for_groups(count, [&](int, auto at) FERRULE_INLINED {
    Group<T> vectors(m, k);
    Group<T> given(k, 1);
    Group<T> q(m, n);
    vectors.load(at(static_cast<const T*>(a), m, n));
    given.load(at(scales, k, 1));
    q.expand(vectors, given, k);
    q.store(at(a, m, n), n);
  });
}

template <typename T>
void Tiny<T>::syevd(bool lower, bool with_vectors, T* a, T* values, int* infos) const {
  for_groups(count, [&](int lanes, auto at) FERRULE_INLINED {
    Group<T> matrix(n, n);
    matrix.load(at(static_cast<const T*>(a), n, n, !lower));
    // Only the lower triangle is kept.
    for (int j = 1; j < n; ++j) {
      for (int i = 0; i < j; ++i) FERRULE_LANES(matrix(i, j)[l] = 0);
    }
    Lanes<T> scale;
    matrix.normalise(scale, at(infos, 1, 1).first, lanes);
    const int height = with_vectors ? n : 0;
    Group<T> vectors(height, n);
    vectors.set_identity();
    sweep(n, [&](int p, int q) FERRULE_INLINED {
      Lanes<T> limit;
      // The floor keeps the cotangent finite.
      FERRULE_LANES(limit[l] = kEpsilon<T> * std::sqrt(std::abs(matrix(p, p)[l])) *
                                   std::sqrt(std::abs(matrix(q, q)[l])) +
                               1024 * kLeastNormal<T>);
      Rotation<T> rotation;
      if (!rotation.find(matrix(p, p), matrix(q, q), matrix(q, p), limit)) return false;
      FERRULE_LANES(const T off = matrix(q, p)[l]; matrix(p, p)[l] -= rotation.tangent[l] * off;
                    matrix(q, q)[l] += rotation.tangent[l] * off;
                    matrix(q, p)[l] = rotation.tangent[l] != 0 ? 0 : off);
      for (int i = 0; i < n; ++i) {
        if (i != p && i != q)
          rotation.apply(matrix(std::max(i, p), std::min(i, p)), matrix(std::max(i, q), std::min(i, q)));
      }
      for (int i = 0; i < height; ++i) rotation.apply(vectors(i, p), vectors(i, q));
      return true;
    });
    Group<T> found(1, n);
    for (int j = 0; j < n; ++j) {
      // Rounded rotations stretch a little.
      vectors.normalise_column(j, found(0, j));
      FERRULE_LANES(found(0, j)[l] = matrix(j, j)[l] * scale[l]);
    }
    sort_columns(n, true, found, vectors);
    found.store(at(values, 1, n), n);
    vectors.store(at(a, n, n), n);
  });
}

/// Rotations from the right make the columns orthogonal. Their QR factorisation then gives left vectors also
/// where some are zero.
template <typename T>
void Tiny<T>::gesdd(bool full, const T* a, T* values, T* u, T* vt, int* infos) const {
  // A wide matrix is transposed.
  const bool is_wide = m < n;
  const int rows = std::max(m, n);
  const int k = std::min(m, n);
  const int height = u ? k : 0;
  const int left_count = full ? rows : k;
  const T tolerance = kEpsilon<T> * std::sqrt(static_cast<T>(rows));
  for_groups(count, [&](int lanes, auto at) FERRULE_INLINED {
    Group<T> matrix(rows, k);
    matrix.load(at(a, m, n, is_wide));
    Lanes<T> scale;
    matrix.normalise(scale, at(infos, 1, 1).first, lanes);
    Lanes<T> negligible;
    matrix.raise(negligible);
    Group<T> right(height, k);
    right.set_identity();
    sweep(k, [&](int p, int q) FERRULE_INLINED {
      Lanes<T> first;
      Lanes<T> second;
      Lanes<T> mixed;
      Lanes<T> limit;
      matrix.dot(p, p, first);
      matrix.dot(q, q, second);
      matrix.dot(p, q, mixed);
      FERRULE_LANES(const T relative = tolerance * std::sqrt(first[l]) * std::sqrt(second[l]);
                    const T shorter = first[l] < second[l] ? first[l] : second[l];
                    limit[l] = shorter > negligible[l] ? relative : std::numeric_limits<T>::max());
      Rotation<T> rotation;
      if (!rotation.find(first, second, mixed, limit)) return false;
      for (int i = 0; i < rows; ++i) rotation.apply(matrix(i, p), matrix(i, q));
      for (int i = 0; i < height; ++i) rotation.apply(right(i, p), right(i, q));
      return true;
    });
    Group<T> found(1, k);
    for (int j = 0; j < k; ++j) {
      Lanes<T> stretch;
      matrix.normalise_column(j, found(0, j));
      right.normalise_column(j, stretch);
      FERRULE_LANES(found(0, j)[l] = found(0, j)[l] / kHeadroom<T> * scale[l]);
    }
    sort_columns(k, false, found, matrix, right);
    found.store(at(values, 1, k), k);
    if (!u) return;
    Group<T> scales(k, 1);
    Group<T> left(rows, left_count);
    matrix.factor(scales);
    left.expand(matrix, scales, k);
    for (int j = 0; j < k; ++j) {
      for (int i = 0; i < k; ++i)
        FERRULE_LANES(right(i, j)[l] = matrix(j, j)[l] < 0 ? -right(i, j)[l] : right(i, j)[l]);
    }
    left.store(is_wide ? at(vt, left_count, n, true) : at(u, m, left_count), left_count);
    right.store(is_wide ? at(u, m, k) : at(vt, k, n, true), k);
  });
}

template struct Tiny<float>;
template struct Tiny<double>;

}  // namespace ferrule::runtime::cpu
