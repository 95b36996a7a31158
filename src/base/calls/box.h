// The settings of calls in a program with run-time sizes (base/bound.h).
#pragma once

#include "base/bound.h"
#include "base/calls/spec.h"

namespace ferrule {

/// (x, sizes) -> x, of which only the elements within the bounds are defined. It tells the compiler what it
/// need not compute, and never runs.
inline constexpr std::string_view kBoxTarget = "ferrule.box";

Attributes box_config(const Bounds& bounds);
/// Throws as `read_bounds`.
Bounds read_box(const Attributes& config, int64_t rank, int64_t size_count);

/// A library call that has this setting takes the sizes as its last operand. Its own struct says which axes
/// they bound.
inline constexpr Key<Dims> kCallBounds{"bounds"};

/// The spec without its sizes, if it has any.
CallSpec without_sizes(CallSpec spec);

}  // namespace ferrule
