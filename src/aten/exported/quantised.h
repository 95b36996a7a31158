// Fits an exported program to its weights: once before they are read, and once when their contents are known.
#pragma once

#include "aten/exported.h"

namespace ferrule::aten {

enum class WeightUse : uint8_t {
  Read,
  /// It, or another in its storage, may change.
  Written,
  /// These are only read too.
  Dequantised,
  ZeroPoint,
};

/// Drops the weights that are not used, and gives the dequantisations of weights one form where it can,
/// however they were exported. Returns the use of each weight that is left.
std::vector<WeightUse> prepare_weights(Exported& exported);

struct WeightContents {
  /// For a zero point: it is all zeros.
  bool is_zero = false;
  /// For one that is dequantised: it is held as `kUnpackInt4` takes it.
  bool is_packed = false;
  /// Unless this is -1, an equal weight that serves in its place.
  int64_t same_as = -1;
};

/// Also has embeddings dequantise only the rows that they take, and multiplies integers where both factors of
/// a linear layer are quantised. Returns the old index of each weight that is left.
Dims adapt_to_weights(Exported& exported, const std::vector<WeightContents>& contents);

}  // namespace ferrule::aten
