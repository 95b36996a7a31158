// The ways in which a GPU combines a value with an element in memory, in one indivisible step.
#pragma once

#include <cstdint>

namespace ferrule::kernel {

/// Add takes integers or floats, and the next two the bits of those formats as an I16. The rest take integers
/// or bools.
enum class AtomicOp : uint8_t { None, Add, AddF16, AddBF16, SMin, SMax, UMin, UMax, And, Or, Xor };

}  // namespace ferrule::kernel
