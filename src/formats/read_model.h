// Tells what a file is by its contents, and reads it.
#pragma once

#include <variant>

#include "ferrule/model.h"
#include "formats/jax/stablehlo_model.h"
#include "formats/pt2/archive.h"
#include "formats/torch_model.h"

namespace ferrule::formats {

/// A sound archive of `torch.jit.save`, which only libtorch can read further.
struct ScriptArchive {
  Bytes bytes;
};

struct ModelFile {
  Model::Format format;
  std::variant<StableHloModel, ExportedModel, StoredTorchModel, ScriptArchive> contents;
};

/// The result does not depend on the file. Of the options, only `max_bytes` and `trusted` matter here.
ModelFile read_model(const InputFile& file, const LoadOptions& options);

}  // namespace ferrule::formats
