// Kernels that are compiled for several instruction sets and chosen at run time.
//
// A kernel is a class with a static, always-inlined `run`. `Avx2::entry<Kernel, Arguments...>` and its
// siblings are functions that hold the kernel's code for one instruction set.
#pragma once

#include <cstdint>

namespace ferrule::runtime::cpu {

enum class Isa : uint8_t { Portable, Avx2, Avx512 };

/// The best that the processor has and FERRULE_CPU allows.
Isa host_isa();

template <typename T, int Bytes>
struct VectorOf {
  // Aligned like its elements, so that it may be read from anywhere in an array of them.
  typedef T Type  // NOLINT(modernize-use-using): GCC drops these attributes from an alias
      __attribute__((vector_size(Bytes), aligned(alignof(T)), may_alias));
};

#ifdef __x86_64__
#define FERRULE_X86_TARGET(features) [[gnu::target(features)]]
#else
#define FERRULE_X86_TARGET(features)
#endif

struct Portable {
  static constexpr int kVectorBytes = 16;
#ifdef __aarch64__
  static constexpr int kRegisters = 32;
#else
  static constexpr int kRegisters = 16;
#endif
  template <typename Kernel, typename... Arguments>
  static void entry(Arguments... arguments) {
    Kernel::run(arguments...);
  }
};

struct Avx2 {
  static constexpr int kVectorBytes = 32;
  static constexpr int kRegisters = 16;
  template <typename Kernel, typename... Arguments>
  FERRULE_X86_TARGET("avx2,fma,f16c")
  static void entry(Arguments... arguments) {
    Kernel::run(arguments...);
  }
};

struct Avx512 {
  static constexpr int kVectorBytes = 64;
  static constexpr int kRegisters = 32;
  template <typename Kernel, typename... Arguments>
  FERRULE_X86_TARGET("avx512f,avx512vl,avx512dq,avx512bw,fma,f16c")
  static void entry(Arguments... arguments) {
    Kernel::run(arguments...);
  }
};

/// Calls `function` with the class of an instruction set.
template <typename Function>
auto with_isa([[maybe_unused]] Isa isa, const Function& function) {
#ifdef __x86_64__
  if (isa == Isa::Avx512) return function(Avx512{});
  if (isa == Isa::Avx2) return function(Avx2{});
#endif
  return function(Portable{});
}

}  // namespace ferrule::runtime::cpu
