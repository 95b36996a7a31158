#pragma once

#include <array>

#include "base/calls/spec.h"

namespace ferrule {

/// (a, b) -> c, all f32, f64, c64 or c128. On the processor, a third operand like c is added to it, and may
/// share its buffer.
struct MatmulSpec {
  static constexpr std::string_view kTarget = "ferrule.matmul";

  /// Where the matrices of one operand or result lie in its buffer, whatever its shape, in elements. The
  /// strides are by [batch..., m, k] for a, [batch..., k, n] for b, and [batch..., m, n] for c, which they
  /// must cover.
  struct Operand {
    int64_t offset = 0;
    Dims strides;
  };

  Attributes config() const;

  /// Of the arrays, and so no part of the config.
  ElementType element{};
  Dims batch;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  std::array<Operand, 3> operands;
};

/// Throws InvalidArgument unless all three have one element type and all matrices lie inside their buffers.
MatmulSpec read_matmul(const CallSpec& spec);

}  // namespace ferrule
