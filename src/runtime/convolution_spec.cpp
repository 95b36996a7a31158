#include "runtime/convolution_spec.h"

#include <algorithm>

#include "runtime/cpu/calls.h"

namespace ferrule::runtime {
namespace {

using cpu::require;

ConvolutionSpec::Kind kind_of(const CallSpec& spec) {
  constexpr std::string_view kKinds[] = {"FORWARD", "BACKWARD_DATA", "BACKWARD_WEIGHTS"};
  const std::string& name = spec.config.text("kind");
  const auto* found = std::ranges::find(kKinds, name);
  require(found != std::end(kKinds), "unknown kind '", name, "'");
  return static_cast<ConvolutionSpec::Kind>(found - kKinds);
}

}  // namespace

std::array<int, 3> ConvolutionSpec::positions() const {
  constexpr std::array<int, 3> kPositions[] = {{0, 1, 2}, {2, 1, 0}, {0, 2, 1}};
  return kPositions[static_cast<int>(kind)];
}

ConvolutionSpec read_convolution(const CallSpec& spec, DestinationAxis destination_axis) {
  cpu::require_counts(spec, 2, 1);
  ConvolutionSpec result{kind_of(spec)};
  const std::vector<Type> types{spec.operands[0], spec.operands[1], spec.results[0]};
  const int64_t rank = types[0].rank();
  for (const Type& type : types) {
    require(
        type.element == types[0].element && type.rank() == rank && rank >= 3 && rank <= 5 && type.size() > 0,
        "expected arrays with elements, of one type and of one rank, from 3 to 5, found ", types);
  }
  const auto setting = [&](const char* name, int64_t least) {
    const Dims& values = spec.config.dims(name);
    require(values.size() == rank - 2 && std::ranges::min(values) >= least &&
                std::ranges::max(values) < (1 << 30),
            "expected ", rank - 2, " ", name, " from ", least, " to 2^30, found ", values);
    return values;
  };
  result.strides = setting("strides", 1);
  result.dilations = setting("dilations", 1);
  result.low = setting("low", 0);
  result.high = setting("high", 0);

  const Dims& source = result.source = types[result.positions()[0]].dims;
  Dims weights = result.weights = types[result.positions()[1]].dims;
  const Dims& destination = result.destination = types[result.positions()[2]].dims;
  if (destination_axis == DestinationAxis::First) std::ranges::rotate(weights, weights.begin() + 1);
  result.groups = source.back() / weights[rank - 2];
  bool fits = source[0] == destination[0] && result.groups * weights[rank - 2] == source.back() &&
              weights.back() == destination.back() && weights.back() % result.groups == 0;
  for (int64_t axis = 0; fits && axis < rank - 2; ++axis) {
    const __int128_t room = source[axis + 1] + result.low[axis] + result.high[axis] -
                            (__int128_t{weights[axis] - 1} * result.dilations[axis] + 1);
    fits = room >= 0 && room / result.strides[axis] + 1 == destination[axis + 1];
  }
  require(fits, "the source ", source, " and the weights ", result.weights, " do not give the destination ",
          destination);
  return result;
}

}  // namespace ferrule::runtime
