#include "kernel/libm.h"

#include <cmath>

namespace ferrule::kernel {
namespace {

template <typename T>
T call(LibmFunction function, T x, T y) {
  switch (function) {
    case LibmFunction::Sin: return std::sin(x);
    case LibmFunction::Cos: return std::cos(x);
    case LibmFunction::Tan: return std::tan(x);
    case LibmFunction::Fmod: return std::fmod(x, y);
  }
  return x;
}

template <typename T>
void call_lanes(LibmFunction function, const uint8_t* needed, const T* x, const T* y, T* results, int count) {
  for (int i = 0; i < count; ++i) {
    if (needed[i] != 0) results[i] = call(function, x[i], y[i]);
  }
}

}  // namespace

void libm_f32(LibmFunction function, const uint8_t* needed, const float* x, const float* y, float* results,
              int count) {
  call_lanes(function, needed, x, y, results, count);
}

void libm_f64(LibmFunction function, const uint8_t* needed, const double* x, const double* y, double* results,
              int count) {
  call_lanes(function, needed, x, y, results, count);
}

}  // namespace ferrule::kernel
