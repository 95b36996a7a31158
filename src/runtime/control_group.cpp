#include "runtime/control_group.h"

#include <algorithm>
#include <fstream>
#include <iterator>
#include <optional>
#include <sstream>
#include <vector>

#include "base/text.h"

namespace ferrule::runtime {
namespace {

/// The mount of a hierarchy, which in a container shows only the groups from `top` down.
struct Mount {
  std::string top;
  std::string folder;
  /// Separated by commas; empty in version 2, which has one hierarchy for all.
  std::string controllers;
};

std::vector<Mount> read_mounts(const std::string& root) {
  std::vector<Mount> mounts;
  std::ifstream table(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(table, line);) {
    // ID PARENT DEVICE TOP FOLDER OPTIONS [TAG...] - TYPE SOURCE CONTROLLERS
    std::istringstream stream(line);
    const std::vector<std::string> fields(std::istream_iterator<std::string>(stream), {});
    if (fields.size() < 10) continue;
    const std::string& type = fields[fields.size() - 3];
    if (type == "cgroup" || type == "cgroup2")
      mounts.push_back({fields[3], root + fields[4], type == "cgroup" ? fields.back() : ""});
  }
  return mounts;
}

/// The path of the process's group below the mount's folder, where the mount is of these controllers.
std::optional<std::string> find_group(const Mount& mount, const std::string& controllers, std::string group) {
  if (cat(',', mount.controllers, ',').find(cat(',', controllers, ',')) == std::string::npos) return {};
  if (mount.top != "/")
    group.erase(0, (group + '/').starts_with(mount.top + '/') ? mount.top.size() : group.size());
  return group == "/" ? "" : group;
}

void apply_limits(const std::string& folder, Quota& quota) {
  // "max" reads as 0, and version 1 says -1 for the same.
  int64_t time = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> time >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> time;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (time > 0 && period > 0)
    quota.cores = static_cast<int>(std::min<int64_t>(quota.cores, (time - 1) / period + 1));
  for (const char* name : {"/memory.max", "/memory.limit_in_bytes"}) {
    if (int64_t bytes = 0; std::ifstream(folder + name) >> bytes && bytes > 0)
      quota.memory_bytes = std::min(quota.memory_bytes, bytes);
  }
}

}  // namespace

Quota read_quota(const std::string& root) {
  const std::vector<Mount> mounts = read_mounts(root);
  Quota quota;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(groups, id, ':') &&
                                           std::getline(groups, controllers, ':') &&
                                           std::getline(groups, group);) {
    for (const Mount& mount : mounts) {
      std::optional<std::string> path = find_group(mount, controllers, group);
      if (!path) continue;
      for (; path->starts_with('/'); path->resize(path->rfind('/')))
        apply_limits(mount.folder + *path, quota);
      apply_limits(mount.folder, quota);
    }
  }
  return quota;
}

}  // namespace ferrule::runtime
