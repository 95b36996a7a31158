#pragma once

#include "emit/arguments.h"
#include "engine/backend.h"

namespace ferrule::emit {

/// A method at some sizes, as a C library calls it.
struct Sample {
  /// Whether both take and give the same things, but for their extents.
  bool is_called_like(const Sample& other) const;

  /// It takes the arguments, the state and the weights, and returns what `embedded::Variant` says, row-major.
  ir::Module module;
  std::vector<embedded::Argument> arguments;
  /// Their `dims` only have the right length.
  std::vector<embedded::Argument> results;
  Dims writes;
  /// As the back end numbers them.
  Dims weights;
  std::vector<std::string> checks;
  std::vector<SizeStep> size_steps;
};

/// Throws what the back end does.
Sample take_sample(engine::Backend& backend, size_t method, const OpenArguments& arguments,
                   const Dims& sizes);

}  // namespace ferrule::emit
