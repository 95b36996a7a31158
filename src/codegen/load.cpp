#include <llvm/ExecutionEngine/RuntimeDyld.h>
#include <llvm/Object/ObjectFile.h>
#include <llvm/Support/Memory.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/spare_memory.h"
#include "codegen/generate.h"
#include "codegen/symbols.h"
#include "kernel/libm.h"

namespace ferrule::codegen {
namespace {

using Pages = llvm::sys::Memory;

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

/// One mapping holds all sections of all objects, since they address each other with 32-bit distances, and
/// separate mappings can lie further apart than that. Generated code has no writable data.
struct Memory : llvm::RuntimeDyld::MemoryManager, llvm::LegacyJITSymbolResolver {
  explicit Memory(size_t size) {
    std::error_code error;
    block = llvm::sys::OwningMemoryBlock(
        Pages::allocateMappedMemory(size, nullptr, Pages::MF_READ | Pages::MF_WRITE, error));
    if (error)
      fail(Code::ResourceExhausted, "cannot map ", size, " bytes for native code: ", error.message());
  }

  uint8_t* allocate(size_t size, unsigned alignment) {
    const size_t offset = llvm::alignTo(used, std::max(alignment, 16U));
    used = offset + size;
    return used <= block.allocatedSize() ? static_cast<uint8_t*>(block.base()) + offset : nullptr;
  }

  uint8_t* allocateCodeSection(uintptr_t size, unsigned alignment, unsigned, llvm::StringRef) override {
    return allocate(size, alignment);
  }
  uint8_t* allocateDataSection(uintptr_t size, unsigned alignment, unsigned, llvm::StringRef, bool) override {
    return allocate(size, alignment);
  }

  bool finalizeMemory(std::string* problem) override {
    const std::error_code error =
        Pages::protectMappedMemory({block.base(), block.allocatedSize()}, Pages::MF_READ | Pages::MF_EXEC);
    if (error) *problem = error.message();
    return static_cast<bool>(error);
  }

  /// Nothing unwinds through generated code.
  void registerEHFrames(uint8_t*, uint64_t, size_t) override {}
  void deregisterEHFrames() override {}

  llvm::JITSymbol findSymbolInLogicalDylib(const std::string&) override { return nullptr; }
  llvm::JITSymbol findSymbol(const std::string& name) override {
    return {find_helper(name), llvm::JITSymbolFlags::Exported};
  }

  llvm::sys::OwningMemoryBlock block;
  size_t used = 0;
};

}  // namespace

exec::LinkedCode link(const exec::NativeCode& code) {
  make_room();
  // Alignment, stubs and address tables take less than the headers and relocations that call for them.
  size_t bound = 1;
  for (const std::string& bytes : code.objects) bound += 2 * bytes.size();
  const auto memory = std::make_shared<Memory>(bound);
  llvm::RuntimeDyld linker(*memory, *memory);
  for (const std::string& bytes : code.objects) {
    auto object = llvm::object::ObjectFile::createObjectFile({bytes, "ferrule"});
    if (!object) fail(Code::InvalidArgument, "damaged native code: ", llvm::toString(object.takeError()));
    linker.loadObject(**object);
    if (linker.hasError()) fail(Code::Internal, "cannot load native code: ", linker.getErrorString().str());
  }
  linker.resolveRelocations();
  if (linker.hasError()) fail(Code::Internal, "cannot link native code: ", linker.getErrorString().str());
  if (std::string problem; memory->finalizeMemory(&problem)) {
    fail(Code::ResourceExhausted, "cannot make memory executable: ", problem);
  }
  const auto entry = reinterpret_cast<abi::EntryPoint>(linker.getSymbolLocalAddress(part_symbol(0)));
  if (!entry) fail(Code::InvalidArgument, "the native code has no entry point");
  return {entry, memory};
}

}  // namespace ferrule::codegen
