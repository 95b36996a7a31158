#pragma once

#include "base/calls/matmul.h"
#include "runtime/cpu/calls.h"

namespace ferrule::runtime::cpu {

/// For a vector times a large matrix whose rows are contiguous. Null for any other product.
CallPointer make_row_sums(const MatmulSpec& spec);

}  // namespace ferrule::runtime::cpu
