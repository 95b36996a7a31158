#include "base/calls/convolution.h"
#include "runtime/cpu/convolution/methods.h"

namespace ferrule::runtime::cpu {

CallPointer make_convolution(const CallSpec& call, Isa isa) {
  const ConvolutionSpec spec = read_convolution(call);
  const ElementType element = call.results[0].element;
  require(element == ElementType::F32 || element == ElementType::F64, "expected f32 or f64, found ", element);
  const int64_t rank = std::ssize(spec.strides);
  ConvolutionShape shape{
      .element = element,
      .groups = spec.groups,
      .inputs = spec.weights[rank],
      .outputs = spec.weights.back() / spec.groups,
      .has_constant_weights = call.constant_operands.size() > 1 && call.constant_operands[1],
      .has_taps_last = spec.has_taps_last,
      .isa = isa};
  shape.window[0] = {spec.source[0], spec.source[0]};
  for (int64_t axis = 0; axis < rank; ++axis) {
    WindowAxis& along = shape.window[kImageAxes - rank + axis];
    along = {spec.destination[axis + 1], spec.source[axis + 1], spec.strides[axis], {}};
    for (int64_t tap = 0; tap < spec.weights[axis]; ++tap)
      along.shifts.push_back(tap * spec.dilations[axis] - spec.low[axis]);
  }
  if (spec.kind == ConvolutionSpec::Kind::BackwardData) return make_direct_backward_data(shape);
  const bool is_forward = spec.kind == ConvolutionSpec::Kind::Forward;
  CallPointer direct = is_forward ? make_direct_forward(shape) : make_direct_backward_weights(shape);
  if (shape.has_taps_last) direct = make_turning_weights(shape, std::move(direct));
  if (!suits_winograd(shape)) return direct;
  return (is_forward ? make_winograd_forward : make_winograd_backward_weights)(shape, std::move(direct));
}

}  // namespace ferrule::runtime::cpu
