// PyTorch models: .pt2 archives, TorchScript archives, and packages made of either.
#pragma once

#include <memory>
#include <vector>

#include "aten/partition.h"
#include "ferrule/client.h"
#include "model/backend.h"
#include "model/fallback.h"
#include "model/zip.h"

namespace ferrule::model {

/// A model before it is partitioned.
struct TorchModel {
  /// A method takes the leaves of its arguments and then the `state`. It returns the leaves of its result and
  /// then a tensor for each of `writes`.
  aten::Program program;
  aten::Surroundings surroundings;
  std::vector<Signature> signatures;
  /// Empty where `script` holds them.
  std::vector<aten::Strided> weights;
  /// The buffers of an exported program that its calls change.
  std::vector<Tensor> state;
  /// The parameters, by position, that each call ends by overwriting.
  Dims writes;
  std::shared_ptr<const Script> script;
};

/// `folder` is the archive's top one, with its slash.
TorchModel read_pt2(const ZipReader& zip, const std::string& folder, int64_t max_bytes);
/// Needs libtorch.
TorchModel read_torchscript(const Bytes& file, const ZipReader& zip, const std::string& folder,
                            bool is_trusted);

Saved store(const TorchModel& model, const aten::PartitionOptions& options);
/// Also gives the options that were stored.
std::pair<TorchModel, aten::PartitionOptions> restore(const Saved& saved, std::vector<Signature> signatures);

aten::PartitionOptions to_aten(const PartitionOptions& options);
/// Partitions at once. The plugin and libtorch are loaded when a call first needs them.
std::unique_ptr<Backend> make_backend(TorchModel model, aten::PartitionOptions options, ClientOptions client);

}  // namespace ferrule::model
