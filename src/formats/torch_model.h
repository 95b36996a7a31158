// A PyTorch model, and its part of a package.
#pragma once

#include <vector>

#include "aten/convert.h"
#include "aten/partition.h"
#include "formats/package.h"

namespace ferrule::formats {

/// A model before it is partitioned.
struct TorchModel {
  /// A method takes the leaves of its arguments and then the `state`. It returns the leaves of its result and
  /// then a tensor for each of `writes`.
  aten::Program program;
  aten::Surroundings surroundings;
  std::vector<Signature> signatures;
  /// Empty where a TorchScript module holds them.
  std::vector<aten::Strided> weights;
  /// The buffers of an exported program that its calls change.
  std::vector<Tensor> state;
  /// The parameters, by position, that each call ends by overwriting.
  Dims writes;
};

struct StoredTorchModel {
  TorchModel model;
  aten::PartitionOptions options;
};

/// The program is stored whole and partitioned when it is loaded, so a later Ferrule compiles whatever more
/// it can.
Saved store(const TorchModel& model, const aten::PartitionOptions& options);
StoredTorchModel restore_torch(const Saved& saved, std::vector<Signature> signatures);

}  // namespace ferrule::formats
