// Compiles some of a program's functions to one object file. This header needs no LLVM.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "codegen/layout.h"
#include "codegen/machine.h"

namespace ferrule::codegen {

struct ModuleContents {
  Effort effort = Effort::Full;
  std::vector<int> parts;
  std::vector<int> kernels;
};

/// The numbers that steps give to `abi::Context::trace`. Steps without one are not traced.
using TracedSteps = std::unordered_map<const plan::Step*, int>;

std::string emit_module(const plan::Plan& plan, const FunctionLayout& layout, const TracedSteps& traced,
                        const ModuleContents& contents, std::string* listing);

}  // namespace ferrule::codegen
