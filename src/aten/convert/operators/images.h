// PyTorch runs most operators on a batch of sequences as if it were a batch of images of one row.
#pragma once

#include "aten/convert/layout.h"

namespace ferrule::aten::converters {

/// `result`, with channels last where `source`, a batch of sequences, images or volumes, suggests that.
inline Array in_format_of_batch(Array result, Array source) {
  if (source.rank() != 3) return in_suggested_format(result, source);
  const Dims& strides = source.strides();
  const Array image =
      unsqueeze(source, 2).with_strides({strides[0], strides[1], source.size(2) * strides[2], strides[2]});
  return suggests_channels_last(image) ? in_order(result, channels_last_order(3)) : result;
}

}  // namespace ferrule::aten::converters
