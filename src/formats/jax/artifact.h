// The file that `jax.export.Exported.serialize` writes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ferrule/signature.h"

namespace ferrule::formats {

/// How the leaves of a signature reach a program's entry point.
struct Convention {
  /// The positions of the leaves that the entry point takes; JAX drops those that are unused.
  std::vector<int64_t> kept;
  /// Empty for a program that suits any. With several, the entry point first takes the position of one.
  std::vector<std::string> platforms;
  /// Whether any other platform may run the program as if it were the first.
  bool allows_any_platform = false;
};

struct Artifact {
  /// Parameters that are passed by position have no names yet.
  Signature signature;
  /// For each parameter, the position of its first leaf; and last, the number of leaves.
  std::vector<int64_t> first_leaves;
  Convention convention;
  /// StableHLO bytecode, within the file.
  std::string_view program;
};

/// Throws DataLoss on a damaged file, and Unimplemented on a newer one that it cannot read.
Artifact read_artifact(std::string_view bytes);

}  // namespace ferrule::formats
