// A *segment* is a pure function that compiles as one program: a part of a PyTorch model, or all of a JAX
// model. Its *source* has one job: given arguments, to write the program for their types.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "aten/convert.h"
#include "ferrule/error.h"

namespace ferrule::engine {

using SegmentArguments = std::span<const aten::Datum>;

/// A segment as it is for some types of arguments. The members mean what they do in an `aten::Conversion`.
struct Specialisation {
  /// A source gives the program as text or as a conversion's module, and `text` and `graph` make the other.
  const std::string& text();
  const ir::Module& graph();

  std::string stablehlo;
  std::vector<aten::Conversion::Parameter> parameters;
  std::vector<aten::Conversion::Result> results;
  /// Of the program's own results.
  std::vector<Type> result_types;
  /// The leaves whose values it depends on. They are numbers, or small tensors that hold sizes.
  Dims leaves_read;
  std::vector<std::string> checks;
  std::optional<ir::Module> module;
  /// The results that the caller will write over arguments, which the program may do itself.
  std::vector<ir::Donation> updates;
  std::vector<SizeStep> size_steps;
};

/// Why compiled code cannot serve a call, though PyTorch may. The code is InvalidArgument where PyTorch is
/// expected to raise an exception of its own. A fault of Ferrule's is never a refusal.
struct Refusal : Error {
  using Error::Error;
};

/// Any number of threads may call it at once. A Refusal must hold for all arguments of the same types and
/// numbers.
using SegmentSource = std::function<Specialisation(SegmentArguments)>;

}  // namespace ferrule::engine
