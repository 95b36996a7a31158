// The evaluators of the op families, and what they share. None is called for an op whose results are all
// empty, but for rng_bit_generator, which always has a state.
#pragma once

#include <functional>

#include "eval/element.h"
#include "eval/evaluate.h"

namespace ferrule::eval {

/// Evaluates a region of the op at hand, which may hold calls.
using RegionRunner = std::function<Tensors(const ir::Region& region, const Tensors& arguments)>;

Tensor evaluate_movement(const ir::Op& op, const Tensors& operands, const Type& type);
Tensors evaluate_combining(const ir::Op& op, const Tensors& operands, const std::vector<Type>& types,
                           const RegionRunner& run);
Tensors evaluate_top_k(const Tensor& operand, const std::vector<Type>& types);
Tensor evaluate_repack(const Tensor& operand, const Type& type);
/// Cholesky, convolution, dot, fft and triangular_solve.
Tensor evaluate_linear(const ir::Op& op, const Tensors& operands, const Type& type);
Tensors evaluate_rng_bit_generator(const Attributes& attributes, const Tensor& state, const Type& type);
/// Always the same sample of the distribution; the specification leaves the choice open.
Tensor evaluate_rng(const Attributes& attributes, const Tensors& operands, const Type& type);

Tensor convert(const Tensor& tensor, ElementType element);

inline const std::byte* element_at(const Tensor& tensor, int64_t position) {
  return tensor.data() + position * byte_width(tensor.type().element);
}
inline std::byte* element_at(Tensor& tensor, int64_t position) {
  return tensor.data() + position * byte_width(tensor.type().element);
}

}  // namespace ferrule::eval
