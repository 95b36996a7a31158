#include "exec/gpu/sized_call.h"

#include "base/calls/box.h"
#include "runtime/gpu/libraries.h"

namespace ferrule::exec {
namespace {

constexpr size_t kMostParts = 256;

}  // namespace

SizedCall::SizedCall(runtime::gpu::Gpu& gpu, CallSpec spec) : gpu_(gpu), spec_(std::move(spec)) {
  const bool has_bounds = spec_.config.has(kCallBounds);
  const int64_t size_count = spec_.operands.back().size();
  if (has_bounds) spec_.operands.pop_back();
  extents_ = runtime::gpu::full_extents(spec_);
  if (has_bounds) bounds_ = read_bounds(spec_.config[kCallBounds], std::ssize(extents_), size_count);
  whole_ = gpu.make_library_call(spec_, extents_);
}

void SizedCall::run(std::span<void* const> buffers, std::span<const int32_t> sizes) const {
  if (!has_sizes()) return whole_->run(buffers.data());
  Dims extents = extents_;
  for (size_t axis = 0; axis < extents.size(); ++axis)
    extents[axis] = bounds_[axis].at(sizes.data(), extents[axis]);
  void* const arrays[] = {buffers[0], buffers[1], buffers.back()};
  call_for(extents)->run(arrays);
}

SizedCall::Call SizedCall::call_for(const Dims& extents) const {
  if (const std::lock_guard lock(mutex_); parts_.contains(extents)) return parts_[extents];
  // This takes the GPU's lock, which a thread that records a graph holds as it comes here.
  Call made = gpu_.make_library_call(spec_, extents);
  const std::lock_guard lock(mutex_);
  if (parts_.size() == kMostParts) parts_.clear();
  return parts_[extents] = std::move(made);
}

}  // namespace ferrule::exec
