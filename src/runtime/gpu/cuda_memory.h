// Device memory that is taken and released in the order of one stream.
#pragma once

#include <cstddef>
#include <memory>

namespace ferrule::runtime::gpu {

/// The GPU's context must be current in every call, and one call runs at a time.
class CudaMemory {
 public:
  virtual ~CudaMemory() = default;

  /// Null where the GPU has no room.
  virtual void* allocate(size_t bytes) = 0;
  /// Work that is on the stream may still use it.
  virtual void release(void* address) = 0;
  /// Waits for the stream, and gives back all that is kept for reuse.
  virtual void trim() = 0;
};

/// The driver's default pool, or on a GPU without pools, as virtual ones often are, a cache of blocks.
std::unique_ptr<CudaMemory> open_memory(int device, void* stream);

}  // namespace ferrule::runtime::gpu
