#pragma once

#include <list>
#include <mutex>

#include "exec/gpu/executable.h"

namespace ferrule::exec {

/// Either steps that only put work on the stream, or one step that needs the host.
struct GpuExecutable::Stretch {
  /// What the steps did on one set of addresses, and of the sizes that libraries were told.
  struct Recording {
    std::vector<void*> addresses;
    std::vector<int32_t> sizes;
    /// Null until the addresses come a second time.
    std::shared_ptr<const runtime::LibraryCall> graph;
    bool was_tried = false;
  };
  struct Recordings {
    std::mutex mutex;
    /// The latest first.
    std::list<Recording> list;
  };

  std::span<const plan::Step> steps;
  std::vector<Stretches> bodies;
  /// Null where there are too few steps for a graph to be quicker.
  std::unique_ptr<Recordings> recordings;
};

}  // namespace ferrule::exec
