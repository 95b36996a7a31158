#include "codegen/emit_module.h"

#include <llvm/IR/Module.h>

#include <cmath>
#include <cstddef>

#include "codegen/emit_routine.h"
#include "codegen/symbols.h"
#include "kernel/cpu_schedule.h"
#include "runtime/abi.h"

namespace ferrule::codegen {
namespace {

using llvm::Value;
using plan::BufferId;
using plan::Step;

llvm::Function* declare(llvm::Module& module, const std::string& name, llvm::Type* result,
                        llvm::ArrayRef<llvm::Type*> parameters) {
  return llvm::cast<llvm::Function>(
      module.getOrInsertFunction(name, llvm::FunctionType::get(result, parameters, false)).getCallee());
}

/// Its type is abi::Task.
llvm::Function* declare_kernel(llvm::Module& module, LlvmBuilder& b, int kernel) {
  return declare(module, kernel_symbol(kernel), b.getVoidTy(),
                 {b.getPtrTy(), b.getInt64Ty(), b.getInt64Ty()});
}

/// The first part is an abi::EntryPoint, and the body of a Strips an abi::Strip. The others take the scratch
/// too.
llvm::Function* declare_part(llvm::Module& module, LlvmBuilder& b, const FunctionLayout& layout, int part) {
  std::vector<llvm::Type*> parameters(part == 0 ? 2 : 3, b.getPtrTy());
  if (layout.parts[part].strips) parameters.push_back(b.getInt64Ty());
  return declare(module, part_symbol(part), b.getInt32Ty(), parameters);
}

Value* offset_by(LlvmBuilder& b, Value* pointer, int64_t bytes) {
  return b.CreateConstInBoundsGEP1_64(b.getInt8Ty(), pointer, bytes);
}

/// Loads something that does not change while the function runs.
Value* load_fixed(LlvmBuilder& b, llvm::Type* type, Value* base, int64_t offset) {
  llvm::LoadInst* load = b.CreateLoad(type, offset_by(b, base, offset));
  load->setMetadata(llvm::LLVMContext::MD_invariant_load, llvm::MDNode::get(b.getContext(), {}));
  return load;
}

/// Exchanges the contents of two arrays.
void exchange(LlvmBuilder& b, Value* first, Value* second, int64_t bytes) {
  constexpr int64_t kBlock = 64;
  const auto exchange_at = [&](Value* offset, int64_t size) {
    llvm::Type* type = llvm::FixedVectorType::get(b.getInt8Ty(), size);
    Value* at[] = {b.CreateInBoundsPtrAdd(first, offset), b.CreateInBoundsPtrAdd(second, offset)};
    Value* values[] = {b.CreateAlignedLoad(type, at[0], llvm::Align(1)),
                       b.CreateAlignedLoad(type, at[1], llvm::Align(1))};
    for (const int side : {0, 1}) b.CreateAlignedStore(values[1 - side], at[side], llvm::Align(1));
  };
  const int64_t whole = bytes / kBlock * kBlock;
  if (bytes > whole) exchange_at(b.getInt64(whole), bytes - whole);
  if (whole == 0) return;
  llvm::BasicBlock* before = b.GetInsertBlock();
  llvm::BasicBlock* loop = add_block(b);
  llvm::BasicBlock* after = add_block(b);
  b.CreateBr(loop);
  b.SetInsertPoint(loop);
  llvm::PHINode* offset = b.CreatePHI(b.getInt64Ty(), 2);
  exchange_at(offset, kBlock);
  Value* next = b.CreateAdd(offset, b.getInt64(kBlock));
  offset->addIncoming(b.getInt64(0), before);
  offset->addIncoming(next, loop);
  b.CreateCondBr(b.CreateICmpEQ(next, b.getInt64(whole)), after, loop);
  b.SetInsertPoint(after);
}

void emit_kernel(llvm::Module& module, const plan::Plan& plan, int kernel) {
  LlvmBuilder b(module.getContext());
  llvm::Function* function = declare_kernel(module, b, kernel);
  b.SetInsertPoint(llvm::BasicBlock::Create(b.getContext(), "", function));
  const auto address = [&](int buffer) {
    return b.CreateLoad(b.getPtrTy(), offset_by(b, function->getArg(0), buffer * sizeof(void*)));
  };
  emit_routine(b, plan.kernels[kernel].routine, plan.target, address, function->getArg(1),
               function->getArg(2));
  b.CreateRetVoid();
}

/// The trips of a kernel's task loop that are worth handing to another thread.
int64_t grain_of(const plan::PlannedKernel& kernel) {
  return static_cast<int64_t>(std::ceil(kernel.routine.task_loop()->usual_trips() * kernel::kTaskWork /
                                        std::max(kernel.estimate.work, kernel::kTaskWork)));
}

class PartEmitter {
 public:
  PartEmitter(llvm::Module& module, const plan::Plan& plan, const FunctionLayout& layout,
              const TracedSteps& traced, int part)
      : module_(module),
        plan_(plan),
        layout_(layout),
        traced_(traced),
        part_(part),
        b_(module.getContext()) {}

