#include "codegen/ptx.h"

#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/IR/Module.h>

#include <algorithm>
#include <bit>

#include "codegen/emit_routine.h"
#include "codegen/machine.h"
#include "codegen/symbols.h"

namespace ferrule {
/// kernel/rare_math.h, from the build.
std::string_view rare_math_bitcode();
}  // namespace ferrule

namespace ferrule::codegen {
namespace {

using llvm::Value;
using plan::DeviceKernel;
using plan::Step;

constexpr int kSharedSpace = 3;

class KernelEmitter {
 public:
  KernelEmitter(llvm::Module& module, const plan::Plan& plan, const DeviceKernel& kernel)
      : module_(module), plan_(plan), kernel_(kernel), b_(module.getContext()) {}

  void run(const std::string& name) {
    const std::vector<llvm::Type*> pointers(kernel_.parameter_count, b_.getPtrTy());
    function_ = llvm::Function::Create(llvm::FunctionType::get(b_.getVoidTy(), pointers, false),
                                       llvm::Function::ExternalLinkage, name, module_);
    function_->setCallingConv(llvm::CallingConv::PTX_Kernel);
    function_->setConvergent();
    function_->addFnAttr("nvvm.reqntid", cat(kernel_.threads));
    // Otherwise work on the sign bit of an integer may become a float's `neg` or `abs`, which changes NaNs.
    function_->addFnAttr(llvm::Attribute::NoImplicitFloat);
    // As on processors. A GPU cannot flush f64.
    if (!plan_.target.keeps_denormals)
      function_->addFnAttr("denormal-fp-math-f32", "preserve-sign,preserve-sign");
    b_.SetInsertPoint(llvm::BasicBlock::Create(b_.getContext(), "", function_));
    thread_ = b_.CreateIntrinsic(llvm::Intrinsic::nvvm_read_ptx_sreg_tid_x, {});
    if (kernel_.shared_bytes > 0) scratch_ = shared_memory(0, scratch_bytes());

    bool has_copies = false;
    for (const DeviceKernel::Slot& slot : kernel_.slots) {
      slots_.push_back(slot.shared_offset < 0 ? in_device(slot)
                                              : shared_memory(slot.shared_offset, slot.bytes));
      if (slot.shared_offset < 0 || slot.parameter < 0) continue;
      copy(in_device(slot), slots_.back(), slot.bytes);
      has_copies = true;
    }
    if (has_copies) emit_barrier(b_);
    emit(kernel_.steps);
    for (size_t i = 0; i < slots_.size(); ++i) {
      const DeviceKernel::Slot& slot = kernel_.slots[i];
      if (slot.shared_offset >= 0 && slot.parameter >= 0 && slot.is_written)
        copy(slots_[i], in_device(slot), slot.bytes);
    }
    b_.CreateRetVoid();
  }

 private:
  int64_t scratch_bytes() const {
    int64_t bytes = kernel_.shared_bytes;
    for (const DeviceKernel::Slot& slot : kernel_.slots) {
      if (slot.shared_offset >= 0) bytes = std::min(bytes, slot.shared_offset);
    }
    return bytes;
  }

  /// A variable for each buffer tells the compilers that they do not overlap.
  Value* shared_memory(int64_t offset, int64_t bytes) {
    // An atomic update of a narrow element works on the whole word around it.
    auto* type = llvm::ArrayType::get(b_.getInt8Ty(), ceil_div(bytes, 4) * 4);
    if (bytes == 0) return llvm::ConstantPointerNull::get(b_.getPtrTy(kSharedSpace));
    auto* variable = new llvm::GlobalVariable(module_, type, false, llvm::GlobalValue::InternalLinkage,
                                              llvm::UndefValue::get(type),
                                              cat(function_->getName().str(), "_shared", offset), nullptr,
                                              llvm::GlobalValue::NotThreadLocal, kSharedSpace);
    variable->setAlignment(llvm::Align(8));
    return variable;
  }

  Value* in_device(const DeviceKernel::Slot& slot) {
    return b_.CreateConstGEP1_64(b_.getInt8Ty(), function_->getArg(slot.parameter), slot.offset);
  }

  /// All threads take part.
  void copy(Value* from, Value* to, int64_t bytes) {
    if (bytes == 0) return;
    const int width = 1 << std::min(std::countr_zero(static_cast<uint64_t>(bytes)), 3);
    llvm::Type* word = b_.getIntNTy(8 * width);
    llvm::BasicBlock* before = b_.GetInsertBlock();
    llvm::BasicBlock* head = add_block(b_);
    llvm::BasicBlock* body = add_block(b_);
    llvm::BasicBlock* after = add_block(b_);
    b_.CreateBr(head);
    b_.SetInsertPoint(head);
    llvm::PHINode* position = b_.CreatePHI(b_.getInt32Ty(), 2);
    position->addIncoming(thread_, before);
    b_.CreateCondBr(b_.CreateICmpULT(position, b_.getInt32(bytes / width)), body, after);
    b_.SetInsertPoint(body);
    b_.CreateStore(b_.CreateLoad(word, b_.CreateGEP(word, from, position)), b_.CreateGEP(word, to, position));
    position->addIncoming(b_.CreateAdd(position, b_.getInt32(kernel_.threads)), body);
    b_.CreateBr(head);
    b_.SetInsertPoint(after);
  }

  void emit(const plan::Steps& steps) {
    for (const Step& step : steps) {
      switch (step.kind) {
        case Step::Launch: launch(step); break;
        case Step::Copy:
          copy(slots_[step.buffers[0]], slots_[step.buffers[1]], kernel_.slots[step.buffers[0]].bytes);
          break;
        case Step::While: loop(step); continue;
        case Step::Case: choose(step); continue;
        case Step::Call:
        case Step::Strips: fail(Code::Internal, "internal error: a GPU kernel has a step for the host");
      }
      if (&step != &kernel_.steps.back()) emit_barrier(b_);
    }
  }

