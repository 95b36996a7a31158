// A scheduled kernel: a flat list of SSA instructions with explicit vectors and properly nested loops.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "kernel/atomic.h"
#include "kernel/scalar.h"

namespace ferrule::kernel {

// Operands are positions in the list, or -1 where an optional one is absent. Offsets count elements of
// the instruction's type; `offset` is a single I64. Loads give zero in lanes whose mask is false.
// A store may have one mask for all its lanes.
//
// On a GPU every value is a scalar, each trip of the task loop is run by a block of threads, and all of them
// follow the same path. Only GPUs have Atomic, Thread, Exchange and Barrier.
//
// X(enumerator)
// clang-format off
#define FERRULE_INSTRUCTIONS(X)                                                                              \
  X(Compute)      /* `op`, on operands that all have the result's lanes. A Constant is the same in each */   \
  X(Ramp)         /* lane i holds i * payload */                                                             \
  X(Splat)        /* (scalar) */                                                                             \
  X(Shuffle)      /* (vector, vector like it?, lanes?): lane i takes lane pattern[i] of the two in a row. On \
      AVX-512, the low bits of a register of `lanes` may stand for the pattern */                            \
  X(Concat)       /* (vector, vector) */                                                                     \
  X(Load)         /* (offset, mask?) from buffer `payload` */                                                \
  X(Gather)       /* (offset, mask?, further offset of each lane) */                                         \
  X(Store)        /* (offset, mask?, -, value) */                                                            \
  X(Scatter)      /* (offset, mask?, further offset of each lane, value) */                                  \
  X(Atomic)       /* (offset, mask?, -, value), which `atomic` combines with the element */                  \
  X(Prefetch)     /* (offset), which may lie outside the buffer */                                           \
  X(Thread)       /* the I32 number of this thread in its block */                                           \
  X(Exchange)     /* (value, I32 lane): that value in another thread of the warp, all of which take part */  \
  X(Barrier)      /* waits for all threads of the block, and makes their stores visible */                   \
  X(Loop)         /* (trips?): that many or else `payload`, which is the most, and at least one. Its value   \
      is the I64 counter */                                                                                  \
  X(UnrolledLoop)                                                                                            \
  X(TaskLoop)     /* each call of the routine runs the part of the trips that it is given */                 \
  X(Carry)        /* (loop, first value, next value), right after its loop or another carry */               \
  X(End)          /* (loop). Values made in the last trip stay visible */
// clang-format on

struct Instruction {
  enum Kind : uint8_t {
#define X(id) id,
    FERRULE_INSTRUCTIONS(X)
#undef X
  };

  Kind kind = Compute;
  Op op = Op::Constant;
  Scalar type = Scalar::I64;
  AtomicOp atomic = AtomicOp::None;
  /// One lane is a scalar.
  int lanes = 1;
  std::array<int, 4> operands{-1, -1, -1, -1};
  int64_t payload = 0;
  std::vector<int> pattern;

  bool is_loop() const { return kind == Loop || kind == UnrolledLoop || kind == TaskLoop; }
  /// Of a loop, for estimates. A capacity is a few times the sizes that it serves.
  int64_t usual_trips() const { return operands[0] < 0 ? payload : (payload + 3) / 4; }
  bool is_access() const { return kind >= Load && kind <= Prefetch; }
  bool is_store() const { return kind == Store || kind == Scatter || kind == Atomic; }
  bool operator==(const Instruction&) const = default;
};

/// A buffer of `scratch_bytes` for each call; on a GPU, a block's shared memory.
inline constexpr int kScratchBuffer = -1;
inline constexpr int kWarpThreads = 32;
inline constexpr int kBlockThreads = 256;

struct Routine {
  std::vector<Instruction> code;
  /// On a GPU: the threads of a block, in whole warps. A routine with a barrier has kBlockThreads.
  int threads = 0;
  int64_t scratch_bytes = 0;

  /// Null where there is none.
  const Instruction* task_loop() const;
  /// Its most trips, or 0.
  int64_t task_count() const { return task_loop() ? task_loop()->payload : 0; }
  /// Whether it has a gather or a scatter.
  bool has_gathers() const;
  bool operator==(const Routine&) const = default;
};

struct RoutineHash {
  size_t operator()(const Instruction& instruction) const;
  size_t operator()(const Routine& routine) const;
};

struct Estimate {
  /// Machine instructions of code.
  double size = 0;
  /// Additions' worth of run time: about two for each cycle.
  double work = 0;
};

Estimate estimate(const Routine& routine, const Target& target);
/// How many machine registers the instruction's value takes.
int register_count(const Instruction& instruction, const Target& target);

std::string to_string(const Routine& routine);

}  // namespace ferrule::kernel
