#pragma once

#include <array>

#include "base/calls/spec.h"

namespace ferrule {

/// On f32 or f64, and in the terms of the forward convolution. Source and destination are [batch, spatial...,
/// feature], and the weights are [spatial..., source feature within its group, destination feature].
/// With kCallBounds, which are by the destination's axes, it takes only those windows, and the part of the
/// source that `source_reach` gives.
struct ConvolutionSpec {
  static constexpr std::string_view kTarget = "ferrule.convolution";
  /// The same with the weights' destination features first.
  static constexpr std::string_view kGpuTarget = "ferrule.gpu_convolution";

  enum class Kind : uint8_t {
    /// (source, weights) -> destination.
    Forward,
    /// (destination, weights) -> source.
    BackwardData,
    /// (source, destination) -> weights.
    BackwardWeights,
  };

  Attributes config() const;
  /// Where the source, the weights and the destination are among the call's buffers.
  std::array<int, 3> positions() const;
  /// Along a spatial axis, a count of windows stands for count * stride + this many elements of the source.
  /// Its gradient also has those that lie between the last window and the next.
  int64_t source_reach(int64_t axis) const;

  Kind kind = Kind::Forward;
  Dims strides;
  Dims dilations;
  Dims low;
  Dims high;
  /// Whether the weights of a forward convolution on the processor lie as PyTorch keeps them: [destination
  /// feature, source feature, spatial...]. `weights` has the usual order all the same.
  bool has_taps_last = false;
  /// Unless this is empty, they lie in panels instead, and have these spatial extents: [panel, tap and source
  /// feature, destination feature within the panel].
  Dims taps_in_panels;
  /// These follow from the arrays, and so are no part of the config.
  Dims source;
  Dims weights;
  Dims destination;
  int64_t groups = 1;
};

/// Where the weights have their axis of destination features.
enum class DestinationAxis : uint8_t { Last, First };

/// Throws InvalidArgument unless the arrays have elements, of one type, and fit each other and the settings.
ConvolutionSpec read_convolution(const CallSpec& spec,
                                 DestinationAxis destination_axis = DestinationAxis::Last);

}  // namespace ferrule
