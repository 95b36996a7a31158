// The calls behind `make_library_call`. Anyone can write a custom call, so each checks its whole spec.
#pragma once

#include <memory>
#include <vector>

#include "base/error.h"
#include "runtime/cpu/isa.h"
#include "runtime/library_call.h"

namespace ferrule::runtime::cpu {

using CallPointer = std::unique_ptr<LibraryCall>;

/// "ferrule.matmul": (a, b) -> c, all f32, f64, c64 or c128. `sizes` is [batch..., m, n, k]. Whatever their
/// shapes, the buffers are addressed in elements, by `a_offset` and `a_strides` [batch..., m, k], by
/// `b_offset` and `b_strides` [batch..., k, n], and by `c_strides` [batch..., m, n], which must cover c. On
/// the processor, a third operand like c is added to it, and may share its buffer.
CallPointer make_matmul(const CallSpec& spec);

/// "ferrule.convolution", on f32 or f64. Source and destination are [batch, spatial..., feature], and the
/// weights are [spatial..., source feature within its group, destination feature]. `kind` is FORWARD (source,
/// weights) -> destination, BACKWARD_DATA (destination, weights) -> source, or BACKWARD_WEIGHTS (source,
/// destination) -> weights. `strides`, `dilations`, `low` and `high` describe the forward convolution.
CallPointer make_convolution(const CallSpec& spec, Isa isa = host_isa());

/// "ferrule.argsort": (keys...) -> i32[rows, k]. Keys are u32 or u64 [rows, n]. Gives the positions of each
/// row's first k elements in stable, ascending, lexicographic order.
CallPointer make_argsort(const CallSpec& spec);

/// "ferrule.sort": (keys, values) -> values in the stable order of the keys. Both are [rows, n] and of one
/// width, 32 or 64 bits; the keys are unsigned.
CallPointer make_sort(const CallSpec& spec);

/// "ferrule.fft": the op of that name, with its `kind` and `lengths`.
CallPointer make_fft(const CallSpec& spec);

/// "ferrule.rng_seed": () -> u64[]. Counts its calls in this process, so each gives another seed.
CallPointer make_rng_seed(const CallSpec& spec);

/// JAX's "lapack_*_ffi" targets and "tridiagonal_solve_perturbed_ffi"; null for any other. Their matrices
/// have the type [batch..., rows, columns], over bytes in column-major order.
CallPointer make_lapack_call(const CallSpec& spec);

template <typename... Parts>
void require(bool holds, const Parts&... message) {
  if (!holds) fail(Code::InvalidArgument, message...);
}

inline void require_counts(const CallSpec& spec, size_t operands, size_t results) {
  require(spec.operands.size() == operands && spec.results.size() == results, "expected ", operands,
          " operands and ", results, " results, found ", spec.operands.size(), " and ", spec.results.size());
}

inline void require_types(const CallSpec& spec, const std::vector<Type>& operands,
                          const std::vector<Type>& results) {
  require(spec.operands == operands, "expected the operands ", operands, ", found ", spec.operands);
  require(spec.results == results, "expected the results ", results, ", found ", spec.results);
}

/// The iterations that make a chunk worth handing to another thread, where one takes about `cycles`.
inline int64_t grain_for(double cycles) { return static_cast<int64_t>(20'000 / (cycles + 1)) + 1; }

}  // namespace ferrule::runtime::cpu
