#include "base/calls/convolution.h"

#include <algorithm>

namespace ferrule {
namespace {

constexpr std::string_view kKinds[] = {"FORWARD", "BACKWARD_DATA", "BACKWARD_WEIGHTS"};
constexpr Key<Dims> kStrides{"strides"};
constexpr Key<Dims> kDilations{"dilations"};
constexpr Key<Dims> kLow{"low"};
constexpr Key<Dims> kHigh{"high"};
constexpr Key<Dims> kTapsInPanels{"taps_in_panels"};
constexpr Key<bool> kTapsLast{"taps_last"};

}  // namespace

Attributes ConvolutionSpec::config() const {
  Attributes all{
      write_kind(kind, kKinds), {kStrides, strides}, {kDilations, dilations}, {kLow, low}, {kHigh, high}};
  if (has_taps_last) all.set(kTapsLast, true);
  if (!taps_in_panels.empty()) all.set(kTapsInPanels, taps_in_panels);
  return all;
}

std::array<int, 3> ConvolutionSpec::positions() const {
  constexpr std::array<int, 3> kPositions[] = {{0, 1, 2}, {2, 1, 0}, {0, 2, 1}};
  return kPositions[static_cast<int>(kind)];
}

int64_t ConvolutionSpec::source_reach(int64_t axis) const {
  const int64_t reach = (weights[axis] - 1) * dilations[axis] - low[axis];
  return kind == Kind::BackwardData ? reach : reach + 1 - strides[axis];
}

ConvolutionSpec read_convolution(const CallSpec& spec, DestinationAxis destination_axis) {
  require_counts(spec, 2, 1);
  ConvolutionSpec result{read_kind<ConvolutionSpec::Kind>(spec, kKinds)};
  std::vector<Type> types{spec.operands[0], spec.operands[1], spec.results[0]};
  if (spec.config.has(kTapsInPanels)) {
    const Dims& taps = result.taps_in_panels = spec.config[kTapsInPanels];
    const Dims& panels = spec.operands[1].dims;
    require(result.kind == ConvolutionSpec::Kind::Forward && destination_axis == DestinationAxis::Last &&
                !spec.config[kTapsLast] && panels.size() == 3 && !taps.empty() &&
                std::ranges::min(taps) > 0 && panels[1] % product(taps) == 0,
            "the panels ", panels, " do not suit this convolution, with the taps ", taps);
    types[1].dims = join(taps, {panels[1] / product(taps), panels[0] * panels[2]});
  }
  const int64_t rank = types[0].rank();
  for (const Type& type : types) {
    require(
        type.element == types[0].element && type.rank() == rank && rank >= 3 && rank <= 5 && type.size() > 0,
        "expected arrays with elements, of one type and of one rank, from 3 to 5, found ", types);
  }
  const auto setting = [&](Key<Dims> name, int64_t least) {
    const Dims& values = spec.config[name];
    require(values.size() == rank - 2 && std::ranges::min(values) >= least &&
                std::ranges::max(values) < (1 << 30),
            "expected ", rank - 2, " ", name, " from ", least, " to 2^30, found ", values);
    return values;
  };
  result.strides = setting(kStrides, 1);
  result.dilations = setting(kDilations, 1);
  result.low = setting(kLow, 0);
  result.high = setting(kHigh, 0);

  const Dims& source = result.source = types[result.positions()[0]].dims;
  result.has_taps_last = spec.config[kTapsLast];
  require(!result.has_taps_last ||
              (result.kind == ConvolutionSpec::Kind::Forward && destination_axis == DestinationAxis::Last),
          "only a forward convolution on the processor takes weights with their taps last");
  Dims weights = types[result.positions()[1]].dims;
  if (result.has_taps_last) weights = pick(weights, join(sequence(2, rank), {1, 0}));
  result.weights = weights;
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

}  // namespace ferrule