  void launch(const Step& step) {
    const kernel::Routine& routine = plan_.kernels[step.index].routine;
    const auto address = [&](int buffer) {
      return buffer == kernel::kScratchBuffer ? scratch_ : slots_[step.buffers[buffer]];
    };
    Value* begin = b_.getInt64(0);
    Value* end = routine.task_loop() ? emit_task_count(b_, routine, plan_.target, address) : begin;
    Value* takes_part =
        routine.threads < kernel_.threads ? b_.CreateICmpULT(thread_, b_.getInt32(routine.threads)) : nullptr;
    if (kernel_.blocks > 1) {
      Value* block =
          b_.CreateZExt(b_.CreateIntrinsic(llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_x, {}), b_.getInt64Ty());
      Value* trips = end;
      Value* share =
          b_.CreateUDiv(b_.CreateAdd(trips, b_.getInt64(kernel_.blocks - 1)), b_.getInt64(kernel_.blocks));
      begin = b_.CreateMul(block, share);
      end = b_.CreateAdd(begin, share);
      if (trips != b_.getInt64(kernel_.blocks)) {
        end = b_.CreateBinaryIntrinsic(llvm::Intrinsic::umin, end, trips);
        takes_part = b_.CreateICmpULT(begin, trips);
      }
    }
    emit_if(b_, takes_part, [&] { emit_routine(b_, routine, plan_.target, address, begin, end); });
  }

  /// No thread goes on, and perhaps writes the buffer again, before all have read it.
  Value* read_choice(const Step& step, llvm::Type* type) {
    Value* choice = b_.CreateLoad(type, slots_[step.buffers[0]]);
    emit_barrier(b_);
    return choice;
  }

  void loop(const Step& step) {
    llvm::BasicBlock* head = add_block(b_);
    llvm::BasicBlock* body = add_block(b_);
    llvm::BasicBlock* after = add_block(b_);
    b_.CreateBr(head);
    b_.SetInsertPoint(head);
    emit(step.bodies[0]);
    b_.CreateCondBr(b_.CreateIsNotNull(read_choice(step, b_.getInt8Ty())), body, after);
    b_.SetInsertPoint(body);
    emit(step.bodies[1]);
    b_.CreateBr(head);
    b_.SetInsertPoint(after);
  }

  void choose(const Step& step) {
    llvm::BasicBlock* after = add_block(b_);
    llvm::SwitchInst* choice = b_.CreateSwitch(read_choice(step, b_.getInt32Ty()), after);
    for (size_t i = 0; i < step.bodies.size(); ++i) {
      llvm::BasicBlock* branch = add_block(b_);
      i + 1 < step.bodies.size() ? choice->addCase(b_.getInt32(i), branch) : choice->setDefaultDest(branch);
      b_.SetInsertPoint(branch);
      emit(step.bodies[i]);
      b_.CreateBr(after);
    }
    b_.SetInsertPoint(after);
  }

  llvm::Module& module_;
  const plan::Plan& plan_;
  const DeviceKernel& kernel_;
  LlvmBuilder b_;
  llvm::Function* function_ = nullptr;
  Value* thread_ = nullptr;
  Value* scratch_ = nullptr;
  std::vector<Value*> slots_;
};

/// Begins as the rare functions, which are dropped again where nothing calls them.
std::unique_ptr<llvm::Module> make_module(llvm::LLVMContext& context) {
  auto module = llvm::parseBitcodeFile(llvm::MemoryBufferRef(rare_math_bitcode(), "kernels"), context);
  if (!module) fail(Code::Internal, "internal error: ", llvm::toString(module.takeError()));
  for (llvm::Function& function : **module) {
    function.removeFnAttr("target-cpu");
    function.removeFnAttr("target-features");
  }
  return std::move(*module);
}

void drop_unused(llvm::Module& module) {
  for (llvm::Function& function : llvm::make_early_inc_range(module)) {
    if (function.isDeclaration() || function.getCallingConv() == llvm::CallingConv::PTX_Kernel) continue;
    function.setLinkage(llvm::Function::InternalLinkage);
    if (function.use_empty()) function.eraseFromParent();
  }
  for (llvm::GlobalVariable& variable : llvm::make_early_inc_range(module.globals())) {
    variable.removeDeadConstantUsers();
    if (variable.use_empty()) variable.eraseFromParent();
  }
}

/// `neg` and `abs` only change the sign, as on processors. Where denormals count as zero, LLVM chooses forms
/// of them that flush, and has no way to ask for the others.
std::string with_exact_signs(std::string ptx) {
  constexpr std::string_view kFlushing = ".ftz";
  for (size_t at = ptx.find(kFlushing); at != std::string::npos; at = ptx.find(kFlushing, at + 1)) {
    const std::string_view before = std::string_view(ptx).substr(0, at);
    if (before.ends_with("neg") || before.ends_with("abs")) ptx.erase(at, kFlushing.size());
  }
  return ptx;
}

}  // namespace

std::string emit_ptx(const plan::GpuPlan& plan, std::span<const int> kernels) {
  const Target& target = plan.plan.target;
  llvm::LLVMContext context;
  const std::unique_ptr<llvm::Module> module = make_module(context);
  prepare_module(*module, target);
  for (const int kernel : kernels)
    KernelEmitter(*module, plan.plan, plan.kernels[kernel]).run(kernel_symbol(kernel));
  drop_unused(*module);
  return with_exact_signs(compile_module(*module, target, Effort::Full, nullptr));
}

}  // namespace ferrule::codegen
