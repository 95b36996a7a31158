// From drafts to what the compiler takes, and the file of weights.
#pragma once

#include "emit/cover.h"
#include "emit/weights_file.h"

namespace ferrule::emit {

struct Assembly {
  embedded::Interface interface;
  /// The StableHLO of each variant.
  std::vector<std::string> programs;
  WeightsFile weights;
};

/// `state` is what an instance starts with.
Assembly assemble(Cover cover, const engine::Backend& backend, std::span<const Tensor> state,
                  int64_t panel_width);

}  // namespace ferrule::emit
