#include "codegen/local_lanes.h"

#include <optional>
#include <vector>

namespace ferrule::codegen {
namespace {

constexpr uint64_t kMaxBytes = 256;

/// A lane of a constant vector, or a constant scalar.
std::optional<int64_t> number_at(llvm::Value* value, int lane) {
  auto* constant = llvm::dyn_cast<llvm::Constant>(value);
  if (constant && value->getType()->isVectorTy()) constant = constant->getAggregateElement(lane);
  const auto* number = llvm::dyn_cast_or_null<llvm::ConstantInt>(constant);
  return number ? std::optional(number->getSExtValue()) : std::nullopt;
}

}  // namespace

llvm::Value* shuffle_local(LlvmBuilder& builder, llvm::Value* base, llvm::Type* type, llvm::Value* offset,
                           llvm::Value* mask, llvm::Value* lane_offsets) {
  const auto* local = llvm::dyn_cast<llvm::AllocaInst>(base);
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(type);
  const std::optional<int64_t> first = number_at(offset, 0);
  if (!local || !vector || !first) return nullptr;
  const uint64_t bytes = local->getAllocatedType()->getArrayNumElements();
  const int count = static_cast<int>(bytes * 8 / vector->getScalarSizeInBits());
  if (bytes > kMaxBytes || count == 0) return nullptr;

  std::vector<int> picks;
  for (int lane = 0; lane < vector->getNumElements(); ++lane) {
    const std::optional<int64_t> is_read = mask ? number_at(mask, lane) : 1;
    const std::optional<int64_t> step = lane_offsets ? number_at(lane_offsets, lane) : lane;
    if (!is_read || !step) return nullptr;
    const int64_t position = *first + *step;
    picks.push_back(*is_read != 0 && position >= 0 && position < count ? static_cast<int>(position) : count);
  }
  llvm::Type* whole = llvm::FixedVectorType::get(vector->getElementType(), count);
  return builder.CreateShuffleVector(builder.CreateAlignedLoad(whole, base, local->getAlign()),
                                     llvm::Constant::getNullValue(whole), picks);
}

}  // namespace ferrule::codegen
