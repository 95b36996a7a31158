// Arrays are counted exactly. What library calls take for themselves depends on the processor's caches and on
// the sizes of a call, so it is bounded by their operands.
#include "compiler/library_memory.h"

#include <algorithm>

#include "base/calls/convolution.h"
#include "base/calls/matmul.h"
#include "base/calls/simple.h"
#include "embedded/staging.h"

namespace ferrule::compiler {
namespace {

constexpr int64_t kKiB = 1 << 10;
constexpr int64_t kMiB = 1 << 20;

struct CallMemory {
  /// Tables, and packed copies of constants.
  int64_t lasting = 0;
  int64_t while_running = 0;
  int64_t for_each_thread = 0;
};

CallMemory memory_of(const CallSpec& call) {
  const bool is_convolution = call.target == ConvolutionSpec::kTarget;
  int64_t bytes = 0;
  int64_t lasting = 0;
  for (size_t i = 0; i < call.operands.size(); ++i) {
    const int64_t own = call.operands[i].bytes();
    bytes += own;
    // Panels are filled up with zeros. Winograd's weights are four times as many, and may exist in several
    // forms.
    if (i < call.constant_operands.size() && call.constant_operands[i] &&
        (is_convolution || call.target == MatmulSpec::kTarget))
      lasting += (is_convolution ? 8 : 2) * own + std::min(16 * own, kMiB);
  }
  for (const Type& result : call.results) bytes += result.bytes();
  if (call.target == FftSpec::kTarget) {
    for (const int64_t length : call.config[FftSpec::kLengths]) lasting += 256 * length;
  }
  const int64_t blocks = std::min(256 * bytes, 4 * kMiB) + 64 * kKiB;
  return {lasting + std::min(bytes, 64 * kKiB) + 8 * kKiB, 8 * bytes + blocks,
          blocks + (is_convolution ? 0 : 4 * bytes)};
}

}  // namespace

void estimate_memory(const embedded::Interface& interface, const std::vector<exec::Program>& programs,
                     embedded::Summary& summary) {
  constexpr int64_t kPerBlock = 2 * kKiB;
  int64_t lasting = 64 * kKiB + interface.weights.bytes + 8 * summary.record_bytes;
  for (const embedded::StateBuffer& buffer : interface.state) lasting += buffer.type.bytes() + kPerBlock;
  int64_t staging = 0;
  int64_t arena = 0;
  int64_t preparing = 0;
  int64_t scratch = 0;
  CallMemory most;
  for (size_t i = 0; i < programs.size(); ++i) {
    const exec::Program& program = programs[i];
    staging = std::max(staging, staging_offsets(interface, interface.variants[i], program).back());
    arena = std::max(arena, program.code.arena_bytes);
    preparing = std::max(preparing, program.preparation.code.arena_bytes);
    for (const Type& type : program.preparation.results) lasting += type.bytes() + kPerBlock;
    for (const exec::NativeCode* code : {&program.code, &program.preparation.code}) {
      scratch = std::max(scratch, code->scratch_bytes);
      lasting += kPerBlock * std::ssize(code->constants);
      for (const CallSpec& call : code->calls) {
        const CallMemory own = memory_of(call);
        lasting += own.lasting;
        most = {0, std::max(most.while_running, own.while_running),
                std::max(most.for_each_thread, own.for_each_thread)};
      }
    }
  }
  summary.fixed_bytes = lasting + staging + arena + preparing + most.while_running;
  summary.thread_bytes = 8 * kKiB + 2 * scratch + most.for_each_thread;
}

}  // namespace ferrule::compiler
