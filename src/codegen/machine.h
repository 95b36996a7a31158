// LLVM's work from a module to an object file.
#pragma once

#include <string>

#include "base/target.h"

namespace llvm {
class Module;
}

namespace ferrule::codegen {

enum class Effort : uint8_t {
  /// For code that runs once and briefly: several times quicker to compile, and slower to run.
  Quick,
  Full,
};

/// Sets the data layout and triple, which must come before any instruction.
void prepare_module(llvm::Module& module, const Target& target);

/// An object file, or for a GPU its PTX. Where `listing` is not null it receives the optimised IR and the
/// assembly.
std::string compile_module(llvm::Module& module, const Target& target, Effort effort, std::string* listing);

}  // namespace ferrule::codegen
