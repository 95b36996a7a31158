#include "runtime/cpu/isa.h"

#include "base/options.h"

namespace ferrule::runtime::cpu {

Isa host_isa() {
  static const Isa isa = [] {
#ifdef __x86_64__
    const std::string wanted = Options::from_environment().cpu;
    const bool avx2 =
        __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("f16c");
    const bool avx512 = __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
                        __builtin_cpu_supports("avx512bw");
    if (avx2 && wanted != "portable") return avx512 && wanted != "avx2" ? Isa::Avx512 : Isa::Avx2;
#endif
    return Isa::Portable;
  }();
  return isa;
}

}  // namespace ferrule::runtime::cpu
