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

/// A row of a panel, as runtime/cpu/gemm_kernels.h has it on x86-64. Another width would only be slower.
constexpr int64_t product_panel_bytes(int vector_bytes) {
  return vector_bytes * (vector_bytes == 64 ? 4 : 2);
}

/// How the elements of a narrow operand become f32: (element - zero point) * scale + offset, rounded.
struct WeightFormat {
  enum class Offsets : uint8_t {
    None,
    /// To the product, once that is rounded to `product_rounding`.
    Added,
    /// The product is not rounded.
    Fused,
  };

  /// BF16, F16, F8E4M3FN, F8E5M2, I8, U8, I4 or U4. The last two lie in a buffer of bytes, the first of each
  /// pair in the low bits, and strides count halves of bytes.
  ElementType element{};
  /// How many terms of the sum share a scale. Zero without scales.
  int64_t group = 0;
  bool has_zero_points = false;
  /// F32, BF16 or F16, as is `product_rounding`.
  ElementType rounding = ElementType::F32;
  Offsets offsets = Offsets::None;
  ElementType product_rounding = ElementType::F32;
};

/// A product on the processor whose b stays narrow in memory. It is one of:
/// - (a: f32, b, scales: f32[n, k / group]?, zero points?, offsets?) -> c: f32. Only elements of up to 8 bits
///   have scales, and only integers the other two, which are like the scales;
/// - (a: bf16, b: bf16) -> c: f32;
/// - (a: i8 or u8, b: i8 or u8) -> c: i32, which wraps around.
/// The rows of c are contiguous. kCallBounds are those of a MatmulSpec.
struct NarrowMatmulSpec {
  static constexpr std::string_view kTarget = "ferrule.narrow_matmul";

  Attributes config() const;

  /// Its element is that of a.
  MatmulSpec product;
  WeightFormat format;
};

/// Takes a spec without sizes. Throws InvalidArgument unless it is one of those, and inside its buffers.
NarrowMatmulSpec read_narrow_matmul(const CallSpec& spec);

}  // namespace ferrule
