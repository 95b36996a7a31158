// The signature of a `torch.export` program.
#pragma once

#include "aten/exported.h"
#include "ferrule/signature.h"

namespace ferrule::formats {

/// `guards` are the archive's conditions on the arguments, in Python. Those that compare sizes become
/// constraints.
Signature signature_of(const aten::Exported& exported, const std::vector<std::string>& guards);

}  // namespace ferrule::formats
