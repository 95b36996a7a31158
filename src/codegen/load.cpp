#include <llvm/ExecutionEngine/RuntimeDyld.h>
#include <llvm/ExecutionEngine/SectionMemoryManager.h>
#include <llvm/Object/ObjectFile.h>

#include <cmath>
#include <cstring>

#include "codegen/program.h"
#include "codegen/symbols.h"
#include "kernel/libm.h"

namespace ferrule::codegen {
namespace {

template <typename Function>
uint64_t address_of(Function* function) {
  return reinterpret_cast<uint64_t>(function);
}

/// All that objects may call: Ferrule's helpers, and what LLVM uses for instructions a processor lacks.
uint64_t find_helper(std::string_view name) {
  const std::pair<std::string_view, uint64_t> helpers[] = {
      {kLibmF32Symbol, address_of(kernel::libm_f32)},
      {kLibmF64Symbol, address_of(kernel::libm_f64)},
      {"memcpy", address_of(memcpy)},
      {"memmove", address_of(memmove)},
      {"memset", address_of(memset)},
      {"fmaf", address_of(fmaf)},
      {"fma", address_of<double(double, double, double)>(fma)},
      {"floorf", address_of(floorf)},
      {"floor", address_of<double(double)>(floor)},
      {"ceilf", address_of(ceilf)},
      {"ceil", address_of<double(double)>(ceil)},
      {"truncf", address_of(truncf)},
      {"trunc", address_of<double(double)>(trunc)},
      {"roundevenf", address_of(roundevenf)},
      {"roundeven", address_of(roundeven)},
  };
  for (const auto& [symbol, address] : helpers) {
    if (symbol == name) return address;
  }
  return 0;
}

}  // namespace

struct LoadedCode::Memory : llvm::SectionMemoryManager {
  /// Sections are reserved together, since they address each other with 32-bit distances.
  Memory() : SectionMemoryManager(nullptr, true) {}

  uint64_t getSymbolAddress(const std::string& name) override { return find_helper(name); }
  /// Nothing unwinds through generated code.
  void registerEHFrames(uint8_t*, uint64_t, size_t) override {}
};

LoadedCode::LoadedCode(const std::vector<std::string>& objects) : memory_(std::make_unique<Memory>()) {
  llvm::RuntimeDyld linker(*memory_, *memory_);
  for (const std::string& bytes : objects) {
    auto object = llvm::object::ObjectFile::createObjectFile({bytes, "ferrule"});
    if (!object) fail(Code::InvalidArgument, "damaged native code: ", llvm::toString(object.takeError()));
    linker.loadObject(**object);
    if (linker.hasError()) fail(Code::Internal, "cannot load native code: ", linker.getErrorString().str());
  }
  linker.resolveRelocations();
  if (linker.hasError()) fail(Code::Internal, "cannot link native code: ", linker.getErrorString().str());
  if (std::string problem; memory_->finalizeMemory(&problem)) {
    fail(Code::ResourceExhausted, "cannot make memory executable: ", problem);
  }
  entry_ = reinterpret_cast<abi::Entry>(linker.getSymbolLocalAddress(part_symbol(0)));
  if (!entry_) fail(Code::InvalidArgument, "the native code has no entry point");
}

LoadedCode::~LoadedCode() = default;

}  // namespace ferrule::codegen
