// The plan: a tree of steps over assigned buffers. Mutation first appears here.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/calls/spec.h"
#include "base/options.h"
#include "ir/graph.h"
#include "kernel/routine.h"

namespace ferrule::plan {

using BufferId = int;

struct PlannedBuffer {
  /// Each thread that computes strips has scratch memory of its own.
  enum Space : uint8_t { Argument, Result, Constant, Arena, Scratch };

  Space space = Arena;
  int64_t bytes = 0;
  /// The position among the arguments, results or constants, or the offset in the arena or the scratch.
  int64_t index = 0;
  /// For a buffer that trades places with another, the temporary that holds its address; else -1.
  BufferId address_cell = -1;

  bool is_temporary() const { return space == Arena || space == Scratch; }
};

/// An elementwise kernel that a library call runs on its result, as runtime/abi.h describes.
struct Epilogue {
  int kernel = 0;
  /// Where the kernel's buffers begin among the step's.
  int first_buffer = 0;
  int64_t element_bytes = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t width = 0;
};

struct Step;
using Steps = std::vector<Step>;

struct Step {
  enum Kind : uint8_t {
    /// Runs kernel `index` on `buffers`.
    Launch,
    /// Makes library call `index` on `buffers`, perhaps with an epilogue.
    Call,
    /// From buffers[0] to buffers[1].
    Copy,
    /// Runs bodies[0], stops unless buffers[0] holds true, runs bodies[1], and repeats. The other buffers
    /// are pairs, which trade addresses in turn after each trip. Pairs that share a buffer are neighbours,
    /// and only the last of them can end in a spare. At the end each buffer has its own address again, and
    /// its value. On a GPU every pair ends in a spare.
    While,
    /// Runs the body that the i32 in buffers[0] names, or else the last.
    Case,
    /// Runs bodies[0] `index` times, on any threads, with its i32 number in buffers[0]. The other buffers
    /// are those outside the scratch that it uses, and that something writes.
    Strips,
  };

  Kind kind = Launch;
  int index = 0;
  std::vector<BufferId> buffers;
  std::vector<Steps> bodies;
  /// The op that the step is for and its source line, for dumps and profiles.
  std::string name;
  /// Of a loop, where that is known; then its condition need not run.
  int64_t trips = -1;
  /// Those of a loop's buffers that hold nothing between trips.
  std::vector<BufferId> spares;
  /// What a loop fills piece by piece, and nothing writes before it.
  std::vector<BufferId> filled;
  std::optional<Epilogue> epilogue;
};

struct PlannedKernel {
  kernel::Routine routine;
  kernel::Estimate estimate;
};

struct Plan {
  Target target;
  int argument_count = 0;
  /// For each result, the argument whose buffer it takes over, or -1.
  std::vector<int> result_aliases;
  std::vector<Tensor> constants;
  int64_t arena_bytes = 0;
  int64_t scratch_bytes = 0;
  std::vector<PlannedBuffer> buffers;
  /// All different.
  std::vector<PlannedKernel> kernels;
  std::vector<CallSpec> calls;
  Steps steps;
};

/// Takes a region that `passes::lower` made. Library calls may treat as constants
/// the parameters that `is_stable` marks.
Plan make_plan(ir::Region main, const std::vector<ir::Donation>& donations, const Target& target,
               const Options& options, const std::vector<bool>& is_stable = {});

/// Gives each temporary an offset, sharing memory among those that are not live together.
void assign_offsets(Plan& plan);

/// Copies inside loops are marked, as each is a cost in every trip.
std::string to_string(const Plan& plan);

}  // namespace ferrule::plan
