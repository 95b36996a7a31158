#pragma once

#include "ir/graph.h"

namespace ferrule::ir {

/// Limits far above real programs. Past one of them, `verify` throws ResourceExhausted.
inline constexpr int kMaxRank = 256;
/// Regions and calls, counted together.
inline constexpr int kMaxNesting = 1000;
/// Ops in a function once every call is inlined.
inline constexpr int64_t kMaxOps = 10'000'000;
/// The bytes of an array, with empty axes counted as one element; also any offset, stride or padded size.
inline constexpr int64_t kMaxExtent = int64_t{1} << 56;

/// Checks every op against its type rule. Throws InvalidArgument naming the op, its location, and what was
/// expected and found. Whatever passes is safe for every later stage, however hostile its source.
void verify(const Module& module);
/// The same for a region without calls.
void verify(const Region& region);

}  // namespace ferrule::ir
