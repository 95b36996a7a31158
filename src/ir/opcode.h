// The op table. Ops mean what the StableHLO specification says, except as noted here. Attributes are
// listed after each row; all are required but flags and those marked '?'. Nothing broadcasts implicitly:
// the operands of an elementwise op, select and clamp included, all have the shape of its result.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace ferrule::ir {

enum class OpClass : uint8_t {
  /// Has no operands.
  Source,
  Elementwise,
  /// Each result element is a copy of an operand element.
  Movement,
  /// Has regions over scalars, which take no captures.
  Combining,
  /// Replaced by simpler ops or library calls before planning.
  Compound,
  Control,
  /// Runs outside generated code.
  External,
  /// Involves several devices. ir/distribution.h gives these ops' meaning and attributes.
  Distributed,
};

// X(enumerator, name, class)
// clang-format off
#define FERRULE_OPS(X)                                                                                       \
  X(Constant, "constant", Source)                  /* value */                                               \
  X(Iota, "iota", Source)                          /* dimension */                                           \
  X(Abs, "abs", Elementwise)                                                                                 \
  X(Add, "add", Elementwise)                                                                                 \
  X(And, "and", Elementwise)                                                                                 \
  X(Atan2, "atan2", Elementwise)                                                                             \
  X(Bitcast, "bitcast", Elementwise)               /* between types of one width, neither complex */         \
  X(Cbrt, "cbrt", Elementwise)                                                                               \
  X(Ceil, "ceil", Elementwise)                                                                               \
  X(Clamp, "clamp", Elementwise)                   /* (low, x, high) */                                      \
  X(Clz, "clz", Elementwise)                                                                                 \
  X(Compare, "compare", Elementwise)               /* direction: EQ NE LT LE GT GE; flag total_order */      \
  X(Complex, "complex", Elementwise)                                                                         \
  X(Convert, "convert", Elementwise)                                                                         \
  X(Cos, "cos", Elementwise)                                                                                 \
  X(Cosh, "cosh", Elementwise)                     /* real floats only */                                    \
  X(Digamma, "digamma", Elementwise)               /* real floats only */                                    \
  X(Divide, "divide", Elementwise)                                                                           \
  X(Erf, "erf", Elementwise)                       /* real floats only */                                    \
  X(Exp, "exp", Elementwise)                                                                                 \
  X(Exp2, "exp2", Elementwise)                                                                               \
  X(Expm1, "expm1", Elementwise)                                                                             \
  X(Floor, "floor", Elementwise)                                                                             \
  X(Fma, "fma", Elementwise)                       /* a * b + c, rounded once; real floats only. Flags       \
      negates_product, negates_addend */                                                                     \
  X(Imag, "imag", Elementwise)                                                                               \
  X(IsFinite, "is_finite", Elementwise)                                                                      \
  X(Lgamma, "lgamma", Elementwise)                 /* real floats only */                                    \
  X(Log, "log", Elementwise)                                                                                 \
  X(Log1p, "log1p", Elementwise)                                                                             \
  X(Log2, "log2", Elementwise)                                                                               \
  X(Logistic, "logistic", Elementwise)                                                                       \
  X(Maximum, "maximum", Elementwise)                                                                         \
  X(Minimum, "minimum", Elementwise)                                                                         \
  X(Multiply, "multiply", Elementwise)             /* flag contracts: a term of a dot or a factorisation,    \
      which may be rounded together with its sum */                                                          \
  X(Negate, "negate", Elementwise)                                                                           \
  X(Not, "not", Elementwise)                                                                                 \
  X(Or, "or", Elementwise)                                                                                   \
  X(Popcnt, "popcnt", Elementwise)                                                                           \
  X(Power, "power", Elementwise)                                                                             \
  X(Real, "real", Elementwise)                                                                               \
  X(ReducePrecision, "reduce_precision", Elementwise) /* exponent_bits, mantissa_bits */                     \
  X(Remainder, "remainder", Elementwise)                                                                     \
  X(RoundAway, "round_away", Elementwise)                                                                    \
  X(RoundEven, "round_even", Elementwise)                                                                    \
  X(Rsqrt, "rsqrt", Elementwise)                                                                             \
  X(Select, "select", Elementwise)                                                                           \
  X(ShiftLeft, "shift_left", Elementwise)                                                                    \
  X(ShiftRightArithmetic, "shift_right_arithmetic", Elementwise)                                             \
  X(ShiftRightLogical, "shift_right_logical", Elementwise)                                                   \
  X(Sign, "sign", Elementwise)                                                                               \
  X(Sin, "sin", Elementwise)                                                                                 \
  X(Sinh, "sinh", Elementwise)                     /* real floats only */                                    \
  X(Sqrt, "sqrt", Elementwise)                                                                               \
  X(Subtract, "subtract", Elementwise)                                                                       \
  X(Tan, "tan", Elementwise)                                                                                 \
  X(Tanh, "tanh", Elementwise)                                                                               \
  X(Xor, "xor", Elementwise)                                                                                 \
  X(Broadcast, "broadcast", Movement)              /* dimensions */                                          \
  X(Concatenate, "concatenate", Movement)          /* dimension */                                           \
  X(DynamicSlice, "dynamic_slice", Movement)       /* the sizes are the result's */                          \
  X(DynamicUpdateSlice, "dynamic_update_slice", Movement)                                                    \
  X(Gather, "gather", Movement)                    /* offset_dims, collapsed_slice_dims, slice_sizes,        \
      operand_batching_dims, start_indices_batching_dims, start_index_map, index_vector_dim */               \
  X(Pad, "pad", Movement)                          /* low, high, interior */                                 \
  X(Reshape, "reshape", Movement)                                                                            \
  X(Reverse, "reverse", Movement)                  /* dimensions */                                          \
  X(Slice, "slice", Movement)                      /* starts, strides; the sizes are the result's */         \
  X(Transpose, "transpose", Movement)              /* permutation */                                         \
  X(Window, "window", Movement)                    /* strides, dilations. The result has twice the rank:     \
      result[i..., w...] = operand[i * strides + w * dilations], which must be in bounds */                  \
  X(Reduce, "reduce", Combining)                   /* dimensions, ascending; (inputs..., inits...). Flag     \
      in_order: the inputs are combined in row-major order, and one by one but for a long sum */             \
  X(ReduceWindow, "reduce_window", Combining)      /* window_dimensions, window_strides, base_dilations,     \
      window_dilations, low, high */                                                                         \
  X(Scan, "scan", Combining)                       /* dimension; flag reverse; (inputs..., inits...).        \
      Inclusive running reduction, in any grouping: result[i] = region(result[i - 1] or inits, inputs[i]) */ \
  X(Scatter, "scatter", Combining)                 /* update_window_dims, inserted_window_dims,              \
      input_batching_dims, scatter_indices_batching_dims, scatter_dims_to_operand_dims, index_vector_dim;    \
      flag unique_indices. As in XLA, a window that is partly out of bounds is dropped whole */              \
  X(SelectAndScatter, "select_and_scatter", Combining) /* window_dimensions, window_strides, low, high */    \
  X(Sort, "sort", Combining)                       /* dimension, not negative; always stable */              \
  X(Cholesky, "cholesky", Compound)                /* flag lower */                                          \
  X(Convolution, "convolution", Compound)          /* input_, kernel_ and output_layout (batch or output     \
      feature axis, feature or input feature axis, spatial axes...), window_strides, low, high,              \
      lhs_dilation, rhs_dilation, feature_group_count, batch_group_count */                                  \
  X(Dot, "dot", Compound)                          /* lhs_batch, rhs_batch, lhs_contracting,                 \
      rhs_contracting. As for convolution, the three element types may differ */                             \
  X(Fft, "fft", Compound)                          /* kind: FFT IFFT RFFT IRFFT; lengths */                  \
  X(Repack, "repack", Compound)                    /* every bitcast_convert that is not a Bitcast */         \
  X(Rng, "rng", Compound)                          /* distribution: UNIFORM NORMAL; (a, b) */                \
  X(RngBitGenerator, "rng_bit_generator", Compound) /* algorithm: DEFAULT THREE_FRY PHILOX */                \
  X(TopK, "top_k", Compound)                       /* (values, i32 indices) along the last axis */           \
  X(TriangularSolve, "triangular_solve", Compound) /* flags left_side, lower, unit_diagonal; transpose_a:    \
      NO_TRANSPOSE TRANSPOSE ADJOINT */                                                                      \
  X(AfterAll, "after_all", Control)                                                                          \
  X(Barrier, "barrier", Control)                   /* optimization_barrier */                                \
  X(Call, "call", Control)                         /* callee; composite? (its name), arguments? */           \
  X(Case, "case", Control)                         /* (i32 index, captures...). Every branch takes all       \
      captures; an index out of range picks the last. `if` is a case of (false branch, true branch) */       \
  X(Strips, "strips", Control)                     /* axes; (captures...). Result i is made of strips along  \
      axes[i], and the last may overlap the one before. The region takes the i32 start of a strip and the    \
      captures, and returns that strip of each result. It has no effects and no strips of its own */         \
  X(While, "while", Control)                       /* (carried..., invariants...), one result for each       \
      carried value. Regions: condition and body; both take all operands, the body returns the carried */    \
  X(AllGather, "all_gather", Distributed)                                                                    \
  X(AllReduce, "all_reduce", Distributed)                                                                    \
  X(AllToAll, "all_to_all", Distributed)                                                                     \
  X(CollectiveBroadcast, "collective_broadcast", Distributed)                                                \
  X(CollectivePermute, "collective_permute", Distributed)                                                    \
  X(ReduceScatter, "reduce_scatter", Distributed)                                                            \
  X(PartitionId, "partition_id", Distributed)                                                                \
  X(ReplicaId, "replica_id", Distributed)                                                                    \
  X(Manual, "manual", Distributed)                                                                           \
  X(Shard, "shard", Distributed)                                                                             \
  X(CustomCall, "custom_call", External)           /* target; flag has_side_effect; config? (dictionary);    \
      opaque? (string); aliases? (for each result, the operand whose buffer it takes over, or -1);           \
      operand_layouts?, result_layouts? (dictionaries from decimal position to minor-to-major order).        \
      Its regions are the called computations */                                                             \
  X(Recv, "recv", External)                        /* channel; from the host: (token) -> (data..., token) */ \
  X(Send, "send", External)                        /* channel; to the host: (data..., token) -> (token) */
// clang-format on

enum class Opcode : uint8_t {
#define X(id, name, op_class) id,
  FERRULE_OPS(X)
#undef X
};

struct OpInfo {
  Opcode opcode;
  std::string_view name;
  OpClass op_class;
};

inline constexpr OpInfo kOps[] = {
#define X(id, name, op_class) {Opcode::id, name, OpClass::op_class},
    FERRULE_OPS(X)
#undef X
};

constexpr std::string_view to_string(Opcode opcode) { return kOps[static_cast<int>(opcode)].name; }
constexpr OpClass class_of(Opcode opcode) { return kOps[static_cast<int>(opcode)].op_class; }
constexpr bool is_elementwise(Opcode opcode) { return class_of(opcode) == OpClass::Elementwise; }

constexpr std::optional<Opcode> find_opcode(std::string_view name) {
  for (const OpInfo& info : kOps) {
    if (info.name == name) return info.opcode;
  }
  return std::nullopt;
}

}  // namespace ferrule::ir
