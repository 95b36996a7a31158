// What Linux's control groups, and so containers, allow this process.
#pragma once

#include <cstdint>
#include <limits>
#include <string>

namespace ferrule::runtime {

struct Quota {
  /// Rounded up.
  int cores = std::numeric_limits<int>::max();
  int64_t memory_bytes = std::numeric_limits<int64_t>::max();
};

/// The tightest limits of the process's groups and their ancestors, in both versions of the hierarchy. What
/// cannot be read is no limit. `root` is put before every path.
Quota read_quota(const std::string& root = "");

}  // namespace ferrule::runtime
