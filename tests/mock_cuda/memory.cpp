#include "mock_cuda/memory.h"

#include <cstdlib>
#include <cstring>
#include <map>

namespace mock {
namespace {

/// Set in every address, so that the processor refuses it.
constexpr Address kDeviceBit = Address{1} << 62;
constexpr uint64_t kBlockAlignment = 512;

struct Allocation {
  char* block = nullptr;
  char* data = nullptr;
  uint64_t bytes = 0;
  Space space{};
};

/// Never destroyed, as Ferrule releases memory while the process exits.
auto& allocations = *new std::map<Address, Allocation>;

char* find(Address address, uint64_t bytes, Space space) {
  auto found = allocations.upper_bound(address);
  if (found == allocations.begin()) return nullptr;
  const auto& [start, allocation] = *--found;
  const bool fits = bytes <= allocation.bytes && address - start <= allocation.bytes - bytes;
  return fits && (space == Space::Generic || space == allocation.space) ? allocation.data + (address - start)
                                                                        : nullptr;
}

}  // namespace

Address reserve(uint64_t bytes, Space space, uint64_t alignment) {
  auto* block = static_cast<char*>(
      std::aligned_alloc(kBlockAlignment, (bytes / kBlockAlignment + 2) * kBlockAlignment));
  if (!block) throw std::bad_alloc();
  const Address start = reinterpret_cast<Address>(block + alignment) | kDeviceBit;
  allocations[start] = {block, block + alignment, bytes, space};
  spoil(start);
  return start;
}

uint64_t release(Address start) {
  const Allocation allocation = allocations.at(start);
  allocations.erase(start);
  std::free(allocation.block);
  return allocation.bytes;
}

void spoil(Address start) {
  const Allocation& allocation = allocations.at(start);
  std::memset(allocation.data, 0xff, allocation.bytes);
}

bool is_allocated(Address address, uint64_t bytes, Space space) {
  return find(address, bytes, space) != nullptr;
}

char* on_host(Address address, uint64_t bytes, Space space) {
  char* data = find(address, bytes, space);
  if (!data) throw Fault("an access outside the live memory of its space");
  return data;
}

}  // namespace mock
