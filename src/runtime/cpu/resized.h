// Library calls with run-time sizes, made of calls for fixed shapes.
#pragma once

#include <functional>

#include "base/calls/box.h"
#include "runtime/cpu/calls.h"

namespace ferrule::runtime::cpu {

/// Takes a call for some axes, which have these extents at the most. `make` gets those of a run, and the
/// spec's sizes are left out of its buffers. Without kCallBounds it gets the full ones, once. A call that can
/// have an epilogue gives the strides of its result, by the first of those axes.
CallPointer make_resized(const CallSpec& spec, const Dims& extents, Dims result_strides,
                         std::function<CallPointer(const Dims&)> make);

/// The position of each element of a strided array, in row-major order.
Dims offsets_of(const Dims& dims, const Dims& strides, int64_t first = 0);

/// A strided part of one of a call's buffers, in elements.
struct StridedPart {
  int buffer = 0;
  Type type;
  Dims strides;
  int64_t offset = 0;
};

/// Gives `dense`, which takes three buffers, dense copies of some parts of them. That of the last is copied
/// back.
CallPointer make_compacting(std::vector<StridedPart> parts, CallPointer dense);

}  // namespace ferrule::runtime::cpu
