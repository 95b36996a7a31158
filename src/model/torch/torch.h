// The back end for PyTorch's models.
#pragma once

#include <memory>
#include <vector>

#include "aten/partition.h"
#include "ferrule/client.h"
#include "formats/torch_model.h"
#include "model/backend.h"
#include "model/fallback.h"

namespace ferrule::model {

aten::PartitionOptions to_aten(const PartitionOptions& options);
/// Partitions at once. The plugin and libtorch are loaded when a call first needs them. `script` is null
/// unless it holds the weights.
std::unique_ptr<Backend> make_backend(formats::TorchModel model, std::shared_ptr<const Script> script,
                                      aten::PartitionOptions options, ClientOptions client);

}  // namespace ferrule::model
