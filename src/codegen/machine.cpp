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

void initialise_back_ends() {
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64Target();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64AsmPrinter();
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
}

llvm::Triple triple_of(const Target& target) { return llvm::Triple(std::string(target.triple)); }

std::unique_ptr<llvm::TargetMachine> make_machine(const Target& target, Effort effort) {
  static std::once_flag initialised;
  std::call_once(initialised, initialise_back_ends);
  const llvm::Triple triple = triple_of(target);
  std::string problem;
  const llvm::Target* back_end = llvm::TargetRegistry::lookupTarget(triple, problem);
  if (!back_end) fail(Code::Unimplemented, "Ferrule cannot generate code for ", triple.str(), ": ", problem);
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Standard;
  return std::unique_ptr<llvm::TargetMachine>(back_end->createTargetMachine(
      triple, target.cpu, target.features, options, llvm::Reloc::PIC_, llvm::CodeModel::Small,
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
  Lease(const Target& target, Effort effort) : key_(target.triple, target.cpu, target.features, effort) {
    {
      const std::lock_guard lock(idle().mutex);
      if (auto node = idle().back_ends.extract(key_)) back_end_ = std::move(node.mapped());
    }
    if (!back_end_.machine) back_end_.machine = make_machine(target, effort);
  }

  ~Lease() {
    const std::lock_guard lock(idle().mutex);
    idle().back_ends.emplace(key_, std::move(back_end_));
  }

  std::string assembly(llvm::Module& module) const {
    return Writer(*back_end_.machine, llvm::CodeGenFileType::AssemblyFile).write(module);
  }

  std::string object(llvm::Module& module) {
    if (!back_end_.objects)
      back_end_.objects = std::make_unique<Writer>(*back_end_.machine, llvm::CodeGenFileType::ObjectFile);
    return back_end_.objects->write(module);
  }

 private:
  using Key = std::tuple<std::string_view, std::string_view, std::string_view, Effort>;

  struct BackEnd {
    std::unique_ptr<llvm::TargetMachine> machine;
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

void prepare_module(llvm::Module& module, const Target& target) {
  module.setTargetTriple(triple_of(target));
  module.setDataLayout(module.getTargetTriple().computeDataLayout());
}

std::string compile_module(llvm::Module& module, const Target& target, Effort effort, std::string* listing) {
  const std::string vector_bits = std::to_string(8 * target.vector_bytes);
  for (llvm::Function& function : module) {
    if (function.isDeclaration()) continue;
    function.addFnAttr(llvm::Attribute::NoUnwind);
    if (target.is_gpu) continue;
    function.addFnAttr("prefer-vector-width", vector_bits);
    function.addFnAttr("min-legal-vector-width", vector_bits);
  }
  // LLVM ends the process on invalid IR.
  std::string problems;
  llvm::raw_string_ostream report(problems);
  if (llvm::verifyModule(module, &report))
    fail(Code::Internal, "internal error: invalid LLVM IR: ", problems);
  if (effort == Effort::Full) optimise(module);
  Lease lease(target, effort);
  if (target.is_gpu) return lease.assembly(module);
  for (llvm::Function& function : module) {
    pad_vectors(function, target.vector_bytes);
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
