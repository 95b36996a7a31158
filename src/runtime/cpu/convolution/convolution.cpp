#include "base/calls/convolution.h"

#include <algorithm>

#include "runtime/cpu/convolution/methods.h"
#include "runtime/cpu/resized.h"

namespace ferrule::runtime::cpu {
namespace {

/// `shape` has all but its window. The arrays have the extents of `full`.
CallPointer make_method(const ConvolutionSpec& spec, const ConvolutionSpec& full, ConvolutionShape shape) {
  const int64_t rank = std::ssize(spec.strides);
  shape.window[0] = {spec.source[0], spec.source[0]};
  for (int64_t axis = 0; axis < rank; ++axis) {
    WindowAxis& along = shape.window[kImageAxes - rank + axis];
    along = {spec.destination[axis + 1],
             spec.source[axis + 1],
             spec.strides[axis],
             {},
             full.source[axis + 1] - spec.source[axis + 1],
             full.destination[axis + 1] - spec.destination[axis + 1]};
    for (int64_t tap = 0; tap < spec.weights[axis]; ++tap)
      along.shifts.push_back(tap * spec.dilations[axis] - spec.low[axis]);
  }
  if (spec.kind == ConvolutionSpec::Kind::BackwardData) return make_direct_backward_data(shape);
  const bool is_forward = spec.kind == ConvolutionSpec::Kind::Forward;
  CallPointer direct = is_forward ? make_direct_forward(shape) : make_direct_backward_weights(shape);
  if (shape.has_taps_last) direct = make_turning_weights(shape, std::move(direct));
  if (shape.has_panels || !suits_winograd(shape)) return direct;
  return (is_forward ? make_winograd_forward : make_winograd_backward_weights)(shape, std::move(direct));
}

/// The convolution of only so many windows along each axis.
ConvolutionSpec cropped(ConvolutionSpec spec, const Dims& windows) {
  for (size_t axis = 0; axis + 1 < windows.size(); ++axis) {
    if (windows[axis] == spec.destination[axis]) continue;
    const int64_t covered =
        axis == 0 ? windows[0] : windows[axis] * spec.strides[axis - 1] + spec.source_reach(axis - 1);
    spec.source[axis] = std::clamp<int64_t>(covered, 1, spec.source[axis]);
    spec.destination[axis] = windows[axis];
  }
  return spec;
}

}  // namespace

CallPointer make_convolution(const CallSpec& call, Isa isa) {
  const ConvolutionSpec full = read_convolution(without_sizes(call));
  const ElementType element = call.results[0].element;
  require(element == ElementType::F32 || element == ElementType::F64, "expected f32 or f64, found ", element);
  const bool takes_panels = !full.taps_in_panels.empty() && element == ElementType::F32 && full.groups == 1 &&
                            call.operands[1].dims.back() == gemm_kernels<float>(isa).panel;
  const ConvolutionShape shape{
      .element = element,
      .groups = full.groups,
      .inputs = full.weights.end()[-2],
      .outputs = full.weights.back() / full.groups,
      .has_constant_weights = call.constant_operands.size() > 1 && call.constant_operands[1],
      .has_taps_last = full.has_taps_last,
      .has_panels = takes_panels,
      .isa = isa,
      .kept = full.kind == ConvolutionSpec::Kind::Forward ? std::make_shared<KeptWeights>() : nullptr};
  return make_resized(
      call, full.destination, strides_of(full.destination),
      [=, stored = call.operands[1].dims](const Dims& windows) {
        const ConvolutionSpec part = cropped(full, windows);
        if (!full.taps_in_panels.empty() && !takes_panels) {
          const Dims rows_first{1, 0, 2};
          return make_compacting(
              {{1, {element, pick(stored, rows_first)}, pick(strides_of(stored), rows_first)}},
              make_method(part, full, shape));
        }
        if (windows == full.destination || full.kind == ConvolutionSpec::Kind::Forward)
          return make_method(part, full, shape);
        return make_compacting(
            {{full.positions()[0], {element, part.source}, strides_of(full.source)},
             {full.positions()[2], {element, part.destination}, strides_of(full.destination)}},
            make_method(part, part, shape));
      });
}

}  // namespace ferrule::runtime::cpu
