#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>

namespace ferrule::runtime::cpu {

/// Uninitialised, 64-byte aligned memory for the length of a scope. Each thread keeps the blocks that it has
/// used, unless they are huge, so a call that runs again neither allocates nor faults in pages.
class Scratch {
 public:
  /// Throws ResourceExhausted.
  explicit Scratch(int64_t bytes);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  template <typename T = void>
  T* data() const {
    return static_cast<T*>(block_.memory.get());
  }

  struct Block {
    struct Free {
      void operator()(void* memory) const { std::free(memory); }
    };
    std::unique_ptr<void, Free> memory;
    int64_t bytes = 0;
  };

 private:
  Block block_;
};

}  // namespace ferrule::runtime::cpu
