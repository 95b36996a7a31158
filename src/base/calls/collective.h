// The collectives that the runtime performs. The compiler expresses all others in terms of these.
#pragma once

#include "base/calls/spec.h"

namespace ferrule {

/// Has one result for each operand. Below, n is the size of a group, and a part is an nth of an array's
/// bytes.
struct CollectiveSpec {
  static constexpr std::string_view kTarget = "ferrule.collective";

  enum class Kind : uint8_t {
    /// Everyone gets the sum of the operands, added in the order of their positions.
    AllReduce,
    /// Position i gets part i of that sum.
    ReduceScatter,
    /// Part i of everyone's result is the operand of position i.
    AllGather,
    /// Part j of the result of position i is part i of the operand of position j.
    AllToAll,
    Permute,
  };

  Attributes config() const;

  Kind kind{};
  /// What the program asked for. Participants must agree on it, as on all else.
  std::string name;
  /// For each rank: the number of its group, or -1 if it never comes, and its place there.
  Dims group_numbers;
  Dims positions;
  /// For Permute: for each rank, the position that it receives from, or -1 for zeros.
  Dims sources;
};

/// Throws InvalidArgument where a setting is missing.
CollectiveSpec read_collective(const CallSpec& spec);

}  // namespace ferrule
