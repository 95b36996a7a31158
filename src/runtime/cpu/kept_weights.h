#pragma once

#include <functional>
#include <map>
#include <memory>

#include "base/fork.h"
#include "runtime/storage.h"

namespace ferrule::runtime::cpu {

/// As `std::call_once`, with Ferrule's own mutex.
class Once {
 public:
  template <typename Work>
  void operator()(const Work& work) {
    if (is_done_) return;
    const std::lock_guard turn(mutex_);
    if (!is_done_) work();
    is_done_ = true;
  }

 private:
  std::atomic<bool> is_done_ = false;
  TurnMutex mutex_;
};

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