  void run() {
    const Part& part = layout_.parts[part_];
    llvm::Function* function = declare_part(module_, b_, layout_, part_);
    context_ = function->getArg(0);
    table_ = function->getArg(1);
    b_.SetInsertPoint(llvm::BasicBlock::Create(b_.getContext(), "", function));
    arena_ = table_entry(plan_.argument_count + plan_.result_aliases.size() + plan_.constants.size());
    scratch_ =
        part_ == 0 ? llvm::Constant::getNullValue(b_.getPtrTy()) : static_cast<Value*>(function->getArg(2));
    if (part.strips)
      b_.CreateStore(b_.CreateTrunc(function->getArg(3), b_.getInt32Ty()), home(part.strips->buffers[0]));
    for (BufferId id = 0; (part_ == 0 || part.strips) && id < plan_.buffers.size(); ++id) {
      const plan::PlannedBuffer& buffer = plan_.buffers[id];
      if (buffer.address_cell >= 0 && (buffer.space == plan::PlannedBuffer::Scratch) == (part_ != 0))
        b_.CreateStore(home(id), cell(id));
    }
    for (const Local& local : part.locals) {
      locals_[local.buffer] = add_local(b_, bytes(local.buffer));
      if (local.copies_in) copy(home(local.buffer), locals_[local.buffer], bytes(local.buffer));
    }
    emit_steps(part.steps, part.in_loop);
    for (const Local& local : part.locals) {
      if (local.copies_out) copy(locals_[local.buffer], home(local.buffer), bytes(local.buffer));
    }
    b_.CreateRet(b_.getInt32(abi::Ok));
  }

 private:
  // Addresses.

  int64_t bytes(BufferId id) const { return plan_.buffers[id].bytes; }
  Value* table_entry(int64_t position) {
    return load_fixed(b_, b_.getPtrTy(), table_, position * sizeof(void*));
  }
  Value* cell(BufferId id) { return home(plan_.buffers[id].address_cell); }

  Value* home(BufferId id) {
    const plan::PlannedBuffer& buffer = plan_.buffers[id];
    switch (buffer.space) {
      case plan::PlannedBuffer::Argument: return table_entry(buffer.index);
      case plan::PlannedBuffer::Result: return table_entry(plan_.argument_count + buffer.index);
      case plan::PlannedBuffer::Constant:
        return table_entry(plan_.argument_count + plan_.result_aliases.size() + buffer.index);
      case plan::PlannedBuffer::Scratch: return offset_by(b_, scratch_, buffer.index);
      case plan::PlannedBuffer::Arena: break;
    }
    return offset_by(b_, arena_, buffer.index);
  }

  Value* address(BufferId id) {
    if (const auto local = locals_.find(id); local != locals_.end()) return local->second;
    return plan_.buffers[id].address_cell < 0 ? home(id) : b_.CreateLoad(b_.getPtrTy(), cell(id));
  }

  /// An array of the step's addresses. All steps of the function use the same one.
  Value* address_list(const Step& step) {
    if (!list_) list_ = add_local(b_, sizeof(void*));
    list_length_ = std::max(list_length_, step.buffers.size());
    list_->setAllocatedType(llvm::ArrayType::get(b_.getPtrTy(), list_length_));
    for (size_t i = 0; i < step.buffers.size(); ++i)
      b_.CreateStore(address(step.buffers[i]), offset_by(b_, list_, i * sizeof(void*)));
    return list_;
  }

  void copy(Value* from, Value* to, int64_t size) {
    b_.CreateMemCpy(to, llvm::Align(1), from, llvm::Align(1), size);
  }

  // Calls.

  Value* call_service(size_t field, llvm::Type* result, std::vector<Value*> arguments) {
    arguments.insert(arguments.begin(), context_);
    std::vector<llvm::Type*> types;
    for (Value* argument : arguments) types.push_back(argument->getType());
    return b_.CreateCall(llvm::FunctionType::get(result, types, false),
                         load_fixed(b_, b_.getPtrTy(), context_, field), arguments);
  }

  void return_if(Value* condition, Value* status) {
    llvm::BasicBlock* next = add_block(b_);
    if (!status_) {
      LlvmBuilder exit(add_block(b_));
      exit.CreateRet(status_ = exit.CreatePHI(b_.getInt32Ty(), 2));
    }
    status_->addIncoming(status, b_.GetInsertBlock());
    b_.CreateCondBr(condition, status_->getParent(), next);
    b_.SetInsertPoint(next);
  }

  void check(Value* status) { return_if(b_.CreateIsNotNull(status), status); }

