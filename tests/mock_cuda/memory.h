// The memory of the mock GPUs. Its addresses cannot be used on the host, and it starts as NaNs.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace mock {

/// Where a GPU would trap, or would do what the mock does not know.
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// An access to Generic may reach any of the next three. Parameters are not in memory.
enum class Space : uint8_t { Generic, Global, Shared, Local, Parameter };

using Address = uint64_t;

/// Aligned as asked, up to 256 bytes, and no better.
Address reserve(uint64_t bytes, Space space, uint64_t alignment);
/// Returns the size that it had.
uint64_t release(Address start);
void spoil(Address start);

bool is_allocated(Address address, uint64_t bytes, Space space = Space::Global);
/// Throws unless the bytes are inside one allocation of that space.
char* on_host(Address address, uint64_t bytes, Space space = Space::Global);

}  // namespace mock
