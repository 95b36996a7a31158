#include "runtime/gpu/cuda_memory.h"

#include <algorithm>
#include <bit>
#include <map>

#include "runtime/gpu/cuda_driver.h"

namespace ferrule::runtime::gpu {
namespace {

/// Whether the function succeeded. It throws unless the memory has run out.
bool found_room(const char* function, int status) {
  if (status != 0 && status != Driver::OutOfMemory) throw Driver::instance().error(function, status);
  return status == 0;
}

class Pool final : public CudaMemory {
 public:
  Pool(int device, void* stream) : stream_(stream) {
    // Otherwise the pool gives its free memory back at every wait.
    uint64_t threshold = ~uint64_t{0};
    cuda_.default_pool(&pool_, device);
    cuda_.set_pool_attribute(pool_, Driver::kPoolReleaseThreshold, &threshold);
  }

  void* allocate(size_t bytes) override {
    void* address = nullptr;
    return found_room(cuda_.allocate.name, cuda_.allocate.call(&address, bytes, stream_)) ? address : nullptr;
  }

  void release(void* address) override { cuda_.release(address, stream_); }

  void trim() override {
    cuda_.wait_for_stream(stream_);
    cuda_.trim_pool(pool_, 0);
  }

 private:
  const Driver& cuda_ = Driver::instance();
  void* const stream_;
  void* pool_ = nullptr;
};

/// A released block can be given out at once, since its next user's work comes later on the same stream.
class BlockCache final : public CudaMemory {
 public:
  explicit BlockCache(void* stream) : stream_(stream) {}

  void* allocate(size_t bytes) override {
    // There are eight sizes to each doubling.
    const size_t unit = std::max(std::bit_floor(bytes) / 8, kLeastBytes);
    bytes = (bytes + unit - 1) / unit * unit;
    void* address = nullptr;
    if (const auto found = free_.find(bytes); found != free_.end()) {
      address = free_.extract(found).mapped();
      free_bytes_ -= bytes;
    } else {
      // Blocks of sizes that never come again must not pile up.
      if (free_bytes_ > peak_bytes_) trim();
      if (!found_room(cuda_.allocate_unpooled.name, cuda_.allocate_unpooled.call(&address, bytes)))
        return nullptr;
    }
    used_.emplace(address, bytes);
    used_bytes_ += bytes;
    peak_bytes_ = std::max(peak_bytes_, used_bytes_);
    return address;
  }

  void release(void* address) override {
    const size_t bytes = used_.extract(address).mapped();
    used_bytes_ -= bytes;
    free_.emplace(bytes, address);
    free_bytes_ += bytes;
  }

  void trim() override {
    cuda_.wait_for_stream(stream_);
    while (!free_.empty()) {
      const auto block = free_.extract(free_.begin());
      free_bytes_ -= block.key();
      cuda_.release_unpooled(block.mapped());
    }
  }

 private:
  static constexpr size_t kLeastBytes = 512;

  const Driver& cuda_ = Driver::instance();
  void* const stream_;
  std::map<void*, size_t> used_;
  std::multimap<size_t, void*> free_;
  size_t used_bytes_ = 0;
  size_t free_bytes_ = 0;
  size_t peak_bytes_ = 0;
};

}  // namespace

std::unique_ptr<CudaMemory> open_memory(int device, void* stream) {
  int has_pools = 0;
  Driver::instance().device_attribute(&has_pools, Driver::HasMemoryPools, device);
  if (has_pools != 0) return std::make_unique<Pool>(device, stream);
  return std::make_unique<BlockCache>(stream);
}

}  // namespace ferrule::runtime::gpu
