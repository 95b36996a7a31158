// Half of the arithmetic of a reduction to tridiagonal, bidiagonal or Hessenberg form is products with
// vectors, which are bound by memory. Each thread gets the same part of the matrix every time, and so keeps
// it in its cache.
#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "runtime/cpu/calls.h"
#include "runtime/cpu/lanes.h"
#include "runtime/cpu/lapack/products.h"
#include "runtime/cpu/scratch.h"
#include "runtime/thread_pool.h"

namespace ferrule::runtime::cpu {
namespace {

constexpr int64_t kLeastBytes = 32 << 10;
constexpr int64_t kTaskBytes = 96 << 10;
/// Each task has a result of its own, and one thread adds those up.
constexpr int64_t kMostTasks = 16;

/// Columns of a matrix, which one pass multiplies from either side or both.
template <typename T>
struct Pass {
  int64_t rows;
  int64_t columns;
  const T* a;
  int64_t leading;
  /// sum[rows] += a * factors[columns], unless they are null.
  const T* factors = nullptr;
  T* sum = nullptr;
  /// dots[columns] += adjoint(a) * other[rows], unless they are null.
  const T* other = nullptr;
  T* dots = nullptr;
};

/// Complex numbers lie in a vector as they do in memory.
template <typename T, int Bytes, bool Sums, bool Dots>
struct PassKernel {
  using R = Real<T>;
  typedef R Vector __attribute__((vector_size(Bytes)));  // NOLINT(modernize-use-using)
  static constexpr int kLanes = Bytes / sizeof(R);
  static constexpr int kParts = kIsComplex<T> ? 2 : 1;

  [[gnu::always_inline]] static void run(const Pass<T>* pass) {
    int64_t first = 0;
    for (; first + 4 <= pass->columns; first += 4) Columns<4>(*pass, first).run();
    for (; first < pass->columns; ++first) Columns<1>(*pass, first).run();
  }

  template <int Count>
  struct Columns {
    [[gnu::always_inline]] Columns(const Pass<T>& whole, int64_t first) : pass(whole), first(first) {
#pragma GCC unroll 4
      for (int j = 0; j < (Sums ? Count : 0); ++j) {
        const T factor = pass.factors[first + j];
        factors[j][0] = Vector{} + std::real(factor);
        for (int l = 0; kParts > 1 && l < kLanes; ++l)
          factors[j][kParts - 1][l] = l % 2 == 0 ? -std::imag(factor) : std::imag(factor);
      }
    }

    [[gnu::always_inline]] void run() {
      const int64_t length = pass.rows * kParts;
      int64_t at = 0;
      for (; at + kLanes <= length; at += kLanes) step(at, AllLanes<R, Bytes>());
      if (at < length) step(at, FirstLanes<R, Bytes>(length - at));
#pragma GCC unroll 4
      for (int j = 0; j < (Dots ? Count : 0); ++j) {
        R* const dot = reinterpret_cast<R*>(pass.dots + first + j);
#pragma GCC unroll 2
        for (int part = 0; part < kParts; ++part) {
          Vector total = dots[j][part];
          add_pairs<kLanes / 2>(total, std::make_index_sequence<kLanes>());
          dot[part] += part == 0 ? total[1] + total[0] : total[1] - total[0];
        }
      }
    }

    template <typename Lanes>
    [[gnu::always_inline]] void step(int64_t at, const Lanes& lanes) {
      Vector sum{};
      Vector other{};
      if (Sums) lanes.load(&sum, reinterpret_cast<const R*>(pass.sum) + at);
      if (Dots) lanes.load(&other, reinterpret_cast<const R*>(pass.other) + at);
#pragma GCC unroll 4
      for (int j = 0; j < Count; ++j) {
        Vector column;
        lanes.load(&column, reinterpret_cast<const R*>(pass.a + (first + j) * pass.leading) + at);
#pragma GCC unroll 2
        for (int part = 0; part < kParts; ++part) {
          if (part > 0) exchange_parts(column, std::make_index_sequence<kLanes>());
          if (Sums) sum += column * factors[j][part];
          if (Dots) dots[j][part] += column * other;
        }
      }
      if (Sums) lanes.store(reinterpret_cast<R*>(pass.sum) + at, &sum);
    }

