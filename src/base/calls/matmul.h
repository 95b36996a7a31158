#pragma once

#include <array>

#include "base/calls/spec.h"

namespace ferrule {

/// (a, b) -> c, all f32, f64, c64 or c128. On the processor, a third operand like c is added to it, and may
/// share its buffer. With kCallBounds, which are by [batch..., m, n, k], it makes that part of c from so many
/// terms.
struct MatmulSpec {
  static constexpr std::string_view kTarget = "ferrule.matmul";

  Attributes config() const;

  /// Of the arrays, and so no part of the config.
  ElementType element{};
  Dims batch;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  /// The strides are by [batch..., m, k] for a, [batch..., k, n] for b, and [batch..., m, n] for c, which
  /// they must cover.
  std::array<StridedOperand, 3> operands;
};

/// Throws InvalidArgument unless all three have one element type and all matrices lie inside their buffers.
MatmulSpec read_matmul(const CallSpec& spec);

}  // namespace ferrule
