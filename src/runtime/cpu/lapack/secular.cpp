// The roots of the secular equation are independent of each other, and so are the vectors that belong to
// them. In between, the update z is recomputed from the roots, which makes the vectors orthogonal (Gu and
// Eisenstat).
//
// The vectors of the halves come sorted into three kinds, by the halves in which they are not zero, and
// `counts` says how many each has. `order` gives the pole of each vector, from 1.
#include "runtime/cpu/lapack/secular.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <vector>

#include "runtime/cpu/calls.h"
#include "runtime/cpu/lapack/fortran.h"
#include "runtime/cpu/lapack/products.h"
#include "runtime/cpu/scratch.h"
#include "runtime/thread_pool.h"

namespace ferrule::runtime::cpu {

template <typename T>
using Laed4 = void(const int*, const int*, const T*, const T*, T*, const T*, T*, int*);
template <typename T>
using Lasd4 = void(const int*, const int*, const T*, const T*, T*, const T*, T*, T*, int*);
template <typename T>
using Nrm2 = T(const int*, const T*, const int*);
extern "C" {
Laed4<float> slaed4_;
Laed4<double> dlaed4_;
Lasd4<float> slasd4_;
Lasd4<double> dlasd4_;
Nrm2<float> snrm2_;
Nrm2<double> dnrm2_;
}

namespace {

constexpr int kLeastRoots = 48;

template <typename T>
T norm(int size, const T* vector) {
  const int step = 1;
  return for_type<T>(snrm2_, dnrm2_, nullptr, nullptr)(&size, vector, &step);
}

/// Calls `solve(root, info)` for each root, and returns an `info` that is not zero if there is one.
template <typename Solve>
int find_roots(int k, const Solve& solve) {
  std::atomic<int> failure = 0;
  parallel_for(k, grain_for(30.0 * k), [&](int64_t begin, int64_t end) {
    for (auto root = static_cast<int>(begin); root < end; ++root) {
      int info = 0;
      solve(root, &info);
      if (info != 0) failure = 1;
    }
  });
  return failure;
}

/// Gives each z[i] the magnitude whose square is `first(i)` times `factor(i, j, j >= i)` for j up to k - 1.
template <typename T, typename First, typename Factor>
void recompute_update(int k, T* z, const First& first, const Factor& factor) {
  constexpr int kRun = 32;
  parallel_for(ceil_div(k, kRun), grain_for(2.0 * kRun * k), [&](int64_t begin, int64_t end) {
    const int64_t top = begin * kRun;
    std::vector<T> products(std::min<int64_t>(end * kRun, k) - top);
    const int64_t size = std::ssize(products);
    for (int64_t i = 0; i < size; ++i) products[i] = first(top + i);
    for (int64_t j = 0; j + 1 < k; ++j) {
      const int64_t middle = std::clamp<int64_t>(j + 1 - top, 0, size);
      for (int64_t i = 0; i < middle; ++i) products[i] *= factor(top + i, j, true);
      for (int64_t i = middle; i < size; ++i) products[i] *= factor(top + i, j, false);
    }
    for (int64_t i = 0; i < size; ++i)
      z[top + i] = std::copysign(std::sqrt(std::abs(products[i])), z[top + i]);
  });
}

template <typename T>
void store_normalised(int k, const T* vector, const int* order, T* to) {
  const T scale = 1 / norm(k, vector);
  for (int i = 0; i < k; ++i) to[i] = vector[order[i] - 1] * scale;
}

}  // namespace

template <typename T>
void Secular<T>::laed3(int k, int n, int n1, T* values, StridedMatrix<T> q, T rho, const T* poles,
                       const T* halves, const int* order, const int* counts, T* z, int* info) {
  *info = find_roots(k, [&](int root, int* failure) {
    fortran(for_type<T>(slaed4_, dlaed4_, nullptr, nullptr), k, root + 1, poles, z, &q(0, root), rho,
            values + root, failure);
  });
  if (*info != 0) return;
  // Column j of q now holds the poles less root j, or for up to two roots the vector itself.
  if (k > 2) {
    recompute_update(
        k, z, [=](int64_t i) { return q(i, i); },
        [=](int64_t i, int64_t j, bool skips) {
          return q.data[i + (j + skips) * q.column_step] / (poles[i] - poles[j + skips]);
        });
  }
  const Scratch memory(sizeof(T) * k * k);
  const StridedMatrix<T> vectors{memory.data<T>(), 1, k};
  parallel_for(k, grain_for(4.0 * k), [&](int64_t begin, int64_t end) {
    for (int64_t j = begin; j < end; ++j) {
      T* const column = &q(0, j);
      for (int i = 0; k > 2 && i < k; ++i) column[i] = z[i] / column[i];
      store_normalised(k, column, order, &vectors(0, j));
    }
  });
  // The kinds are upper, both and lower.
  const int64_t in_upper = counts[0] + counts[1];
  Products<T>::multiply(n1, k, in_upper, {halves, 1, n1}, vectors, q);
  Products<T>::multiply(n - n1, k, counts[1] + counts[2], {halves + n1 * in_upper, 1, n - n1},
                        vectors.from(counts[0], 0), q.from(n1, 0));
}

/// The first pole, which `counts` and `order` leave out, belongs to the row between the halves.
template <typename T>
bool Secular<T>::lasd3(int upper, int lower, int extra, int k, T* values, StridedMatrix<T> q, const T* poles,
                       StridedMatrix<T> u, StridedMatrix<const T> u_halves, StridedMatrix<T> vt,
                       StridedMatrix<const T> vt_halves, const int* order, const int* counts, T* z,
                       int* info) {
  if (k < kLeastRoots) return false;
  const T length = norm(k, z);
  for (int i = 0; i < k; ++i) z[i] /= length;
  *info = find_roots(k, [&](int root, int* failure) {
    fortran(for_type<T>(slasd4_, dlasd4_, nullptr, nullptr), k, root + 1, poles, z, &u(0, root),
            length * length, values + root, &vt(0, root), failure);
  });
  if (*info != 0) return true;
  // Column j of u now holds the poles less root j, and that of vt their sums.
  recompute_update(
      k, z, [=](int64_t i) { return u(i, k - 1) * vt(i, k - 1); },
      [=](int64_t i, int64_t j, bool skips) {
        return u.data[i + j * u.column_step] / (poles[i] - poles[j + skips]) *
               (vt.data[i + j * vt.column_step] / (poles[i] + poles[j + skips]));
      });
  std::vector<int> rows(order, order + k);
  rows[0] = 1;
  const Scratch memory(sizeof(T) * k * k);
  const StridedMatrix<T> right{memory.data<T>(), 1, k};
  parallel_for(k, grain_for(8.0 * k), [&](int64_t begin, int64_t end) {
    for (int64_t j = begin; j < end; ++j) {
      T* const left_vector = &u(0, j);
      T* const right_vector = &vt(0, j);
      for (int i = 0; i < k; ++i) {
        right_vector[i] = z[i] / left_vector[i] / right_vector[i];
        left_vector[i] = poles[i] * right_vector[i];
      }
      left_vector[0] = -1;
      store_normalised(k, left_vector, rows.data(), &q(0, j));
      store_normalised(k, right_vector, rows.data(), &right(0, j));
    }
  });
  // The kinds are upper, lower and both.
  const int64_t second = 1 + counts[0];
  const int64_t third = second + counts[1];
  const auto multiply = Products<T>::multiply;
  multiply(upper, k, counts[0], u_halves.from(0, 1), q.from(1, 0), u, false);
  multiply(upper, k, counts[2], u_halves.from(0, third), q.from(third, 0), u, true);
  for (int j = 0; j < k; ++j) u(upper, j) = q(0, j);
  multiply(lower, k, counts[1] + counts[2], u_halves.from(upper + 1, second), q.from(second, 0),
           u.from(upper + 1, 0), false);
  const StridedMatrix<T> across = right.transposed();
  multiply(k, upper + 1, second, across, vt_halves, vt, false);
  multiply(k, upper + 1, counts[2], across.from(0, third), vt_halves.from(third, 0), vt, true);
  multiply(k, lower + extra, 1, across, vt_halves.from(0, upper + 1), vt.from(0, upper + 1), false);
  multiply(k, lower + extra, counts[1] + counts[2], across.from(0, second), vt_halves.from(second, upper + 1),
           vt.from(0, upper + 1), true);
  return true;
}

template struct Secular<float>;
template struct Secular<double>;

}  // namespace ferrule::runtime::cpu
