// The names by which objects refer to each other and to the process.
#pragma once

#include <string>

#include "base/text.h"

namespace ferrule::codegen {

inline constexpr const char* kLibmF32Symbol = "ferrule_libm_f32";
inline constexpr const char* kLibmF64Symbol = "ferrule_libm_f64";

inline constexpr const char* kRareMathSymbol = "ferrule_rare_math";

/// Part 0 is the entry point.
inline std::string part_symbol(int part) { return cat("part", part); }
inline std::string kernel_symbol(int kernel) { return cat("kernel", kernel); }

}  // namespace ferrule::codegen
