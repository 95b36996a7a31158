// The ways to run "ferrule.convolution", and what they share.
//
// How sums are ordered depends on the shapes alone, so results do not depend on the number of threads.
#pragma once

#include <functional>
#include <optional>

#include "runtime/cpu/calls.h"
#include "runtime/cpu/convolution/patches.h"
#include "runtime/cpu/epilogue.h"
#include "runtime/cpu/kept_weights.h"
#include "runtime/cpu/scratch.h"

namespace ferrule::runtime::cpu {

/// In the terms of the forward convolution.
struct ConvolutionShape {
  ElementType element = ElementType::F32;
  /// The destination's points over the source. Only a forward convolution's may have padding.
  Window window;
  int64_t groups = 1;
  /// The features of one group.
  int64_t inputs = 1;
  int64_t outputs = 1;
  bool has_constant_weights = false;
  /// As in a ConvolutionSpec. Only Winograd's method reads such weights itself.
  bool has_taps_last = false;
  /// Whether the weights of the one group lie in the kernels' panels, which only the direct method reads.
  bool has_panels = false;
  Isa isa = Isa::Portable;
  /// Of a forward convolution. Null where each method keeps its own.
  std::shared_ptr<KeptWeights> kept;

  bool is_depthwise() const { return groups > 1 && inputs == 1 && outputs == 1; }
};

/// Each takes the call's buffers. These three serve any shape.
CallPointer make_direct_forward(const ConvolutionShape& shape);
CallPointer make_direct_backward_data(const ConvolutionShape& shape);
CallPointer make_direct_backward_weights(const ConvolutionShape& shape);

/// Gives `direct` a copy, in the usual order, of weights that have their taps last.
CallPointer make_turning_weights(const ConvolutionShape& shape, CallPointer direct);

/// Whether the next two can serve a shape, and are the faster. They run `direct` where a result is not
/// finite, or the weights are masked.
bool suits_winograd(const ConvolutionShape& shape);
CallPointer make_winograd_forward(const ConvolutionShape& shape, CallPointer direct);
CallPointer make_winograd_backward_weights(const ConvolutionShape& shape, CallPointer direct);

/// Enough to keep the threads busy to the end.
int64_t wanted_tasks();

/// `Call<float>` or `Call<double>`, as the shape says.
template <template <typename> class Call, typename... Arguments>
CallPointer make_typed(const ConvolutionShape& shape, Arguments&&... arguments) {
  if (shape.element == ElementType::F32)
    return std::make_unique<Call<float>>(shape, std::forward<Arguments>(arguments)...);
  return std::make_unique<Call<double>>(shape, std::forward<Arguments>(arguments)...);
}

/// Weights in the order in which the kernels read them. Constant ones are packed by the first run.
class PackedWeights {
 public:
  enum Form : uint8_t { Panels, Transformed };

  PackedWeights(const ConvolutionShape& shape, Form form, int64_t bytes);

  /// `scratch` holds them, if they are not constant. Null where `pack` returns false.
  const void* get(std::optional<Scratch>& scratch, const std::function<bool(void*)>& pack) const;

 private:
  /// Never zero.
  int64_t bytes_;
  Form form_;
  /// Null unless they are constant.
  std::shared_ptr<KeptWeights> store_;
  mutable Once pack_once_;
  mutable std::shared_ptr<Storage> kept_;
};

/// A weight gradient sums over so many points that it is cut into slices, which threads sum apart.
template <typename T>
class SlicedSum {
 public:
  /// Each slice takes a range of the boxes, and gives `size` sums.
  SlicedSum(int64_t boxes, int64_t size, Isa isa);

  int64_t slices() const { return slices_; }
  int64_t first_box(int64_t slice) const { return boxes_ * slice / slices_; }
  /// Calls `add_up(slice, part, the slice's sums)` on the pool, for each of the parts in which a slice is
  /// done.
  void run(int64_t parts, double part_cycles, T* result,
           const std::function<void(int64_t, int64_t, T*)>& add_up) const;

 private:
  int64_t boxes_;
  int64_t size_;
  Isa isa_;
  int64_t slices_;
};

}  // namespace ferrule::runtime::cpu
