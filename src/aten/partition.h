// Splits a PyTorch program into segments that compile and ops that stay on the host.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "aten/graph.h"
#include "partition/options.h"

namespace ferrule::aten {

using partition::partition_options_from_json;
using partition::PartitionOptions;

/// What the importer knows beyond the program.
struct Surroundings {
  /// Real operators and modules (path, class), which an option may name though the program lacks them.
  std::vector<std::string> ops;
  std::vector<std::pair<std::string, std::string>> modules;
  /// Whether the caller can tell that a result shares memory with an argument, a weight or another result.
  /// If not, views among the results compile too.
  bool sees_aliasing = true;
};

struct Partitioned {
  /// Segments are numbered from 0 across all methods. A Constant, an Undef or a Weight that is never written
  /// stands inside each segment that uses it. Operands of a segment are tensors, numbers, strings, devices,
  /// None, and lists and tuples of those; results are tensors and numbers. Calls that a rewrite adds have
  /// `argument_names` and an `index` of -1.
  Program program;
  partition::Report report;
};

/// Executes nothing. Throws InvalidArgument for an unknown name in an option, and FailedPrecondition where
/// `require_full_compilation` cannot be met. A method that compiles whole is never left to the cost model.
Partitioned partition_program(Program program, const PartitionOptions& options,
                              const Surroundings& surroundings = {});

/// The Segment ops at any depth, by index. Throws InvalidArgument unless they are numbered 0, 1, 2...
std::vector<const Op*> segments_of(const Program& program);

}  // namespace ferrule::aten
