// Models that are one StableHLO program: the artifacts of jax.export, and plain text or bytecode.
#pragma once

#include "formats/jax/artifact.h"
#include "formats/package.h"
#include "stablehlo/refine.h"

namespace ferrule::formats {

struct StableHloModel {
  stablehlo::Refinable program;
  std::vector<Tensor> weights;
  Signature signature;
  Convention convention;
};

/// These look only at the start, so they hold for a truncated file too.
bool is_jax_export(std::string_view bytes);
bool is_stablehlo(std::string_view bytes);

/// These keep no reference to the file.
StableHloModel read_jax_export(std::string_view bytes);
StableHloModel read_stablehlo(std::string_view bytes);

/// The arrays take the place of the model's weights.
Saved store(const StableHloModel& model, const std::vector<Tensor>& arrays);
StableHloModel restore_stablehlo(const Saved& saved, std::vector<Signature> signatures);

}  // namespace ferrule::formats
