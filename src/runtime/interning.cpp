#include "runtime/interning.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

#include "base/fork.h"
#include "base/hash.h"

namespace ferrule::runtime {
namespace {

/// Less than this is not worth an entry.
constexpr int64_t kLeastBytes = 4096;

struct Table {
  BriefMutex mutex;
  /// By size, and by a hash of the ends.
  std::multimap<std::pair<int64_t, uint64_t>, std::weak_ptr<Storage>> entries;
  size_t sweep_at = 0;
};

}  // namespace

std::shared_ptr<Storage> intern(std::shared_ptr<Storage> fresh, int64_t bytes) {
  if (bytes < kLeastBytes) return fresh;
  constexpr int64_t kEnd = kLeastBytes / 2;
  const std::pair key{bytes, hash_bytes(fresh->data() + bytes - kEnd, kEnd, hash_bytes(fresh->data(), kEnd))};

  // Never destroyed: executables may run while the process exits.
  static Table& table = *new Table;
  const std::lock_guard lock(table.mutex);
  for (auto [entry, end] = table.entries.equal_range(key); entry != end; ++entry) {
    std::shared_ptr<Storage> known = entry->second.lock();
    if (known && std::memcmp(known->data(), fresh->data(), bytes) == 0) return known;
  }
  if (table.entries.size() >= table.sweep_at) {
    std::erase_if(table.entries, [](const auto& entry) { return entry.second.expired(); });
    table.sweep_at = 2 * table.entries.size() + 64;
  }
  table.entries.emplace(key, fresh);
  return fresh;
}

}  // namespace ferrule::runtime
