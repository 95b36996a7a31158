// Library calls in the terms of cuBLASLt and cuDNN. The simulator runs these same descriptions.
#pragma once

#include <array>
#include <vector>

#include "base/calls/convolution.h"

namespace ferrule::runtime::gpu {

/// "ferrule.matmul" as column-major products c[m, n] = op(a)[m, k] * op(b)[k, n]. It also takes f16 and bf16,
/// which it sums in f32, and each matrix must be contiguous along one axis.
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

  ElementType element{};
  std::array<Matrix, 3> matrices;
  int64_t batch = 1;
  /// For each call of the library, where its three matrices begin.
  std::vector<std::array<int64_t, 3>> offsets;
};

Products describe_products(const CallSpec& spec);

/// "ferrule.gpu_convolution" is "ferrule.convolution" with weights [destination feature, spatial..., source
/// feature within its group] and with `high` equal to `low`. The result has two or three spatial axes.
ConvolutionSpec describe_convolution(const CallSpec& spec);

}  // namespace ferrule::runtime::gpu
