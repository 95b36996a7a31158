#pragma once

#include "base/tensor.h"

namespace ferrule::engine {

/// Zeros, which take no memory until they are written, and give it back to the system when they go. A tensor
/// that `is_filled` at once may get huge pages.
Tensor on_fresh_pages(Type type, bool is_filled);

}  // namespace ferrule::engine
