// Weights that are tensor subclasses. Export traces through them, so that the program mostly just asks each
// for the tensors that it holds.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "aten/exported.h"

namespace ferrule::aten {

inline constexpr std::string_view kInt8Tensor = "torchao.quantization.Int8Tensor";
inline constexpr std::string_view kIntxTensor = "torchao.quantization.IntxUnpackedToInt8Tensor";

struct TensorSubclass {
  struct Inner {
    ferrule::Type type;
    /// As in `Exported::WeightLocation`.
    std::string storage;
    int64_t offset = 0;
    Dims strides;
  };

  /// With its module.
  std::string name;
  std::map<std::string, Inner> tensors;
  /// The shape of the elements that share a scale.
  Dims block_size;
};

/// Replaces the weights that have these indices with the tensors that they hold. Throws Unimplemented where
/// the program uses a subclass in a way that only its Python class could answer.
void unwrap_subclasses(Exported& exported, const std::map<int64_t, TensorSubclass>& subclasses);

}  // namespace ferrule::aten
