// Settings that choose the numerics, look inside the compiler or turn parts of it off.
#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace ferrule {

// X(enumerator, name in FERRULE_DISABLE)
#define FERRULE_OPTIMISATIONS(X)         \
  X(Simplify, "simplify")                \
  X(FoldConstants, "fold-constants")     \
  X(HoistInvariants, "hoist-invariants") \
  X(UnrollLoops, "unroll-loops")         \
  X(UnrollAxes, "unroll-axes")           \
  X(SplitBatches, "split-batches")       \
  X(MoveBatches, "move-batches")         \
  X(SplitReductions, "split-reductions") \
  X(Libraries, "libraries")              \
  X(PrepareWeights, "prepare-weights")   \
  X(Fusion, "fusion")                    \
  X(Epilogues, "epilogues")              \
  X(Contraction, "fma")                  \
  X(InPlace, "in-place")                 \
  X(Vectorise, "vectorise")              \
  X(Threads, "threads")                  \
  X(InlineKernels, "inline-kernels")     \
  X(LlvmPasses, "llvm-passes")

enum class Optimisation : uint8_t {
#define X(id, name) id,
  FERRULE_OPTIMISATIONS(X)
#undef X
};

/// Which contract of docs/numerics.md a program has. The defaults are JAX's.
struct Numerics {
  /// Whether no rewrite may join two ops' roundings, reorder sums across ops, or change the sign of a zero.
  bool rounds_each_op = false;
  bool keeps_denormals = false;
};

/// PyTorch's.
inline constexpr Numerics kEagerNumerics{.rounds_each_op = true, .keeps_denormals = true};

struct Options {
  /// FERRULE_DUMP: a folder that receives the IR after each stage, with timings.
  std::string dump_folder;
  /// FERRULE_DISABLE: comma-separated names, or "all". One bit for each Optimisation.
  uint32_t disabled = 0;
  /// FERRULE_CPU: "avx512", "avx2" or "portable"; empty means the host's best.
  std::string cpu;
  /// FERRULE_PROFILE: a file that receives the time of each step, as a trace that Perfetto opens.
  std::string profile_file;
  /// FERRULE_VERIFY=1: checks the graph after every pass, and fills memory that nothing should read with NaN.
  bool verifies = false;
  Numerics numerics;

  bool enabled(Optimisation optimisation) const {
    return (disabled >> static_cast<int>(optimisation) & 1) == 0;
  }
  void disable(Optimisation optimisation) { disabled |= 1U << static_cast<int>(optimisation); }
  void enable(Optimisation optimisation) { disabled &= ~(1U << static_cast<int>(optimisation)); }

  /// Throws InvalidArgument, listing the known names, where FERRULE_DISABLE has an unknown one.
  static Options from_environment();
};

/// Writes one compilation's stages into a folder of its own under `Options::dump_folder`.
class Dump {
 public:
  /// Does nothing.
  Dump() = default;
  Dump(const Options& options, std::string_view program_name);

  bool enabled() const { return !folder_.empty(); }
  /// Records that a stage has just ended: the time since the previous one, and what `print` returns.
  void stage(std::string_view name, const std::function<std::string()>& print);

 private:
  std::string folder_;
  int count_ = 0;
  std::chrono::steady_clock::time_point since_ = std::chrono::steady_clock::now();
};

}  // namespace ferrule
