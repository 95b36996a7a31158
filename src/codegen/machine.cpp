#include "codegen/machine.h"

#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/IR/Instructions.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Pass.h>
#include <llvm/PassInfo.h>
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
#include "codegen/pad_vectors.h"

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
  // The driver compiles PTX for any later GPU too. Version 8.1, which needs the driver of CUDA 12.1, is the
  // first in which a kernel may take more than about 500 buffers.
  std::map<int, Machine> gpus;
  for (const int capability : {70, 75, 80, 86, 89, 90})
    gpus[capability] = {cat("sm_", capability), "+ptx81", {.is_gpu = true}};
  return gpus;
}

llvm::Triple triple_of(const Machine& machine) {
  return llvm::Triple(machine.target.is_gpu ? "nvptx64-nvidia-cuda" : llvm::sys::getProcessTriple());
}

std::unique_ptr<llvm::TargetMachine> make_target(const Machine& machine, Effort effort) {
  const llvm::Triple triple = triple_of(machine);
  std::string problem;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, problem);
  if (!target) fail(Code::Unimplemented, "Ferrule cannot generate code for ", triple.str(), ": ", problem);
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Standard;
  return std::unique_ptr<llvm::TargetMachine>(target->createTargetMachine(
      triple, machine.cpu, machine.features, options, llvm::Reloc::PIC_, llvm::CodeModel::Small,
      effort == Effort::Quick ? llvm::CodeGenOptLevel::None : llvm::CodeGenOptLevel::Less));
}

// clang-format off
/// Passes of LLVM's back end that are left out for a processor.
constexpr std::string_view kNeedlessPasses[] = {
    // The processor reorders instructions itself, and these take time quadratic in a block's loads and stores.
    "machine-scheduler", "post-RA-sched", "lrshrink",
    // These look for what generated code never has.
    "mergeicmps", "expand-memcmp", "gc-lowering", "shadow-stack-gc-lowering", "replace-with-veclib",
    "partially-inline-libcalls", "post-inline-ee-instrument", "indirectbr-expand", "dwarf-eh-prepare",
    "objc-arc-contract", "callbrprepare", "safe-stack", "x86-lower-amx-intrinsics", "x86-lower-amx-type",
    "tilepreconfig", "x86-slh", "x86-lvi-load", "livedebugvalues", "machine-sanmd", "stack-frame-layout",
    // These, and the analyses that they ask for, cost time and were not measured to gain any.
    "consthoist", "x86-partial-reduction", "early-tailduplication", "early-ifcvt", "machine-combiner",
    "x86-cmov-conversion", "x86-optimize-leas", "x86-cf-opt", "x86-domain-reassignment", "postra-machine-sink",
    "shrink-wrap", "tailduplication", "machinelicm", "machine-latecleanup"};
// clang-format on

struct LeanPassManager final : llvm::legacy::PassManager {
  void add(llvm::Pass* pass) override {
    const llvm::PassInfo* info = llvm::Pass::lookupPassInfo(pass->getPassID());
    if (info && std::ranges::count(kNeedlessPasses, std::string_view(info->getPassArgument())) > 0) {
      delete pass;
    } else {
      PassManager::add(pass);
    }
  }
};

/// LLVM's passes from a module to a file. The target must outlive it.
class Writer {
 public:
  Writer(llvm::TargetMachine& target, llvm::CodeGenFileType type)
      : passes_(target.getTargetTriple().isNVPTX() ? std::make_unique<llvm::legacy::PassManager>()
                                                   : std::make_unique<LeanPassManager>()) {
    passes_->add(llvm::createTargetTransformInfoWrapperPass(target.getTargetIRAnalysis()));
    ensure(!target.addPassesToEmitFile(*passes_, stream_, nullptr, type),
           "LLVM can write code for the target");
  }

  std::string write(llvm::Module& module) {
    passes_->run(module);
    std::string file(bytes_.begin(), bytes_.end());
    bytes_.clear();
    return file;
  }

 private:
  llvm::SmallVector<char, 0> bytes_;
  llvm::raw_svector_ostream stream_{bytes_};
  std::unique_ptr<llvm::legacy::PassManager> passes_;
};

/// Lends a target machine and its passes, which are slow to set up and serve one thread at a time.
class Lease {
 public:
  Lease(const Machine& machine, Effort effort) : key_(&machine, effort) {
    {
      const std::lock_guard lock(idle().mutex);
      if (auto node = idle().back_ends.extract(key_)) back_end_ = std::move(node.mapped());
    }
    if (!back_end_.target) back_end_.target = make_target(machine, effort);
  }

  ~Lease() {
    const std::lock_guard lock(idle().mutex);
    idle().back_ends.emplace(key_, std::move(back_end_));
  }

  llvm::DataLayout data_layout() const { return back_end_.target->createDataLayout(); }

  std::string assembly(llvm::Module& module) const {
    return Writer(*back_end_.target, llvm::CodeGenFileType::AssemblyFile).write(module);
  }

  std::string object(llvm::Module& module) {
    if (!back_end_.objects)
      back_end_.objects = std::make_unique<Writer>(*back_end_.target, llvm::CodeGenFileType::ObjectFile);
    return back_end_.objects->write(module);
  }

 private:
  using Key = std::pair<const Machine*, Effort>;

  struct BackEnd {
    std::unique_ptr<llvm::TargetMachine> target;
    std::unique_ptr<Writer> objects;
  };

  struct Idle {
    std::mutex mutex;
    std::multimap<Key, BackEnd> back_ends;
  };

  /// Never destroyed: a thread may still be compiling while the process exits.
  static Idle& idle() {
    static Idle& shared = *new Idle;
    return shared;
  }

  Key key_;
  BackEnd back_end_;
};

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

/// Instruction selection looks for independent loads and stores, in time quadratic in their number. It stops
/// at a fence for this thread alone, which makes no instruction.
void fence_long_block(llvm::BasicBlock& block) {
  constexpr size_t kLongBlock = 128;
  constexpr size_t kBetweenFences = 32;
  std::vector<llvm::Instruction*> accesses;
  for (llvm::Instruction& instruction : block) {
    if (instruction.mayReadOrWriteMemory()) accesses.push_back(&instruction);
  }
  if (accesses.size() < kLongBlock) return;
  for (size_t i = kBetweenFences; i < accesses.size(); i += kBetweenFences) {
    new llvm::FenceInst(block.getContext(), llvm::AtomicOrdering::SequentiallyConsistent,
                        llvm::SyncScope::SingleThread, accesses[i]->getIterator());
  }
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
    module.setDataLayout(Lease(machine, Effort::Full).data_layout());
  } else {
    static const auto& layout = *new llvm::DataLayout(Lease(machine, Effort::Quick).data_layout());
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
  Lease lease(machine, effort);
  if (machine.target.is_gpu) return lease.assembly(module);
  for (llvm::Function& function : module) {
    pad_vectors(function, machine.target.vector_bytes);
    if (effort == Effort::Quick) continue;
    for (llvm::BasicBlock& block : function) fence_long_block(block);
  }
  if (listing) {
    llvm::raw_string_ostream(*listing) << module;
    *listing += lease.assembly(*llvm::CloneModule(module));
  }
  return lease.object(module);
}

}  // namespace ferrule::codegen
