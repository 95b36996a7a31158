// The versions of StableHLO's ops. A later version of an op only adds attributes or accepts more operands,
// so one name and one importer serve them all.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

namespace ferrule::stablehlo::bytecode {

struct VhloOp {
  /// Without the version.
  std::string_view name;
  std::vector<std::string_view> properties;
};

/// Takes a name such as "gather_v2". Empty for a version that Ferrule does not know.
std::optional<VhloOp> find_vhlo_op(std::string_view versioned_name);

}  // namespace ferrule::stablehlo::bytecode
