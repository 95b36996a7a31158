// Dense tensors from memory in other layouts.
#pragma once

#include "formats/bytes.h"

namespace ferrule::formats {

/// The tensor whose element (i, j, ...) is element `offset + i * strides[0] + j * strides[1] + ...` of
/// `storage`. It shares the bytes where they lie that way already. Throws DataLoss where an element would be
/// outside them.
Tensor gather(const Bytes& storage, const Type& type, const Dims& strides, int64_t offset = 0);

/// In row-major order, from memory whose axis i is the tensor's axis order[i].
Tensor row_major(const Tensor& memory, const Dims& order);

}  // namespace ferrule::formats
