// Translates a routine to LLVM IR, one instruction at a time.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <functional>

#include "kernel/routine.h"

namespace ferrule::codegen {

using LlvmBuilder = llvm::IRBuilder<>;

/// Emits at the builder's position. `address` gives each buffer's; `begin` and `end` are the trips of the
/// task loop, and may be null where there is none.
void emit_routine(LlvmBuilder& builder, const kernel::Routine& routine, const Target& target,
                  const std::function<llvm::Value*(int)>& address, llvm::Value* begin, llvm::Value* end);

/// The trips of the routine's task loop, an i64.
llvm::Value* emit_task_count(LlvmBuilder& builder, const kernel::Routine& routine, const Target& target,
                             const std::function<llvm::Value*(int)>& address);

/// Stack memory that lasts as long as the current function.
llvm::AllocaInst* add_local(LlvmBuilder& builder, int64_t bytes);
llvm::BasicBlock* add_block(LlvmBuilder& builder);
/// A null condition always holds.
void emit_if(LlvmBuilder& builder, llvm::Value* condition, const std::function<void()>& body);
/// Among the threads of a GPU's block.
llvm::Value* emit_barrier(LlvmBuilder& builder);

}  // namespace ferrule::codegen
