#pragma once

#include <array>

#include "base/call_spec.h"

namespace ferrule::runtime {

/// A call of "ferrule.convolution", as cpu/calls.h describes it, in the terms of the forward convolution.
struct ConvolutionSpec {
  enum class Kind : uint8_t { Forward, BackwardData, BackwardWeights };

  /// Where the source, the weights and the destination are among the call's buffers.
  std::array<int, 3> positions() const;

  Kind kind = Kind::Forward;
  Dims source;
  Dims weights;
  Dims destination;
  Dims strides;
  Dims dilations;
  Dims low;
  Dims high;
  int64_t groups = 1;
};

/// Where the weights have their axis of destination features.
enum class DestinationAxis : uint8_t { Last, First };

/// Throws InvalidArgument unless the arrays have elements, of one type, and fit each other and the settings.
ConvolutionSpec read_convolution(const CallSpec& spec,
                                 DestinationAxis destination_axis = DestinationAxis::Last);

}  // namespace ferrule::runtime
