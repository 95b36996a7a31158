#include "runtime/families.h"

#include "runtime/cpu/lapack/batch.h"

namespace ferrule::runtime {

#define FERRULE_FACTORY(name) \
  LibraryCall* ferrule_make_##name(const CallSpec& spec) { return cpu::make_##name(spec).release(); }

FERRULE_FACTORY(matmul)
FERRULE_FACTORY(narrow_matmul)
FERRULE_FACTORY(convolution)
FERRULE_FACTORY(attention)
FERRULE_FACTORY(argsort)
FERRULE_FACTORY(sort)
FERRULE_FACTORY(fft)
FERRULE_FACTORY(scatter)
FERRULE_FACTORY(joint)
FERRULE_FACTORY(rng_seed)

#define FERRULE_LAPACK_FACTORY(name, suffix, T)                        \
  LibraryCall* ferrule_make_##name##suffix(const CallSpec& spec) {     \
    const auto [routine, element] = LapackRoutine::read(spec).value(); \
    return cpu::make_##name<T>(routine, spec, element).release();      \
  }
#define FERRULE_LAPACK_FACTORIES(name)                    \
  FERRULE_LAPACK_FACTORY(name, _f32, float)               \
  FERRULE_LAPACK_FACTORY(name, _f64, double)              \
  FERRULE_LAPACK_FACTORY(name, _c64, std::complex<float>) \
  FERRULE_LAPACK_FACTORY(name, _c128, std::complex<double>)

FERRULE_LAPACK_FACTORIES(factorisation)
FERRULE_LAPACK_FACTORIES(orthogonal)
FERRULE_LAPACK_FACTORIES(spectral)

}  // namespace ferrule::runtime
