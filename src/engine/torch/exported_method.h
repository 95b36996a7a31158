// The method of a `torch.export` program, in the convention of a TorchModel.
#pragma once

#include "aten/exported.h"
#include "formats/torch_model.h"

namespace ferrule::engine {

/// Export keeps in-place operators as the model wrote them. A parameter or buffer that they reach is cloned
/// first and written back last, which leaves the partitioner a pure function that it can compile whole.
/// `model` has its weights, and gains its `state` and `writes`.
aten::Region method_of(const aten::Exported& exported, formats::TorchModel& model);

}  // namespace ferrule::engine
