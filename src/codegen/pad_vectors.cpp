#include "codegen/pad_vectors.h"

#include <llvm/IR/IRBuilder.h>

#include <bit>
#include <numeric>
#include <vector>

namespace ferrule::codegen {
namespace {

using llvm::Instruction;
using llvm::PHINode;
using llvm::Value;

unsigned lanes_of(const Value* value) {
  return llvm::cast<llvm::FixedVectorType>(value->getType())->getNumElements();
}

bool needs_padding(const Instruction& value, int register_bytes) {
  return value.getType()->isVectorTy() && !std::has_single_bit(lanes_of(&value)) &&
         value.getType()->getPrimitiveSizeInBits().getFixedValue() > 8 * register_bytes;
}

Value* resize(llvm::IRBuilder<>& b, Value* vector, unsigned lanes) {
  std::vector<int> pattern(std::min(lanes, lanes_of(vector)));
  std::iota(pattern.begin(), pattern.end(), 0);
  pattern.resize(lanes, llvm::PoisonMaskElem);
  return b.CreateShuffleVector(vector, pattern);
}

class Padder {
 public:
  explicit Padder(llvm::LLVMContext& context) : b_(context) {}

  /// Gives the users in other blocks, and all those of a phi, a cut of the padded value.
  void reroute(Instruction* value) {
    llvm::SmallDenseMap<llvm::BasicBlock*, Value*> cuts;
    llvm::SmallVector<llvm::Use*> uses(llvm::make_pointer_range(value->uses()));
    for (llvm::Use* use : uses) {
      auto* user = llvm::cast<Instruction>(use->getUser());
      llvm::BasicBlock* block = user->getParent();
      if (llvm::isa<PHINode>(user) || (block == value->getParent() && !llvm::isa<PHINode>(value))) continue;
      Value*& cut = cuts[block];
      if (!cut) {
        Value* whole = padded(value);
        b_.SetInsertPoint(block->getFirstInsertionPt());
        cut = resize(b_, whole, lanes_of(value));
      }
      use->set(cut);
    }
  }

  /// For a phi that has been rerouted, so that only other phis use it.
  void connect(PHINode* phi) {
    auto* whole = llvm::cast<PHINode>(padded(phi));
    for (unsigned i = 0; i < phi->getNumIncomingValues(); ++i)
      whole->addIncoming(padded(phi->getIncomingValue(i)), phi->getIncomingBlock(i));
  }

 private:
  Value* padded(Value* value) {
    Value*& whole = padded_[value];
    if (whole) return whole;
    const unsigned lanes = std::bit_ceil(lanes_of(value));
    if (auto* phi = llvm::dyn_cast<PHINode>(value)) {
      b_.SetInsertPoint(phi);
      return whole = b_.CreatePHI(llvm::FixedVectorType::get(phi->getType()->getScalarType(), lanes), 2);
    }
    // Anything else is a constant, which folds.
    if (auto* instruction = llvm::dyn_cast<Instruction>(value)) b_.SetInsertPoint(instruction->getNextNode());
    return whole = resize(b_, value, lanes);
  }

  llvm::IRBuilder<> b_;
  llvm::DenseMap<Value*, Value*> padded_;
};

}  // namespace

void pad_vectors(llvm::Function& function, int register_bytes) {
  std::vector<Instruction*> values;
  std::vector<PHINode*> phis;
  for (llvm::BasicBlock& block : function) {
    for (Instruction& value : block) {
      if (!needs_padding(value, register_bytes)) continue;
      values.push_back(&value);
      if (auto* phi = llvm::dyn_cast<PHINode>(&value)) phis.push_back(phi);
    }
  }
  Padder padder(function.getContext());
  for (Instruction* value : values) padder.reroute(value);
  for (PHINode* phi : phis) padder.connect(phi);
  for (PHINode* phi : phis) phi->dropAllReferences();
  for (PHINode* phi : phis) phi->eraseFromParent();
}

}  // namespace ferrule::codegen
