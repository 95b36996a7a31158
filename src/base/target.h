// The processor or GPU that a program is compiled for. Passes, planning and code generation ask this value,
// and never the host.
#pragma once

#include <cstdint>
#include <string_view>

namespace ferrule {

/// In bytes. The defaults are what one core of any current processor can count on, so that the way in which a
/// program is cut up, and with it the rounding, does not change with the model of processor.
struct Caches {
  int64_t level1 = 32 << 10;
  int64_t level2 = 512 << 10;
  int64_t shared = 8 << 20;
};

struct Target {
  /// As LLVM names them. The texts last as long as the process.
  std::string_view triple;
  std::string_view cpu;
  std::string_view features;

  int vector_bytes = 16;
  bool has_fma = false;
  bool converts_half = false;
  /// Whether masked loads and stores cost about as much as plain ones.
  bool has_masks = false;
  /// Whether gathers and scatters are slower than an access for each lane, as AMD's are.
  bool has_slow_gathers = false;
  bool is_gpu = false;
  /// Whether the floating-point unit will be set to compute with denormals, rather than take them for zero.
  bool keeps_denormals = false;
  Caches caches;
};

}  // namespace ferrule
