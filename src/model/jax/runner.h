// The back end for a StableHLO program, which it specialises and compiles for each shape that it meets.
#pragma once

#include "ferrule/client.h"
#include "formats/jax/stablehlo_model.h"
#include "model/backend.h"

namespace ferrule::model {

/// Throws DataLoss where the parts do not belong together.
std::unique_ptr<Backend> make_runner(formats::StableHloModel model, ClientOptions client);

}  // namespace ferrule::model
