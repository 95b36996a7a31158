// A write through views arrives as a write to a copy of the innermost, which is then put back into each one
// around it. Here that becomes one write to the outermost, which costs only what it writes.
#pragma once

#include <vector>

#include "aten/convert/array.h"

namespace ferrule::aten::converters {

/// For each op, whether it may be a step of such a write. Those must be converted in one scope.
std::vector<bool> find_write_steps(const Region& region);

/// `x`, with `part` from `start` on along an axis, where it fits.
Array with_part(Array x, int64_t axis, Array start, Array part);

/// The same elements as `x`. Where that is an array which was transposed, written and transposed back, they
/// come from writing the array itself.
Array without_turns(Array x);

}  // namespace ferrule::aten::converters
