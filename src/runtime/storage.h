// Memory for arrays and arenas.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace ferrule::runtime {

inline constexpr int64_t kStorageAlignment = 64;

/// Large blocks that are freed go to a bounded cache, because touching fresh pages costs more than most
/// kernels do.
class Storage {
 public:
  /// Uninitialised, aligned to kStorageAlignment and never null. Throws ResourceExhausted.
  /// One that `is_sparse` will be touched only here and there, and so gets no huge pages.
  explicit Storage(int64_t bytes, bool is_sparse = false);
  enum class Access : uint8_t { Read, Write };
  /// Someone else's memory. `release` runs on destruction.
  Storage(const void* data, std::function<void()> release, Access access = Access::Read);
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage();

  std::byte* data() const { return data_; }
  bool is_borrowed() const { return block_ == nullptr && access_ == Access::Read; }

 private:
  std::byte* data_ = nullptr;
  void* block_ = nullptr;
  /// As asked for; zero for someone else's memory.
  int64_t bytes_ = 0;
  /// Zero where the block comes from malloc.
  int64_t mapped_bytes_ = 0;
  std::function<void()> release_;
  Access access_ = Access::Read;
};

/// Of all the Storage that has memory of its own, in the sizes that were asked for.
struct StorageUse {
  int64_t bytes = 0;
  int64_t peak_bytes = 0;
  int64_t allocations = 0;
  int64_t largest_allocation = 0;
  /// The memory of the machine or container.
  int64_t limit = 0;
};

StorageUse storage_use();
/// Forgets all but what is in use now.
void restart_storage_use();

/// The bytes in freed blocks that wait for reuse, and the most there can be.
int64_t cached_storage_bytes();
int64_t storage_cache_limit();

}  // namespace ferrule::runtime
