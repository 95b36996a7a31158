#pragma once

#include <functional>
#include <map>
#include <memory>

#include "base/fork.h"
#include "runtime/storage.h"

namespace ferrule::runtime::cpu {

/// The packed copies of a call's constant operand. With run-time sizes, the calls for all shapes share them.
class KeptWeights {
 public:
  /// `form` tells the copies apart. The first to ask for one has `pack` write it. It is null where that
  /// returns false.
  std::shared_ptr<Storage> get(int64_t form, int64_t bytes, const std::function<bool(std::byte*)>& pack);
  bool has(int64_t form);

 private:
  TurnMutex packing_;
  BriefMutex mutex_;
  std::map<int64_t, std::shared_ptr<Storage>> copies_;
};

}  // namespace ferrule::runtime::cpu
