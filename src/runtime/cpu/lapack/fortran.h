// Type-checked calls of OpenBLAS's Fortran interface, from code that is generic in the element type.
#pragma once

#include <complex>
#include <cstddef>
#include <type_traits>
#include <utility>

#define lapack_complex_float std::complex<float>
#define lapack_complex_double std::complex<double>
#include <lapack.h>

#include "runtime/cpu/lapack/matrix.h"

namespace ferrule::runtime::cpu {

// lapack.h leaves out the BLAS.
template <typename T>
using Trsm = void(const char*, const char*, const char*, const char*, const int*, const int*, const T*,
                  const T*, const int*, T*, const int*, size_t, size_t, size_t, size_t);
template <typename T>
using Trsv = void(const char*, const char*, const char*, const int*, const T*, const int*, T*, const int*,
                  size_t, size_t, size_t);
template <typename T>
using BlasGemm = void(const char*, const char*, const int*, const int*, const int*, const T*, const T*,
                      const int*, const T*, const int*, const T*, T*, const int*, size_t, size_t);
template <typename T>
using Herk = void(const char*, const char*, const int*, const int*, const Real<T>*, const T*, const int*,
                  const Real<T>*, T*, const int*, size_t, size_t);
extern "C" {
Trsm<float> strsm_;
Trsm<double> dtrsm_;
Trsm<std::complex<float>> ctrsm_;
Trsm<std::complex<double>> ztrsm_;
Trsv<float> strsv_;
Trsv<double> dtrsv_;
Trsv<std::complex<float>> ctrsv_;
Trsv<std::complex<double>> ztrsv_;
BlasGemm<float> sgemm_;
BlasGemm<double> dgemm_;
BlasGemm<std::complex<float>> cgemm_;
BlasGemm<std::complex<double>> zgemm_;
Herk<float> ssyrk_;
Herk<double> dsyrk_;
Herk<std::complex<float>> cherk_;
Herk<std::complex<double>> zherk_;
}

template <typename T>
constexpr auto for_type(auto s, auto d, auto c, auto z) {
  if constexpr (std::is_same_v<T, float>) {
    return s;
  } else if constexpr (std::is_same_v<T, double>) {
    return d;
  } else if constexpr (std::is_same_v<T, std::complex<float>>) {
    return c;
  } else {
    return z;
  }
}

/// The routine for the element type T, which has one name for real types and another for complex ones.
#define FERRULE_ROUTINES(real, complex) for_type<T>(s##real##_, d##real##_, c##complex##_, z##complex##_)
#define FERRULE_ROUTINE(name) FERRULE_ROUTINES(name, name)

template <typename Argument>
auto by_reference(const Argument& argument) {
  if constexpr (std::is_pointer_v<Argument> || std::is_null_pointer_v<Argument>) {
    return argument;
  } else {
    return &argument;
  }
}

/// Passes scalars by address, and the hidden length of each character argument at the end. Fortran's routines
/// have no C++ type to check, and the linker puts those of replacements.cpp in the place of some.
template <typename Routine, typename... Arguments>
void fortran(Routine routine, const Arguments&... arguments) {
  [&]<size_t... Character>(std::index_sequence<Character...>) __attribute__((no_sanitize("function"))) {
    routine(by_reference(arguments)..., (Character * 0 + 1)...);
  }(std::make_index_sequence<(std::is_same_v<Arguments, char> + ... + 0)>());
}

}  // namespace ferrule::runtime::cpu
