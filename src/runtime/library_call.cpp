#include "runtime/library_call.h"

#include "runtime/cpu/calls.h"

namespace ferrule::runtime {

std::unique_ptr<LibraryCall> make_library_call(const CallSpec& spec) {
  try {
    if (spec.target == "ferrule.matmul") return cpu::make_matmul(spec);
    if (spec.target == "ferrule.convolution") return cpu::make_convolution(spec);
    if (spec.target == "ferrule.argsort") return cpu::make_argsort(spec);
    if (spec.target == "ferrule.sort") return cpu::make_sort(spec);
    if (spec.target == "ferrule.fft") return cpu::make_fft(spec);
    if (spec.target == "ferrule.rng_seed") return cpu::make_rng_seed(spec);
    return cpu::make_lapack_call(spec);
  } catch (const Error& error) {
    fail(error.code(), spec.description, spec.description.empty() ? "" : ": ", spec.target, ": ",
         error.what());
  }
}

}  // namespace ferrule::runtime
