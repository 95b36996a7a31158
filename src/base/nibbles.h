// Integers of four bits, two to a byte with the first in the low half, as StableHLO's bitcast reads them.
#pragma once

#include "base/pages.h"

namespace ferrule {

/// Whether a tensor of int8 or uint8 has a last axis of even length, and only values that fit four bits.
bool fits_nibbles(const Tensor& tensor);
/// The low halves of a tensor's bytes, as uint8 with a last axis of half the length.
Tensor pack_nibbles(const Tensor& tensor, PageArena& arena);

}  // namespace ferrule
