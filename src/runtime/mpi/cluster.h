// One client in each process, and the launches and collectives that they share.
#pragma once

#include <memory>
#include <optional>

#include "runtime/collective/rendezvous.h"

namespace ferrule::runtime::mpi {

struct ClusterOptions {
  /// The host's number for this process, and how many it expects. MPI's are the defaults.
  std::optional<int64_t> process;
  std::optional<int64_t> process_count;
  int64_t device_count = 1;
  /// All processes must have the same.
  std::string version;
  Seconds timeout{};
  /// After how long a silence a process is lost.
  Seconds heartbeat_timeout{};
};

struct Cluster {
  int64_t process = 0;
  /// The process of each device. Device ids count up through the processes in their order.
  Dims owners;
  std::shared_ptr<Peers> peers;
};

/// Waits until every other process has made as many of these calls. Throws what World::join does, and
/// InvalidArgument where the options do not fit together.
Cluster join_cluster(const ClusterOptions& options);

}  // namespace ferrule::runtime::mpi
