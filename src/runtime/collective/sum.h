// The sum that all collectives share, so that its bits do not depend on where their members run.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "ferrule/element_type.h"

namespace ferrule::runtime {

/// Adds arrays of `bytes` bytes from the first to the last. `sum` overlaps none of them.
void add_in_order(ElementType element, std::byte* sum, std::span<const std::byte* const> terms,
                  int64_t bytes);

}  // namespace ferrule::runtime
