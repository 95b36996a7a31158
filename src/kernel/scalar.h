// The scalar types and operations of kernels.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/target.h"

namespace ferrule::kernel {

/// Integers have no sign; operations do. A Bool takes a byte in memory.
enum class Scalar : uint8_t { Bool, I8, I16, I32, I64, F32, F64 };

constexpr bool is_float(Scalar type) { return type == Scalar::F32 || type == Scalar::F64; }

constexpr int bit_width(Scalar type) {
  constexpr int kBits[] = {1, 8, 16, 32, 64, 32, 64};
  return kBits[static_cast<int>(type)];
}

constexpr int byte_width(Scalar type) { return (bit_width(type) + 7) / 8; }

constexpr std::string_view to_string(Scalar type) {
  constexpr std::string_view kNames[] = {"bool", "i8", "i16", "i32", "i64", "f32", "f64"};
  return kNames[static_cast<int>(type)];
}

// Kernels compute both sides of every select, also in lanes that are thrown away, so no operation may
// trap on any input: guard divisors. An "unspecified" result is some value of the type, and harmless
// where a select drops it. Integers wrap. Floats follow IEEE 754, and nothing is reassociated or fused.
//
// X(enumerator, operand count, rough cost in additions)
// clang-format off
#define FERRULE_KERNEL_OPS(X)                                                                                \
  X(Add, 2, 1) X(Sub, 2, 1) X(Mul, 2, 1) X(Neg, 1, 1)   /* integers or floats */                             \
  X(Abs, 1, 1)                                          /* signed integers or floats */                      \
  X(Div, 2, 10) X(Sqrt, 1, 14) X(Floor, 1, 2) X(Ceil, 1, 2) X(Trunc, 1, 2) X(RoundEven, 1, 2)                \
  X(CopySign, 2, 1)                                                                                          \
  X(Fma, 3, 1)                                          /* one rounding, even where that is slow */          \
  X(Min, 2, 3) X(Max, 2, 3)                             /* floats: NaN wins, and -0 is below +0 */           \
  X(SMin, 2, 1) X(SMax, 2, 1) X(UMin, 2, 1) X(UMax, 2, 1)                                                    \
  X(SDiv, 2, 40) X(UDiv, 2, 40) X(SRem, 2, 40) X(URem, 2, 40) /* never by 0, nor the lowest by -1 */         \
  X(And, 2, 1) X(Or, 2, 1) X(Xor, 2, 1) X(Not, 1, 1)    /* integers or bools */                              \
  X(Shl, 2, 1) X(LShr, 2, 1) X(AShr, 2, 1)              /* unspecified from the width up */                  \
  X(Clz, 1, 2) X(Popcnt, 1, 4)                                                                               \
  X(Eq, 2, 1) X(Ne, 2, 1) X(Lt, 2, 1) X(Le, 2, 1)       /* floats or signed; only Ne holds for a NaN */      \
  X(ULt, 2, 1) X(ULe, 2, 1)                                                                                  \
  X(Select, 3, 1)                                                                                            \
  X(ZeroExtend, 1, 1) X(SignExtend, 1, 1) X(Truncate, 1, 1) X(Bitcast, 1, 0) X(FloatCast, 1, 2)              \
  X(SignedToFloat, 1, 1) X(UnsignedToFloat, 1, 2)                                                            \
  X(FloatToSigned, 1, 1) X(FloatToUnsigned, 1, 2)       /* towards zero; unspecified where out of range */   \
  X(HalfToFloat, 1, 1) X(FloatToHalf, 1, 1)             /* I16 bits and F32; need Target::converts_half */   \
  X(Libm, 4, 4)                                         /* (needed, x, y, otherwise): see Dag::libm */       \
  X(Constant, 0, 0) X(Parameter, 0, 0) X(Index, 0, 1) X(Load, 0, 1) X(Fold, 0, 0)
// clang-format on

enum class Op : uint8_t {
#define X(id, operands, cost) id,
  FERRULE_KERNEL_OPS(X)
#undef X
};

struct OpInfo {
  std::string_view name;
  int operand_count;
  int cost;
};

inline constexpr OpInfo kOps[] = {
#define X(id, operands, cost) {#id, operands, cost},
    FERRULE_KERNEL_OPS(X)
#undef X
};

constexpr const OpInfo& info(Op op) { return kOps[static_cast<int>(op)]; }

}  // namespace ferrule::kernel
