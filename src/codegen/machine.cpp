#include "codegen/machine.h"

#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/Transforms/InstCombine/InstCombine.h>
#include <llvm/Transforms/Scalar.h>
#include <llvm/Transforms/Utils/Cloning.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "base/error.h"

namespace ferrule::codegen {
namespace {

/// The choices of Options::cpu that this processor can run; the empty name is its best.
std::map<std::string, Machine> detect_machines() {
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  const llvm::StringMap<bool> host = llvm::sys::getHostCPUFeatures();
  std::vector<std::string> flags;
  for (const auto& feature : host) flags.push_back(cat(feature.second ? '+' : '-', feature.first().str()));
  std::ranges::sort(flags);
  Machine best{.cpu = llvm::sys::getHostCPUName().str()};
  for (const std::string& flag : flags) best.features += cat(best.features.empty() ? "" : ",", flag);

  const bool is_x86 = llvm::Triple(llvm::sys::getProcessTriple()).isX86();
  const kernel::Target portable{.vector_bytes = 16, .has_fma = !is_x86, .converts_half = !is_x86};
  std::map<std::string, Machine> machines{{"portable", {is_x86 ? "x86-64" : "generic", "", portable}}};
  best.target = portable;
  if (host.lookup("avx2") && host.lookup("fma") && host.lookup("f16c") && host.lookup("bmi2")) {
    best.target = {.vector_bytes = 32, .has_fma = true, .converts_half = true};
    machines["avx2"] = {"x86-64-v3", "", best.target};
  }
  if (host.lookup("avx512f") && host.lookup("avx512vl") && host.lookup("avx512bw") &&
      host.lookup("avx512dq")) {
    best.target = {.vector_bytes = 64, .has_fma = true, .converts_half = true, .has_masks = true};
    machines["avx512"] = {"x86-64-v4", "", best.target};
  }
  machines[""] = std::move(best);
  return machines;
}

std::map<int, Machine> list_gpus() {
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
  // The driver compiles PTX for any later GPU too. Version 7.8 needs the driver of CUDA 11.8.
  std::map<int, Machine> gpus;
  for (const int capability : {70, 75, 80, 86, 89, 90})
    gpus[capability] = {cat("sm_", capability), "+ptx78", {.is_gpu = true}};
  return gpus;
}

llvm::Triple triple_of(const Machine& machine) {
  return llvm::Triple(machine.target.is_gpu ? "nvptx64-nvidia-cuda" : llvm::sys::getProcessTriple());
}

/// Lends a target machine, which is slow to make and serves one thread at a time.
class Lease {
 public:
  Lease(const Machine& machine, Effort effort) : key_(&machine, effort) {
    {
      const std::lock_guard lock(idle().mutex);
      if (auto node = idle().machines.extract(key_)) machine_ = std::move(node.mapped());
    }
    if (machine_) return;
    const llvm::Triple triple = triple_of(machine);
    std::string problem;
    const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, problem);
    if (!target) fail(Code::Unimplemented, "Ferrule cannot generate code for ", triple.str(), ": ", problem);
    llvm::TargetOptions options;
    options.AllowFPOpFusion = llvm::FPOpFusion::Standard;
    machine_.reset(target->createTargetMachine(
        triple, machine.cpu, machine.features, options, llvm::Reloc::PIC_, llvm::CodeModel::Small,
        effort == Effort::Quick ? llvm::CodeGenOptLevel::None : llvm::CodeGenOptLevel::Less));
  }

  ~Lease() {
    const std::lock_guard lock(idle().mutex);
    idle().machines.emplace(key_, std::move(machine_));
  }

  llvm::TargetMachine* operator->() const { return machine_.get(); }

 private:
  using Key = std::pair<const Machine*, Effort>;

  struct Idle {
    std::mutex mutex;
    std::multimap<Key, std::unique_ptr<llvm::TargetMachine>> machines;
  };

