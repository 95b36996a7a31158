// All that generated code knows of the runtime. Objects embed no addresses: services come through the
// context. Raise kAbiVersion with any change here, so that stored executables are refused.
#pragma once

#include <cstdint>

namespace ferrule::abi {

inline constexpr int kAbiVersion = 3;

/// Why a program stopped.
enum Status : int32_t { Ok = 0, CallFailed = 1, Interrupted = 2 };

/// Runs the iterations from `begin` up to `end` of a kernel. It cannot fail.
using Task = void (*)(void* const* buffers, int64_t begin, int64_t end);

/// An elementwise kernel that follows a library call, whose result counts as `rows` rows of `columns`
/// elements. Iteration `block * rows + row` takes `width` columns of a row. Of all that it or the call reads,
/// it may write only that result, so the call may compute a part again and run it again.
struct Epilogue {
  Task task;
  void* const* buffers;
  const void* result;
  int64_t element_bytes;
  int64_t rows;
  int64_t columns;
  int64_t width;
  /// As for `Context::parallel_for`.
  int64_t grain;
};

struct Context;

/// Computes one strip of a batch. `buffers` are the entry point's, and `scratch` is aligned like the arena.
using Strip = Status (*)(Context* context, void* const* buffers, void* scratch, int64_t number);

struct Context {
  /// Covers [0, count) with calls of `task`, each of at least `grain` iterations where that many remain,
  /// and returns when all have ended.
  void (*parallel_for)(Context* context, Task task, void* const* buffers, int64_t count, int64_t grain);
  /// Runs the program's library call `index` on its operands followed by its results, and then the
  /// epilogue, unless that is null.
  Status (*call)(Context* context, int32_t index, void* const* buffers, const Epilogue* epilogue);
  /// Marks the beginning or the end of a step, since a profiler may start at any time.
  void (*trace)(Context* context, int32_t step, int32_t is_end);
  /// Runs the strips below `count`, on several threads that each have scratch memory of this size.
  Status (*run_strips)(Context* context, Strip strip, void* const* buffers, int64_t count,
                       int64_t scratch_bytes);
  /// Loops poll this word, and stop with `Interrupted` once it differs from `interrupts_at_start`.
  const int32_t* interrupts;
  int32_t interrupts_at_start;
};

/// `buffers` holds the arguments, the results, the constants and then the arena. Arguments are aligned
/// to their elements and the arena to 64 bytes. A result that takes over an argument has its address.
using EntryPoint = Status (*)(Context* context, void* const* buffers);

}  // namespace ferrule::abi
