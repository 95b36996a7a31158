// Arithmetic on shapes and lists of axes.
#pragma once

#include <cstdint>

#include "ferrule/tensor.h"

namespace ferrule {

/// Throws ResourceExhausted where the product does not fit 63 bits.
int64_t product(const Dims& dims);
/// Row-major strides, in elements.
Dims strides_of(const Dims& dims);
/// begin, begin + 1, ..., end - 1.
Dims sequence(int64_t begin, int64_t end);
bool contains(const Dims& dims, int64_t value);
/// values[positions[0]], values[positions[1]], ...
Dims pick(const Dims& values, const Dims& positions);
/// The axes below `rank` that are not in `axes`, ascending.
Dims other_axes(int64_t rank, const Dims& axes);
Dims join(Dims front, const Dims& back);

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0); }
constexpr int64_t floor_mod(int64_t a, int64_t b) { return a - floor_div(a, b) * b; }

}  // namespace ferrule
