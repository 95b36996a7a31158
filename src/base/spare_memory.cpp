#include "base/spare_memory.h"

#include <sys/resource.h>

#include <algorithm>
#include <atomic>

namespace ferrule {
namespace {

std::atomic<bool (*)()> releaser = nullptr;

}  // namespace

void set_spare_memory_releaser(bool (*release)()) { releaser = release; }

bool release_spare_memory() {
  const auto release = releaser.load();
  return release && release();
}

int64_t address_space_limit() {
  rlim_t least = INT64_MAX;
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0) least = std::min(least, limit.rlim_cur);
  }
  return static_cast<int64_t>(least);
}

void make_room() {
  if (address_space_limit() < INT64_MAX) release_spare_memory();
}

}  // namespace ferrule
