// Keeps long vectors of odd lengths in vector registers from one basic block to the next.
#pragma once

namespace llvm {
class Function;
}

namespace ferrule::codegen {

/// Inside a block LLVM rounds a vector up to a power of two. Between blocks, as in a loop's state, it passes
/// one that is longer than a register as separate scalars, which costs ten times the code. This pads such
/// vectors where they leave a block, and cuts them where they arrive. Optimising would undo it.
void pad_vectors(llvm::Function& function, int register_bytes);

}  // namespace ferrule::codegen