    const Pass<T> pass;
    const int64_t first;
    Vector factors[Count][kParts]{};
    Vector dots[Count][kParts]{};
  };

  template <size_t... Lane>
  [[gnu::always_inline]] static void exchange_parts(Vector& vector, std::index_sequence<Lane...>) {
    vector = __builtin_shufflevector(vector, vector, (Lane ^ 1)...);
  }

  /// Leaves the sums of the even and of the odd lanes in the first two.
  template <int Half, size_t... Lane>
  [[gnu::always_inline]] static void add_pairs(Vector& vector,
                                               [[maybe_unused]] std::index_sequence<Lane...> lanes) {
    if constexpr (Half > 1) {
      vector += __builtin_shufflevector(vector, vector, (Lane ^ Half)...);
      add_pairs<Half / 2>(vector, lanes);
    }
  }
};

template <bool Sums, bool Dots, typename T>
void run(const Pass<T>& pass) {
  with_isa(host_isa(), [&]<typename Set>(Set) {
    Set::template entry<PassKernel<T, Set::kVectorBytes, Sums, Dots>>(&pass);
  });
}

template <typename T>
int64_t bytes_of(int64_t rows, int64_t columns) {
  return rows * columns * sizeof(T);
}

int64_t task_count(int64_t bytes) {
  return std::bit_floor<uint64_t>(std::clamp<int64_t>(bytes / kTaskBytes, 1, kMostTasks));
}

/// Where a task's part of an axis begins.
int64_t boundary(double share, int64_t size, int64_t unit) {
  return share >= 1 ? size : static_cast<int64_t>(share * static_cast<double>(size)) / unit * unit;
}

/// The rows and columns of a matrix that one task takes.
struct Part {
  Part(int64_t m, int64_t n, int64_t task, int64_t tasks) : rows(m), columns(n) {
    const auto start = [&](int64_t index) {
      return boundary(static_cast<double>(index) / static_cast<double>(tasks), cuts_rows(m, n) ? m : n,
                      cuts_rows(m, n) ? 16 : 4);
    };
    (cuts_rows(m, n) ? row : column) = start(task);
    (cuts_rows(m, n) ? rows : columns) = start(task + 1) - start(task);
  }

  static bool cuts_rows(int64_t m, int64_t n) { return m > 8 * n; }

  int64_t row = 0;
  int64_t column = 0;
  int64_t rows;
  int64_t columns;
};

/// y = alpha * (the sum of what `body(task, x, result)` adds to zeros) + beta * y. With `are_apart`, no two
/// tasks add to one element.
template <typename T>
struct Sum {
  int64_t tasks;
  bool are_apart;
  int64_t x_size;
  int64_t y_size;

  template <typename Body>
  void run(T alpha, const T* x, int x_step, T beta, T* y, int y_step, const Body& body) const {
    const int64_t copies = are_apart ? 1 : tasks;
    const int64_t room = ceil_div(y_size, 32) * 32;
    const Scratch memory((copies * room + x_size) * sizeof(T));
    T* const results = memory.data<T>();
    T* const dense = results + copies * room;
    for (int64_t i = 0; x_step != 1 && i < x_size; ++i) dense[i] = x[i * x_step];
    if (are_apart) std::fill_n(results, y_size, T{0});
    parallel_for(tasks, 1, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        T* const result = results + (are_apart ? 0 : task * room);
        if (!are_apart) std::fill_n(result, y_size, T{0});
        body(task, x_step == 1 ? x : dense, result);
      }
    });
    T ones[kMostTasks];
    std::ranges::fill(ones, T{1});
    cpu::run<true, false>(Pass<T>{y_size, copies - 1, results + room, room, ones, results});
    for (int64_t i = 0; i < y_size; ++i)
      y[i * y_step] = beta == T{0} ? alpha * results[i] : alpha * results[i] + beta * y[i * y_step];
  }
};

}  // namespace

