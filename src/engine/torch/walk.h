// Follows a method of a partitioned program without libtorch.
#pragma once

#include <vector>

#include "engine/backend.h"
#include "engine/torch/compiled_segments.h"

namespace ferrule::engine {

/// Whether every method has only segments, and constants, weights and containers around them.
bool runs_alone(const aten::Program& partitioned);

/// Whether the op is one of those.
bool runs_alone(const aten::Op& op);

aten::Datum datum_of(const Value& value);

class MethodWalk {
 public:
  /// The method is one of `segments.program()`.
  MethodWalk(const aten::Region& method, CompiledSegments& segments);

  /// For a program that runs alone. No result shares memory with a weight or an argument. `has_written` is as
  /// for `VariantCache::run`.
  std::vector<Value> run(ArgumentLeaves arguments, bool* has_written) const {
    return walk(arguments, Goal::Run, has_written).results;
  }
  /// For any program. It follows types as far as they can be told without running, and specialises the
  /// segments that they reach.
  SpecialisedMethod specialise(ArgumentLeaves arguments, bool compiles) const {
    return walk(arguments, compiles ? Goal::Compile : Goal::Print);
  }

 private:
  enum class Goal : uint8_t { Run, Compile, Print };

  struct Facts {
    int uses = 0;
    /// Whether all the tensors in the value are made by the call.
    bool is_fresh = false;
  };

  SpecialisedMethod walk(ArgumentLeaves arguments, Goal goal, bool* has_written = nullptr) const;

  const aten::Region& method_;
  CompiledSegments& segments_;
  /// For each value.
  std::vector<Facts> facts_;
};

}  // namespace ferrule::engine
