// Pure scalar expressions. Equal expressions are one node, and constants fold as they are built.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "kernel/libm.h"
#include "kernel/scalar.h"

namespace ferrule::kernel {

/// Operands have lower ids than their users.
using NodeId = int32_t;
inline constexpr NodeId kNoNode = -1;

struct Node {
  Op op{};
  Scalar type{};
  std::array<NodeId, 4> operands{kNoNode, kNoNode, kNoNode, kNoNode};
  /// Constant: its bits, zero-extended. Parameter: its position. Libm: the function. Index, Load and
  /// Fold: an entry in one of the kernel's tables.
  uint64_t payload = 0;

  bool operator==(const Node&) const = default;
};

class Dag {
 public:
  explicit Dag(Target target = {}) : target_(target) {}

  const Target& target() const { return target_; }
  const Node& operator[](NodeId id) const { return nodes_[id]; }
  int size() const { return static_cast<int>(nodes_.size()); }
  Scalar type(NodeId id) const { return nodes_[id].type; }
  std::optional<uint64_t> constant_bits(NodeId id) const;

  NodeId add(const Node& node);
  /// kNoNode where there is no such node.
  NodeId find(const Node& node) const;
  NodeId bits(Scalar type, uint64_t bits);
  /// These convert `value` to the type, which may be any.
  NodeId integer(Scalar type, int64_t value);
  NodeId real(Scalar type, double value);
  NodeId parameter(Scalar type, int position) {
    return add({.op = Op::Parameter, .type = type, .payload = static_cast<uint64_t>(position)});
  }
  /// An operation whose result type follows from its operands.
  NodeId apply(Op op, NodeId a, NodeId b = kNoNode, NodeId c = kNoNode);
  /// A conversion; returns `a` where it already has the type.
  NodeId cast(Op op, Scalar type, NodeId a);
  /// `needed ? function(x, y) : otherwise`. Lanes are computed one by one, out of line, and only where
  /// needed, so this suits rare arguments and rare functions. Unary functions ignore `y`.
  NodeId libm(LibmFunction function, NodeId needed, NodeId x, NodeId y, NodeId otherwise);

 private:
  struct Hash {
    size_t operator()(const Node& node) const;
  };

  Node canonical_form(Node node) const;

  Target target_;
  std::vector<Node> nodes_;
  std::unordered_map<Node, NodeId, Hash> ids_;
};

/// The bits of an operation's result, given the bits of its operands. `operand_type` is the type of the
/// first operand.
uint64_t evaluate(const Node& node, Scalar operand_type, const std::array<uint64_t, 4>& operands);

}  // namespace ferrule::kernel
