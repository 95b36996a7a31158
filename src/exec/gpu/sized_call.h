// A library call on a GPU, which stops at the run-time sizes if its spec has kCallBounds.
#pragma once

#include <map>
#include <mutex>

#include "base/bound.h"
#include "runtime/gpu/gpu.h"

namespace ferrule::exec {

/// Several threads may run it at once.
class SizedCall {
 public:
  SizedCall(runtime::gpu::Gpu& gpu, CallSpec spec);

  bool has_sizes() const { return !bounds_.empty(); }
  /// `buffers` are those of the plan's step. The host must know the sizes.
  void run(std::span<void* const> buffers, std::span<const int32_t> sizes) const;

 private:
  using Call = std::shared_ptr<const runtime::LibraryCall>;

  Call call_for(const Dims& extents) const;

  runtime::gpu::Gpu& gpu_;
  /// Without the operand for the sizes.
  CallSpec spec_;
  Dims extents_;
  Bounds bounds_;
  Call whole_;
  mutable std::mutex mutex_;
  /// A library takes far longer to choose an algorithm than to launch it.
  mutable std::map<Dims, Call> parts_;
};

}  // namespace ferrule::exec
