// The targets that code can be generated for. This header needs no LLVM.
#pragma once

#include <string>

#include "base/options.h"
#include "base/target.h"

namespace ferrule::codegen {

/// This processor, as far as `Options::cpu` allows. Throws InvalidArgument where that is unknown, or is more
/// than this processor has.
Target host_target(const Options& options);

/// For a model's C library. `cpu` is a level, "native", or a model as LLVM names it, which stands for its
/// level. Empty texts mean x86-64-v3. Throws InvalidArgument for one that is unknown.
Target library_target(std::string_view triple, std::string_view cpu);

/// `capability` is the GPU's, as in 90 for 9.0. Throws Unimplemented where that is below 7.0.
Target gpu_target(int capability, const Options& options);

/// Equal for targets that can run each other's code.
std::string instruction_set(const Target& target);

}  // namespace ferrule::codegen
