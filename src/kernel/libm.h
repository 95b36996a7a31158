// The C library's functions that kernels may call.
#pragma once

#include <cstdint>

namespace ferrule::kernel {

enum class LibmFunction : uint8_t { Sin, Cos, Tan, Fmod };

/// Where `needed[i]` is not zero, sets `results[i]` to `function(x[i], y[i])`. Generated code calls these.
void libm_f32(LibmFunction function, const uint8_t* needed, const float* x, const float* y, float* results,
              int count);
void libm_f64(LibmFunction function, const uint8_t* needed, const double* x, const double* y, double* results,
              int count);

}  // namespace ferrule::kernel
