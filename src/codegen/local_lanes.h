// Reads fixed lanes of a small local array by shuffling all of it.
#pragma once

#include "codegen/emit_routine.h"

namespace ferrule::codegen {

/// A masked load or a gather would keep the array in memory, and wait there for the stores that it straddles.
/// Null unless `base` is a small local and the rest are constants. `mask` and `lane_offsets` may be null.
/// Lanes that are masked out are zero.
llvm::Value* shuffle_local(LlvmBuilder& builder, llvm::Value* base, llvm::Type* type, llvm::Value* offset,
                           llvm::Value* mask, llvm::Value* lane_offsets);

}  // namespace ferrule::codegen