  /// A call inside a loop's function would keep its variables on the stack throughout, as no vector register
  /// survives one.
  bool is_traced_by_caller(int part) const {
    return part != 0 && !layout_.parts[part].strips && layout_.parts[part].steps.size() == 1;
  }

  void trace(const Step& step, bool is_end) {
    const auto number = traced_.find(&step);
    if (number == traced_.end() || (is_traced_by_caller(part_) && &step == layout_.parts[part_].steps.data()))
      return;
    call_service(offsetof(abi::Context, trace), b_.getVoidTy(),
                 {b_.getInt32(number->second), b_.getInt32(is_end)});
  }

  // Steps.

  void emit_steps(std::span<const Step> steps, bool in_loop) {
    for (size_t i = 0; i < steps.size(); ++i) {
      if (const int callee = layout_.callee_at(steps[i], part_); callee >= 0) {
        if (is_traced_by_caller(callee)) trace(steps[i], false);
        check(b_.CreateCall(declare_part(module_, b_, layout_, callee), {context_, table_, scratch_}));
        if (is_traced_by_caller(callee)) trace(steps[i], true);
        i += layout_.parts[callee].steps.size() - 1;
        continue;
      }
      trace(steps[i], false);
      emit_step(steps[i], in_loop);
      trace(steps[i], true);
    }
  }

  void emit_step(const Step& step, bool in_loop) {
    switch (step.kind) {
      case Step::Launch: return emit_launch(step, in_loop);
      case Step::Call: return emit_call(step);
      case Step::Copy: {
        Value* from = address(step.buffers[0]);
        return copy(from, address(step.buffers[1]), bytes(step.buffers[0]));
      }
      case Step::While: return emit_while(step);
      case Step::Case: return emit_case(step, in_loop);
      case Step::Strips:
        return check(call_service(offsetof(abi::Context, run_strips), b_.getInt32Ty(),
                                  {declare_part(module_, b_, layout_, layout_.strip_parts.at(&step)), table_,
                                   b_.getInt64(step.index), b_.getInt64(plan_.scratch_bytes)}));
    }
  }

  void emit_call(const Step& step) {
    Value* buffers = address_list(step);
    Value* epilogue =
        step.epilogue ? describe_epilogue(step, buffers) : llvm::Constant::getNullValue(b_.getPtrTy());
    check(call_service(offsetof(abi::Context, call), b_.getInt32Ty(),
                       {b_.getInt32(step.index), buffers, epilogue}));
  }

  /// Fills the function's one abi::Epilogue.
  Value* describe_epilogue(const Step& call, Value* buffers) {
    const plan::Epilogue& epilogue = *call.epilogue;
    if (!epilogue_) epilogue_ = add_local(b_, sizeof(abi::Epilogue));
    const auto set = [&](size_t field, Value* value) {
      b_.CreateStore(value, offset_by(b_, epilogue_, field));
    };
    set(offsetof(abi::Epilogue, task), declare_kernel(module_, b_, epilogue.kernel));
    set(offsetof(abi::Epilogue, buffers), offset_by(b_, buffers, epilogue.first_buffer * sizeof(void*)));
    set(offsetof(abi::Epilogue, result), address(call.buffers[epilogue.first_buffer - 1]));
    set(offsetof(abi::Epilogue, element_bytes), b_.getInt64(epilogue.element_bytes));
    set(offsetof(abi::Epilogue, rows), b_.getInt64(epilogue.rows));
    set(offsetof(abi::Epilogue, columns), b_.getInt64(epilogue.columns));
    set(offsetof(abi::Epilogue, width), b_.getInt64(epilogue.width));
    set(offsetof(abi::Epilogue, grain), b_.getInt64(grain_of(plan_.kernels[epilogue.kernel])));
    return epilogue_;
  }

  void emit_launch(const Step& step, bool in_loop) {
    const kernel::Routine& routine = plan_.kernels[step.index].routine;
    const auto buffer_address = [&](int buffer) { return address(step.buffers[buffer]); };
    if (in_loop && layout_.is_inlined[step.index])
      return emit_routine(b_, routine, plan_.target, buffer_address, nullptr, nullptr);
    llvm::Function* kernel = declare_kernel(module_, b_, step.index);
    if (!routine.task_loop()) {
      b_.CreateCall(kernel, {address_list(step), b_.getInt64(0), b_.getInt64(0)});
      return;
    }
    call_service(offsetof(abi::Context, parallel_for), b_.getVoidTy(),
                 {kernel, address_list(step), emit_task_count(b_, routine, plan_.target, buffer_address),
                  b_.getInt64(grain_of(plan_.kernels[step.index]))});
  }

  void swap_addresses(BufferId a, BufferId b) {
    Value* first = address(a);
    b_.CreateStore(address(b), cell(a));
    b_.CreateStore(first, cell(b));
  }

