// The graph IR: pure, statically shaped tensor ops in closed, single-block regions.
//
// There are no tuples. Ops with effects run in the order in which they stand; the others may be reordered,
// merged and removed.
#pragma once

#include <string>
#include <vector>

#include "base/error.h"
#include "ir/keys.h"
#include "ir/opcode.h"
#include "ir/region.h"

namespace ferrule::ir {

struct TensorDialect {
  using Opcode = ir::Opcode;
  using Type = ferrule::Type;
  using Attributes = ferrule::Attributes;
};

using Op = BasicOp<TensorDialect>;
using Region = BasicRegion<TensorDialect>;
extern template class BasicRegion<TensorDialect>;

struct Function {
  std::string name;
  Region body;
};

/// What the caller allows the program to do with the buffer of an argument.
struct Donation {
  int parameter = 0;
  /// The result that must take the buffer, or -1 where any result of its size may.
  int result = -1;
};

struct Module {
  std::string name;
  /// The first is the entry point.
  std::vector<Function> functions;
  std::vector<Donation> donations;
  /// For each result of the entry point, the kind of memory asked for; empty strings or an empty list
  /// mean the default.
  std::vector<std::string> result_memory_kinds;
  /// The parameters that the caller expects to give the same buffer in every call, such as weights.
  std::vector<int> stable_parameters;
  /// Whether the program comes from PyTorch, and so has kEagerNumerics whatever the options say.
  bool is_eager = false;
  /// How the program is spread over devices: see ir/distribution.h. Empty for one device.
  Attributes distribution;

  const Region& main() const { return functions.front().body; }
  /// Throws InvalidArgument where there is none.
  const Function& function(std::string_view function_name) const;
};

/// Whether the op, or any op inside it, does more than compute its results. A call counts as an effect.
bool has_effects(const Op& op);

/// Whether a combining op's last region does arithmetic on floats, so that the order of its steps matters.
bool combiner_rounds(const Op& op);

/// The opcode of a region that only applies one binary op to its two parameters, in either order.
std::optional<Opcode> binary_combiner(const Region& region);

/// For messages: the op's name, with " at FILE:LINE" where that is known.
std::string describe(const Op& op);

}  // namespace ferrule::ir
