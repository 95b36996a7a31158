// Models that are one StableHLO program: the artifacts of jax.export, and plain text or bytecode.
#pragma once

#include "model/backend.h"

namespace ferrule::model {

/// These look only at the start, so they hold for a truncated file too.
bool is_jax_export(std::string_view bytes);
bool is_stablehlo(std::string_view bytes);

/// These keep no reference to the file. The plugin is loaded when something is first compiled.
std::unique_ptr<Backend> load_jax_export(const Bytes& file, const LoadOptions& options);
std::unique_ptr<Backend> load_stablehlo(const Bytes& file, const LoadOptions& options);
/// Uses the weights where they are.
std::unique_ptr<Backend> restore_stablehlo(const Saved& saved, std::vector<Signature> signatures,
                                           const LoadOptions& options);

}  // namespace ferrule::model
