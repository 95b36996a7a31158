// The targets that code can be generated for. This header needs no LLVM.
#pragma once

#include <string>

#include "base/options.h"
#include "base/target.h"

namespace ferrule::codegen {

/// This processor, as far as `Options::cpu` allows. Throws InvalidArgument where that is unknown, or is more
/// than this processor has.
Target host_target(const Options& options);

/// `capability` is the GPU's, as in 90 for 9.0. Throws Unimplemented where that is below 7.0.
Target gpu_target(int capability, const Options& options);

/// Equal for targets that can run each other's code.
std::string instruction_set(const Target& target);

}  // namespace ferrule::codegen
