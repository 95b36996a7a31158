#pragma once

#include <string_view>

#include "ir/distribution.h"

namespace ferrule::stablehlo {

/// The newest StableHLO version that the reader knows, and so the one for a plugin to advertise. JAX cannot
/// serialise `lax.fma` for a version below 1.24.
inline constexpr int64_t kVersion[3] = {1, 25, 3};

/// Reads StableHLO portable bytecode or text, told apart by content, into a verified module.
/// Throws InvalidArgument on damaged input, and Unimplemented, with the op's name and source line, on
/// what Ferrule does not support. Where a count of `grid` is 1, the program's own attribute gives it.
ir::Module read(std::string_view bytes, const ir::Grid& grid = {});

}  // namespace ferrule::stablehlo
