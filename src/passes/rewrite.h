// The shape of most passes: rebuild a region op by op, replacing some ops on the way.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ir/builder.h"

namespace ferrule::passes {

using Types = std::vector<Type>;
/// The values that stand for an op's results, or nothing to keep the op.
using Replacement = std::optional<ir::Values>;

/// The op's operands are values of the builder's region, and its regions are already rewritten. Its result
/// ids mean nothing. A rule that keeps the op may still change it.
using Rule = std::function<Replacement(ir::Builder& builder, ir::Op& op, const Types& result_types)>;

/// Offers `rule` every op, inner regions first. Ops that the rule builds are not offered again.
ir::Region rewrite(ir::Region region, const Rule& rule);

/// Rebuilds the ops of `source` alone, not those of inner regions: `emit` builds each one, given operands
/// that are already values of the builder's region. Returns what stands for the results of `source`.
ir::Values replay(ir::Region source, ir::Builder& builder, const ir::Values& arguments,
                  const std::function<ir::Values(ir::Op op, Types result_types)>& emit);

/// Replaces each region of the control-flow ops of `region` itself by what `pass` makes of it.
ir::Region rewrite_bodies(ir::Region region,
                          const std::function<ir::Region(ir::Opcode owner, ir::Region body)>& pass);

/// Copies the ops of `source`, or only the first `count`, and returns what stands for `wanted`. `renamed` is
/// by value; where it is not -1, it replaces the copy, which is left dead.
ir::Values copy_ops(const ir::Region& source, ir::Builder& builder, const ir::Values& arguments,
                    ir::Values renamed, ir::Values wanted, size_t count = SIZE_MAX);

/// A new region that takes the place of `source`, for passes that change the order of ops.
class Successor {
 public:
  explicit Successor(const ir::Region& source);

  /// What stands for a value of the source, or -1 as yet.
  ir::Value& operator[](ir::Value value) { return renamed_[value]; }
  ir::Builder& builder() { return builder_; }
  /// The op's operands and results are values of the source.
  void append(ir::Op op);
  ir::Region finish() &&;

 private:
  const ir::Region& source_;
  ir::Region region_;
  ir::Builder builder_;
  ir::Values renamed_;
};

/// Gives `region` a parameter of each type.
ir::Values add_parameters(ir::Region& region, const Types& types);

}  // namespace ferrule::passes