  /// Never destroyed: a thread may still be compiling while the process exits.
  static Idle& idle() {
    static Idle& shared = *new Idle;
    return shared;
  }

  Key key_;
  std::unique_ptr<llvm::TargetMachine> machine_;
};

std::string emit_file(llvm::Module& module, const Lease& lease, llvm::CodeGenFileType type) {
  llvm::SmallVector<char, 0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  llvm::legacy::PassManager passes;
  passes.add(llvm::createTargetTransformInfoWrapperPass(lease->getTargetIRAnalysis()));
  ensure(!lease->addPassesToEmitFile(passes, stream, nullptr, type), "LLVM can write code for the target");
  passes.run(module);
  return {bytes.begin(), bytes.end()};
}

/// Kernels arrive vectorised, with invariants hoisted, so only the cleaning up after inlining is left.
void optimise(llvm::Module& module) {
  llvm::legacy::FunctionPassManager passes(&module);
  passes.add(llvm::createSROAPass());
  passes.add(llvm::createEarlyCSEPass());
  passes.add(llvm::createInstructionCombiningPass());
  passes.add(llvm::createCFGSimplificationPass());
  passes.doInitialization();
  for (llvm::Function& function : module) {
    if (!function.isDeclaration()) passes.run(function);
  }
  passes.doFinalization();
}

}  // namespace

const Machine& select_machine(const Options& options) {
  static const auto& machines = *new auto(detect_machines());
  const auto found = machines.find(options.cpu);
  if (found != machines.end()) return found->second;
  std::vector<std::string> names;
  for (const auto& [name, machine] : machines) {
    if (!name.empty()) names.push_back(name);
  }
  fail(Code::InvalidArgument, "FERRULE_CPU is '", options.cpu, "', but this processor offers only ", names);
}

const Machine& select_gpu(int capability) {
  static const auto& gpus = *new auto(list_gpus());
  const auto newer = gpus.upper_bound(capability);
  if (newer == gpus.begin()) {
    fail(Code::Unimplemented, "Ferrule needs a GPU of compute capability 7.0 or more, but this one has ",
         capability / 10, '.', capability % 10);
  }
  return std::prev(newer)->second;
}

void prepare_module(llvm::Module& module, const Machine& machine) {
  if (machine.target.is_gpu) {
    module.setDataLayout(Lease(machine, Effort::Full)->createDataLayout());
  } else {
    static const auto& layout = *new llvm::DataLayout(Lease(machine, Effort::Quick)->createDataLayout());
    module.setDataLayout(layout);
  }
  module.setTargetTriple(triple_of(machine));
}

std::string compile_module(llvm::Module& module, const Machine& machine, Effort effort,
                           std::string* listing) {
  const std::string vector_bits = std::to_string(8 * machine.target.vector_bytes);
  for (llvm::Function& function : module) {
    if (function.isDeclaration()) continue;
    function.addFnAttr(llvm::Attribute::NoUnwind);
    if (machine.target.is_gpu) continue;
    function.addFnAttr("prefer-vector-width", vector_bits);
    function.addFnAttr("min-legal-vector-width", vector_bits);
  }
  // LLVM ends the process on invalid IR.
  std::string problems;
  llvm::raw_string_ostream report(problems);
  if (llvm::verifyModule(module, &report))
    fail(Code::Internal, "internal error: invalid LLVM IR: ", problems);
  if (effort == Effort::Full) optimise(module);
  const Lease lease(machine, effort);
  if (machine.target.is_gpu) return emit_file(module, lease, llvm::CodeGenFileType::AssemblyFile);
  if (listing) {
    llvm::raw_string_ostream(*listing) << module;
    *listing += emit_file(*llvm::CloneModule(module), lease, llvm::CodeGenFileType::AssemblyFile);
  }
  return emit_file(module, lease, llvm::CodeGenFileType::ObjectFile);
}

}  // namespace ferrule::codegen
