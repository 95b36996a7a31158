// Decompositions of single ops. Each builds, from simpler ops, what replaces the op's results.
#pragma once

#include "passes/rewrite.h"

namespace ferrule::passes {

/// A sum of products of broadcasts.
ir::Value decompose_dot(ir::Builder& b, const ir::Op& op, const Type& type);
/// A window where the indices are evenly spaced, as those of a signal's frames are.
Replacement decompose_gather(ir::Builder& b, const ir::Op& op, const Type& type);
/// A scan where the windows are prefixes or suffixes, and otherwise a reduce over a window.
ir::Values decompose_reduce_window(ir::Builder& b, const ir::Op& op, const Types& types);
ir::Value decompose_select_and_scatter(ir::Builder& b, const ir::Op& op, const Type& type);
/// The other triangle is zero. All of a matrix that is not positive definite becomes NaN.
ir::Value decompose_cholesky(ir::Builder& b, const ir::Op& op, const Type& type);
ir::Value decompose_triangular_solve(ir::Builder& b, const ir::Op& op, const Type& type);
/// Gives the bits that XLA:CPU gives.
ir::Values decompose_rng_bit_generator(ir::Builder& b, const ir::Op& op, const Types& types);
/// The bits of a value under a type with as many, least significant parts first.
ir::Value repack(ir::Builder& b, ir::Value value, const Type& type);

}  // namespace ferrule::passes
