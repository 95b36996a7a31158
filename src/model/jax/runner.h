// The back end for a StableHLO program, which it specialises and compiles for each shape that it meets.
#pragma once

#include "ferrule/client.h"
#include "model/backend.h"
#include "model/jax/artifact.h"
#include "stablehlo/refine.h"

namespace ferrule::model {

struct StableHloModel {
  stablehlo::Refinable program;
  std::vector<Tensor> weights;
  Signature signature;
  Convention convention;
};

/// Throws DataLoss where the parts do not belong together.
std::unique_ptr<Backend> make_runner(StableHloModel model, ClientOptions client);

}  // namespace ferrule::model
