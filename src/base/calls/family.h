// A *family* is the library calls that share their code. A model's C library holds only those that it uses.
#pragma once

#include <optional>

#include "base/calls/spec.h"

namespace ferrule {

#define FERRULE_LAPACK_FAMILIES(X, name) X(name##_f32) X(name##_f64) X(name##_c64) X(name##_c128)
// clang-format off
#define FERRULE_CALL_FAMILIES(X)                                                                           \
  X(matmul) X(narrow_matmul) X(convolution) X(attention) X(argsort) X(sort) X(fft) X(scatter) X(joint)     \
  X(rng_seed) FERRULE_LAPACK_FAMILIES(X, factorisation) FERRULE_LAPACK_FAMILIES(X, orthogonal)             \
  FERRULE_LAPACK_FAMILIES(X, spectral)
// clang-format on

/// Of the functions that make each family's calls.
inline constexpr const char* kFactorySymbols[] = {
#define X(name) "ferrule_make_" #name,
    FERRULE_CALL_FAMILIES(X)
#undef X
};

/// A position in that list. Nothing where the target is not one of Ferrule's own.
std::optional<size_t> family_of(const CallSpec& spec);

/// JAX's "lapack_*_ffi" targets and "tridiagonal_solve_perturbed_ffi". Their matrices have the type
/// [batch..., rows, columns], over bytes in column-major order.
struct LapackRoutine {
  /// Nothing for any other target.
  static std::optional<LapackRoutine> read(const CallSpec& spec);

  /// That of the real routine, without its type letter.
  std::string name;
  ElementType element;
};

}  // namespace ferrule
