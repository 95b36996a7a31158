// The signature of a `torch.export` program.
#pragma once

#include "aten/exported.h"
#include "ferrule/signature.h"

namespace ferrule::formats {

/// Throws Unimplemented for a guard that cannot become a constraint.
Signature signature_of(const aten::Exported& exported);

}  // namespace ferrule::formats
