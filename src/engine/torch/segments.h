// What a host, which runs the operators that fall back, needs of the compiled side.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/specialisation.h"

namespace ferrule::engine {

/// For each weight of a program, its data if it is Ferrule's own. That never changes, and so may be packed.
/// Any other weight is *live*: its owner may change it at any time, so nothing is kept of it.
using OwnWeights = std::vector<std::optional<aten::Strided>>;

/// Any number of threads may call it at once. It is abstract so that the library that holds libtorch links
/// none of the rest.
class Segments {
 public:
  virtual ~Segments() = default;

  /// Partitioned, and with live weights passed to its segments, as `aten::pass_weights` does.
  virtual const aten::Program& program() const = 0;
  /// As `VariantCache::run`. After a Refusal, the host runs the segment's region instead.
  virtual std::vector<aten::Datum> run(int64_t segment, SegmentArguments arguments) = 0;
  /// The host calls this once it has run the region and that has raised no exception of its own. `refusal` is
  /// the message of one, or empty where the host could not pass the call on. Throws FailedPrecondition where
  /// full compilation is required.
  virtual void note_host_run(int64_t segment, const std::string& refusal) = 0;
};

}  // namespace ferrule::engine
