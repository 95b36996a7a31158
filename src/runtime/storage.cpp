#include "runtime/storage.h"

#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "base/error.h"
#include "base/fork.h"
#include "base/spare_memory.h"
#include "base/type.h"
#include "runtime/control_group.h"

namespace ferrule::runtime {
namespace {

/// Below this malloc recycles memory by itself.
constexpr int64_t kSmallestMapping = int64_t{64} << 10;
constexpr int64_t kHugePage = int64_t{2} << 20;
/// Arrays start at different offsets into their first page, or the streams of one kernel would all fall
/// into the same cache sets.
constexpr int64_t kColours = 8;
constexpr int64_t kColourStep = 7 * kStorageAlignment;

int64_t round_up(int64_t value, int64_t step) { return ceil_div(value, step) * step; }

std::byte* align_up(void* address, int64_t step) {
  return static_cast<std::byte*>(address) + (-reinterpret_cast<uintptr_t>(address) & (step - 1));
}

int64_t machine_bytes() {
  static const int64_t bytes = [] {
    struct sysinfo info{};
    return sysinfo(&info) == 0 ? static_cast<int64_t>(info.totalram + info.totalswap) * info.mem_unit
                               : int64_t{1} << 46;
  }();
  return bytes;
}

/// Eight sizes for each power of two, so that arrays of similar sizes share blocks.
int64_t size_class(int64_t bytes) {
  static const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t step = std::max<int64_t>(std::bit_floor<uint64_t>(bytes) / 8, page);
  return round_up(bytes, step) + round_up(kColours * kColourStep, page);
}

/// Null on failure.
void* map_pages(int64_t bytes, bool is_sparse) {
  const int64_t slack = bytes >= kHugePage ? kHugePage : 0;
  void* mapping = mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  if (slack == 0) return mapping;
  std::byte* block = align_up(mapping, kHugePage);
  const int64_t head = block - static_cast<std::byte*>(mapping);
  if (head > 0) munmap(mapping, head);
  munmap(block + bytes, slack - head);
  madvise(block, bytes, is_sparse ? MADV_NOHUGEPAGE : MADV_HUGEPAGE);
  return block;
}

class BlockCache {
 public:
  /// Never destroyed: other threads may free arrays while the process exits.
  static BlockCache& instance() {
    static auto* cache = new BlockCache;
    return *cache;
  }

  /// Prefers the block freed last, which is the likeliest to be in the processor's caches.
  void* take(int64_t bytes) {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find(blocks_.rbegin(), blocks_.rend(), bytes, &Block::bytes);
    if (found == blocks_.rend()) return nullptr;
    void* address = found->address;
    blocks_.erase(std::next(found).base());
    bytes_ -= bytes;
    return address;
  }

  void put(void* address, int64_t bytes) {
    const int64_t limit = storage_cache_limit();
    if (bytes > limit) {
      munmap(address, bytes);
      return;
    }
    const std::lock_guard lock(mutex_);
    while (blocks_.size() == kMostBlocks || bytes_ + bytes > limit) drop_oldest();
    blocks_.push_back({address, bytes});
    bytes_ += bytes;
  }

  /// Returns whether there was anything.
  bool clear() {
    const std::lock_guard lock(mutex_);
    const bool had_blocks = !blocks_.empty();
    while (!blocks_.empty()) drop_oldest();
    return had_blocks;
  }

  int64_t bytes() {
    const std::lock_guard lock(mutex_);
    return bytes_;
  }

 private:
  struct Block {
    void* address;
    int64_t bytes;
  };
  static constexpr size_t kMostBlocks = 1024;

  BlockCache() {
    blocks_.reserve(kMostBlocks);
    set_spare_memory_releaser([] { return instance().clear(); });
  }

  void drop_oldest() {
    munmap(blocks_.front().address, blocks_.front().bytes);
    bytes_ -= blocks_.front().bytes;
    blocks_.erase(blocks_.begin());
  }

  BriefMutex mutex_;
  std::vector<Block> blocks_;
  int64_t bytes_ = 0;
};

/// Threads share these, so they have a cache line to themselves.
struct alignas(kStorageAlignment) Counters {
  void add(int64_t added) {
    allocations.fetch_add(1, std::memory_order_relaxed);
    raise(peak_bytes, bytes.fetch_add(added, std::memory_order_relaxed) + added);
    raise(largest_allocation, added);
  }

  static void raise(std::atomic<int64_t>& most, int64_t value) {
    for (int64_t seen = most; seen < value && !most.compare_exchange_weak(seen, value);) {
    }
  }

  std::atomic<int64_t> bytes = 0;
  std::atomic<int64_t> peak_bytes = 0;
  std::atomic<int64_t> allocations = 0;
  std::atomic<int64_t> largest_allocation = 0;
};

Counters counters;

int64_t usable_bytes() {
  static const int64_t bytes = std::min(machine_bytes(), read_quota().memory_bytes);
  return bytes;
}

[[noreturn]] void fail_to_allocate(int64_t bytes) {
  fail(Code::ResourceExhausted, "out of memory: cannot allocate ", bytes, " bytes on a machine with ",
       machine_bytes());
}

}  // namespace

Storage::Storage(int64_t bytes, bool is_sparse) : bytes_(bytes) {
  if (bytes < 0 || bytes > machine_bytes()) fail_to_allocate(bytes);
  if (bytes < kSmallestMapping) {
    // Several times faster than aligned_alloc, which bypasses malloc's per-thread cache.
    block_ = allocate_with_spare([&] { return std::malloc(bytes + kStorageAlignment); });
    if (!block_) fail_to_allocate(bytes);
    data_ = align_up(block_, kStorageAlignment);
    counters.add(bytes);
    return;
  }
  BlockCache& cache = BlockCache::instance();
  mapped_bytes_ = size_class(bytes);
  block_ = cache.take(mapped_bytes_);
  if (!block_) block_ = allocate_with_spare([&] { return map_pages(mapped_bytes_, is_sparse); });
  if (!block_) fail_to_allocate(bytes);
  static std::atomic<uint32_t> allocations = 0;
  data_ = static_cast<std::byte*>(block_) + allocations++ % kColours * kColourStep;
  counters.add(bytes);
}

Storage::Storage(const void* data, std::function<void()> release, Access access)
    : data_(static_cast<std::byte*>(const_cast<void*>(data))),
      release_(std::move(release)),
      access_(access) {}

Storage::~Storage() {
  if (release_) release_();
  if (bytes_ > 0) counters.bytes.fetch_sub(bytes_, std::memory_order_relaxed);
  if (mapped_bytes_ > 0) {
    BlockCache::instance().put(block_, mapped_bytes_);
  } else {
    std::free(block_);
  }
}

StorageUse storage_use() {
  return {counters.bytes, counters.peak_bytes, counters.allocations, counters.largest_allocation,
          usable_bytes()};
}

void restart_storage_use() {
  counters.peak_bytes = counters.bytes.load();
  counters.allocations = 0;
  counters.largest_allocation = 0;
}

int64_t cached_storage_bytes() { return BlockCache::instance().bytes(); }

int64_t storage_cache_limit() {
  const int64_t limit = std::min(usable_bytes() / 8, int64_t{2} << 30);
  // The host shares the address space, and cannot ask for the blocks back.
  return std::min(limit, address_space_limit() / 16);
}

}  // namespace ferrule::runtime