template <typename T>
bool VectorProducts<T>::gemv(char form, int m, int n, T alpha, const T* a, int lda, const T* x, int x_step,
                             T beta, T* y, int y_step) {
  if (bytes_of<T>(m, n) < kLeastBytes || x_step < 1 || y_step < 1 || (kIsComplex<T> && is_letter(form, 'T')))
    return false;
  const bool sums = is_letter(form, 'N');
  const Sum<T> sum{task_count(bytes_of<T>(m, n)), sums == Part::cuts_rows(m, n), sums ? n : m, sums ? m : n};
  sum.run(alpha, x, x_step, beta, y, y_step, [&](int64_t task, const T* vector, T* result) {
    const Part part(m, n, task, sum.tasks);
    const T* const corner = a + part.row + part.column * lda;
    if (sums)
      return run<true, false>(
          Pass<T>{part.rows, part.columns, corner, lda, vector + part.column, result + part.row});
    run<false, true>(Pass<T>{part.rows, part.columns, corner, lda, nullptr, nullptr, vector + part.row,
                             result + part.column});
  });
  return true;
}

template <typename T>
bool VectorProducts<T>::symv(char uplo, int n, T alpha, const T* a, int lda, const T* x, int x_step, T beta,
                             T* y, int y_step) {
  constexpr int64_t kBand = 4;
  if (bytes_of<T>(n, n) / 2 < kLeastBytes || x_step < 1 || y_step < 1) return false;
  const bool lower = is_letter(uplo, 'L');
  const Sum<T> sum{task_count(bytes_of<T>(n, n) / 2), false, n, n};
  // Parts of the triangle that have equal areas.
  const auto start = [&](int64_t task) {
    const double area = static_cast<double>(task) / static_cast<double>(sum.tasks);
    return boundary(lower ? 1 - std::sqrt(1 - area) : std::sqrt(area), n, kBand);
  };
  sum.run(alpha, x, x_step, beta, y, y_step, [&](int64_t task, const T* vector, T* result) {
    for (int64_t first = start(task), stop = start(task + 1); first < stop; first += kBand) {
      const int64_t end = std::min(first + kBand, stop);
      for (int64_t j = first; j < end; ++j) {
        const T* const column = a + j * lda;
        result[j] += std::real(column[j]) * vector[j];
        for (int64_t i = lower ? j + 1 : first; i < (lower ? end : j); ++i) {
          result[i] += column[i] * vector[j];
          result[j] += conjugate(column[i]) * vector[i];
        }
      }
      const int64_t top = lower ? end : 0;
      run<true, true>(Pass<T>{lower ? n - end : first, end - first, a + top + first * lda, lda,
                              vector + first, result + top, vector + top, result + first});
    }
  });
  return true;
}

template <typename T>
bool VectorProducts<T>::ger(int m, int n, T alpha, const T* x, int x_step, const T* y, int y_step, T* a,
                            int lda) {
  if (bytes_of<T>(m, n) < kLeastBytes || x_step != 1 || y_step < 1) return false;
  const int64_t tasks = task_count(bytes_of<T>(m, n));
  parallel_for(tasks, 1, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const Part part(m, n, task, tasks);
      for (int64_t j = part.column; j < part.column + part.columns; ++j) {
        const T factor = alpha * conjugate(y[j * y_step]);
        run<true, false>(Pass<T>{part.rows, 1, x + part.row, 0, &factor, a + part.row + j * lda});
      }
    }
  });
  return true;
}

FERRULE_INSTANTIATE_FOR_ELEMENTS(VectorProducts);

}  // namespace ferrule::runtime::cpu