  void emit_while(const Step& step) {
    const std::vector<BufferId>& buffers = step.buffers;
    std::vector<Value*> homes;
    for (size_t i = 1; i < buffers.size(); i += 2) homes.push_back(address(buffers[i]));
    Value* interrupts = load_fixed(b_, b_.getPtrTy(), context_, offsetof(abi::Context, interrupts));
    Value* at_start = load_fixed(b_, b_.getInt32Ty(), context_, offsetof(abi::Context, interrupts_at_start));
    llvm::BasicBlock* head = add_block(b_);
    b_.CreateBr(head);
    b_.SetInsertPoint(head);
    emit_steps(step.bodies[0], true);
    llvm::BasicBlock* body = add_block(b_);
    llvm::BasicBlock* after = add_block(b_);
    b_.CreateCondBr(b_.CreateIsNotNull(b_.CreateLoad(b_.getInt8Ty(), address(buffers[0]))), body, after);

    b_.SetInsertPoint(body);
    return_if(b_.CreateICmpNE(b_.CreateLoad(b_.getInt32Ty(), interrupts, true), at_start),
              b_.getInt32(abi::Interrupted));
    emit_steps(step.bodies[1], true);
    for (size_t i = 1; i < buffers.size(); i += 2) swap_addresses(buffers[i], buffers[i + 1]);
    b_.CreateBr(head);

    b_.SetInsertPoint(after);
    for (size_t begin = 1, end = 3; begin < buffers.size(); begin = end, end += 2) {
      while (end < buffers.size() && buffers[end] == buffers[end - 1]) end += 2;
      return_home(std::span(buffers).subspan(begin, end - begin), homes[begin / 2],
                  std::ranges::count(step.spares, buffers[end - 1]) > 0);
    }
  }

  /// Undoes the trades of a chain of pairs, with the values moving too, until the first buffer is at home.
  void return_home(std::span<const BufferId> pairs, Value* home, bool ends_in_spare) {
    llvm::BasicBlock* head = add_block(b_);
    llvm::BasicBlock* away = add_block(b_);
    llvm::BasicBlock* after = add_block(b_);
    b_.CreateBr(head);
    b_.SetInsertPoint(head);
    b_.CreateCondBr(b_.CreateICmpEQ(address(pairs[0]), home), after, away);
    b_.SetInsertPoint(away);
    for (size_t i = pairs.size(); i > 0; i -= 2) {
      Value* first = address(pairs[i - 2]);
      Value* second = address(pairs[i - 1]);
      const int64_t size = bytes(pairs[0]);
      ends_in_spare&& i == pairs.size() ? copy(first, second, size) : exchange(b_, first, second, size);
      swap_addresses(pairs[i - 2], pairs[i - 1]);
    }
    b_.CreateBr(head);
    b_.SetInsertPoint(after);
  }

  void emit_case(const Step& step, bool in_loop) {
    Value* index = b_.CreateAlignedLoad(b_.getInt32Ty(), address(step.buffers[0]), llvm::Align(4));
    llvm::BasicBlock* last = add_block(b_);
    llvm::BasicBlock* after = add_block(b_);
    llvm::SwitchInst* choice = b_.CreateSwitch(index, last);
    for (size_t i = 0; i < step.bodies.size(); ++i) {
      llvm::BasicBlock* branch = i + 1 == step.bodies.size() ? last : add_block(b_);
      if (branch != last) choice->addCase(b_.getInt32(i), branch);
      b_.SetInsertPoint(branch);
      emit_steps(step.bodies[i], in_loop);
      b_.CreateBr(after);
    }
    b_.SetInsertPoint(after);
  }

  llvm::Module& module_;
  const plan::Plan& plan_;
  const FunctionLayout& layout_;
  const TracedSteps& traced_;
  const int part_;
  LlvmBuilder b_;
  Value* context_ = nullptr;
  Value* table_ = nullptr;
  Value* arena_ = nullptr;
  Value* scratch_ = nullptr;
  llvm::AllocaInst* list_ = nullptr;
  size_t list_length_ = 1;
  Value* epilogue_ = nullptr;
  /// What the one exit for failures returns.
  llvm::PHINode* status_ = nullptr;
  std::unordered_map<BufferId, Value*> locals_;
};

}  // namespace

std::string emit_module(const plan::Plan& plan, const FunctionLayout& layout, const TracedSteps& traced,
                        const ModuleContents& contents, std::string* listing) {
  llvm::LLVMContext context;
  llvm::Module module("ferrule", context);
  prepare_module(module, plan.target);
  for (int kernel : contents.kernels) emit_kernel(module, plan, kernel);
  for (int part : contents.parts) PartEmitter(module, plan, layout, traced, part).run();
  return compile_module(module, plan.target, contents.effort, listing);
}

}  // namespace ferrule::codegen
