// Views of matrices that others own.
#pragma once

#include <complex>
#include <cstdint>
#include <type_traits>

namespace ferrule::runtime::cpu {

template <typename T>
using Real = decltype(std::real(T{}));
template <typename T>
inline constexpr bool kIsComplex = !std::is_same_v<T, Real<T>>;

template <typename T>
T conjugate(T value) {
  if constexpr (kIsComplex<T>) return std::conj(value);
  return value;
}

/// A matrix or its transpose: one of the steps is 1.
template <typename T>
struct StridedMatrix {
  T* data;
  int64_t row_step;
  int64_t column_step;

  T& operator()(int64_t row, int64_t column) const { return data[row * row_step + column * column_step]; }
  /// The part that has this element in its corner.
  StridedMatrix from(int64_t row, int64_t column) const {
    return {data + row * row_step + column * column_step, row_step, column_step};
  }
  StridedMatrix transposed() const { return {data, column_step, row_step}; }
  operator StridedMatrix<const T>() const { return {data, row_step, column_step}; }
};

#define FERRULE_INSTANTIATE_FOR_ELEMENTS(name) \
  template struct name<float>;                 \
  template struct name<double>;                \
  template struct name<std::complex<float>>;   \
  template struct name<std::complex<double>>

}  // namespace ferrule::runtime::cpu
