// Writes a method as a C library. docs/c.md describes the folder, and src/embedded is the library's runtime.
#pragma once

#include "engine/backend.h"

namespace ferrule::emit {

/// As `Method::emit_c`. `state` is what an instance starts with.
std::vector<Symbol> emit_c(engine::Backend& backend, size_t method, Signature signature,
                           std::span<const Tensor> state, const std::string& folder,
                           const EmitOptions& options);

}  // namespace ferrule::emit
