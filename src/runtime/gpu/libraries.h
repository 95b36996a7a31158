// Library calls in the terms of cuBLASLt and cuDNN. The simulator runs these same descriptions.
#pragma once

#include <array>
#include <vector>

#include "base/calls/convolution.h"

namespace ferrule::runtime::gpu {

/// "ferrule.matmul" as column-major products c[m, n] = op(a)[m, k] * op(b)[k, n]. It also takes f16 and bf16,
/// which it sums in f32 and may write as f32. Each matrix must be contiguous along one axis.
struct Products {
  struct Matrix {
    /// Among the call's buffers.
    int buffer = 0;
    bool is_transposed = false;
    /// As it is stored. Distances count elements.
    int64_t rows = 0;
    int64_t columns = 0;
    int64_t column_distance = 0;
    int64_t batch_distance = 0;
  };

  ElementType element_of(int matrix) const { return matrix == 2 ? result : element; }

  /// Of a and b, and of c.
  ElementType element{};
  ElementType result{};
  std::array<Matrix, 3> matrices;
  int64_t batch = 1;
  /// For each call of the library, where its three matrices begin.
  std::vector<std::array<int64_t, 3>> offsets;
};

/// "ferrule.gpu_convolution" is "ferrule.convolution" with weights [destination feature, spatial..., source
/// feature within its group] and with `high` equal to `low`. It takes f32, or f16 or bf16, which it sums in
/// f32.
struct Convolution {
  ElementType element{};
  /// With two or three spatial axes.
  ConvolutionSpec geometry;
};

/// Those of the axes that kCallBounds is by. Here and below, a spec has no operand for the sizes.
Dims full_extents(const CallSpec& spec);
/// The calls on as much of their arrays as `extents` say. Of a convolution's, only the batch may be less.
Products describe_products(const CallSpec& spec, const Dims& extents);
Convolution describe_convolution(const CallSpec& spec, const Dims& extents);

}  // namespace ferrule::runtime::gpu
