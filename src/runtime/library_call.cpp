#include "runtime/library_call.h"

#include "base/calls/attention.h"
#include "base/calls/convolution.h"
#include "base/calls/joint.h"
#include "base/calls/matmul.h"
#include "base/calls/scatter.h"
#include "base/calls/simple.h"
#include "runtime/cpu/calls.h"

namespace ferrule::runtime {

std::unique_ptr<LibraryCall> make_library_call(const CallSpec& spec) {
  try {
    if (spec.target == MatmulSpec::kTarget) return cpu::make_matmul(spec);
    if (spec.target == NarrowMatmulSpec::kTarget) return cpu::make_narrow_matmul(spec);
    if (spec.target == ConvolutionSpec::kTarget) return cpu::make_convolution(spec);
    if (spec.target == AttentionSpec::kTarget) return cpu::make_attention(spec);
    if (spec.target == kArgsortTarget) return cpu::make_argsort(spec);
    if (spec.target == kSortTarget) return cpu::make_sort(spec);
    if (spec.target == FftSpec::kTarget) return cpu::make_fft(spec);
    if (spec.target == ScatterSpec::kTarget) return cpu::make_scatter(spec);
    if (spec.target == JointSpec::kTarget) return cpu::make_joint_call(spec);
    if (spec.target == kRngSeedTarget) return cpu::make_rng_seed(spec);
    return cpu::make_lapack_call(spec);
  } catch (const Error& error) {
    fail(error.code(), spec.description, spec.description.empty() ? "" : ": ", spec.target, ": ",
         error.what());
  }
}

}  // namespace ferrule::runtime
