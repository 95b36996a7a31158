// The processor or GPU that code is generated for, and LLVM's work from a module to an object file.
#pragma once

#include <string>

#include "base/options.h"
#include "kernel/scalar.h"

namespace llvm {
class Module;
}

namespace ferrule::codegen {

struct Machine {
  std::string cpu;
  std::string features;
  kernel::Target target;
};

/// Throws InvalidArgument where `Options::cpu` is unknown, or is more than this processor has.
const Machine& select_machine(const Options& options);

/// See `emit_ptx`.
const Machine& select_gpu(int capability);

enum class Effort : uint8_t {
  /// For code that runs once and briefly: several times quicker to compile, and slower to run.
  Quick,
  Full,
};

/// Sets the data layout and triple, which must come before any instruction.
void prepare_module(llvm::Module& module, const Machine& machine);

/// An object file, or for a GPU its PTX. Where `listing` is not null it receives the optimised IR and the
/// assembly.
std::string compile_module(llvm::Module& module, const Machine& machine, Effort effort, std::string* listing);

}  // namespace ferrule::codegen
