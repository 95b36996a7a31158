#include "runtime/cpu/kept_weights.h"

#include "runtime/interning.h"

namespace ferrule::runtime::cpu {

std::shared_ptr<Storage> KeptWeights::get(int64_t form, int64_t bytes,
                                          const std::function<bool(std::byte*)>& pack) {
  const std::lock_guard turn(packing_);
  if (const auto found = copies_.find(form); found != copies_.end()) return found->second;
  auto fresh = std::make_shared<Storage>(bytes);
  std::shared_ptr<Storage> kept = pack(fresh->data()) ? intern(std::move(fresh), bytes) : nullptr;
  const std::lock_guard lock(mutex_);
  return copies_[form] = std::move(kept);
}

bool KeptWeights::has(int64_t form) {
  const std::lock_guard lock(mutex_);
  return copies_.contains(form);
}

}  // namespace ferrule::runtime::cpu
