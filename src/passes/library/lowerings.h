// The parts of `lower_to_library`. Each takes an op whose operands are values of the builder's region.
// base/calls/ describes the calls that they make.
#pragma once

#include <optional>

#include "passes/library/lower_to_library.h"
#include "passes/rewrite.h"

namespace ferrule::passes::library {

/// The type in which a library computes a result of this type: floats narrower than 32 bits are widened.
constexpr ElementType computed_as(ElementType element) {
  return is_float(element) && bit_width(element) < 32 ? ElementType::F32 : element;
}

/// Whether a GPU's libraries multiply these 16-bit floats as they are. They sum them in f32.
constexpr bool suits_tensor_cores(ElementType element, const Target& target) {
  const bool has_bf16 = target.cpu != "sm_70" && target.cpu != "sm_75";
  return target.is_gpu && (element == ElementType::F16 || (element == ElementType::BF16 && has_bf16));
}

struct LoweredDot {
  ir::Value result;
  /// The same with its axes in the order that was asked for, and without those of size 1.
  std::optional<ir::Value> reordered;
};

/// `order` lists the result's axes that are longer than 1, in the order in which its user wants them. Gives
/// nothing where generated loops are better, as do the next three.
std::optional<LoweredDot> lower_dot(ir::Builder& builder, const ir::Op& op, const Type& type,
                                    const Dims& order, const Target& target);
Replacement lower_convolution(ir::Builder& builder, const ir::Op& op, const Type& type, const Target& target);
Replacement lower_cholesky(ir::Builder& builder, const ir::Op& op, const Type& type);
Replacement lower_triangular_solve(ir::Builder& builder, const ir::Op& op, const Type& type);

ir::Values lower_attention(ir::Builder& builder, const ir::Op& op, const Types& types);
ir::Values lower_qr(ir::Builder& builder, const ir::Op& op, const Types& types);
ir::Values lower_householder_product(ir::Builder& builder, const ir::Op& op, const Types& types);

ir::Values lower_sort(ir::Builder& builder, const ir::Op& op, const Target& target);
ir::Values lower_top_k(ir::Builder& builder, const ir::Op& op, const Types& types, const Target& target);
ir::Values lower_approximate_top_k(ir::Builder& builder, const ir::Op& op, const Types& types,
                                   const Target& target);

}  // namespace ferrule::passes::library
