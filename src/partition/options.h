// What users may ask of the partitioner, whichever policy it serves.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "partition/report.h"

namespace ferrule::partition {

struct PartitionOptions {
  /// For PyTorch, "aten::add" names every overload and `add_` too, and "aten::add.Tensor" names one. For a
  /// GPU they are StableHLO's ops, or targets of custom calls. "aten::" and "stablehlo." may be left out.
  std::vector<std::string> fallback_ops;
  /// Paths such as "encoder.layers.0", or classes with or without their package.
  std::vector<std::string> fallback_modules;
  /// The fewest ops in a compiled segment. Where it is absent, a cost model decides.
  std::optional<int64_t> min_block_size;
  bool require_full_compilation = false;
  /// Only report: the program stays as it is.
  bool dry_run = false;
};

/// From an object whose members are named as above; null stands for the default. Throws InvalidArgument for
/// a wrong type or an unknown member, suggesting the nearest.
PartitionOptions partition_options_from_json(const Json& json);
Json to_json(const PartitionOptions& options);

using Names = std::set<std::string>;

/// As in `; did you mean "x"?`, or empty. Of candidates that are equally near, one of `preferred` wins.
std::string suggest(std::string_view name, const Names& preferred, const Names& others = {});

/// Throws FailedPrecondition, listing the ops that fall back, if there are any.
void require_no_fallback(const Report& report);

}  // namespace ferrule::partition
