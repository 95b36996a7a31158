#include "kernel/dag.h"

#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "kernel/bits.h"

namespace ferrule::kernel {
namespace {

/// Whether the first two operands may change places.
bool commutes(Op op) {
  switch (op) {
    case Op::Add:
    case Op::Mul:
    case Op::Fma:
    case Op::Min:
    case Op::Max:
    case Op::SMin:
    case Op::SMax:
    case Op::UMin:
    case Op::UMax:
    case Op::And:
    case Op::Or:
    case Op::Xor:
    case Op::Eq:
    case Op::Ne: return true;
    default: return false;
  }
}

bool is_comparison(Op op) {
  return op == Op::Eq || op == Op::Ne || op == Op::Lt || op == Op::Le || op == Op::ULt || op == Op::ULe;
}

std::optional<uint64_t> fold(const Dag& dag, const Node& node) {
  std::array<uint64_t, 4> operands{};
  for (int i = 0; i < info(node.op).operand_count; ++i) {
    const std::optional<uint64_t> bits = dag.constant_bits(node.operands[i]);
    if (!bits) return std::nullopt;
    operands[i] = *bits;
  }
  return evaluate(node, dag.type(node.operands[0]), operands);
}

// The simplify functions return a node with exactly the same value, or kNoNode. They copy the nodes that
// they look at, because adding a node moves the others.

NodeId simplify_equal_integers(Dag& dag, const Node& node) {
  switch (node.op) {
    case Op::And:
    case Op::Or:
    case Op::SMin:
    case Op::SMax:
    case Op::UMin:
    case Op::UMax: return node.operands[0];
    case Op::Sub:
    case Op::Xor:
    case Op::Ne:
    case Op::Lt:
    case Op::ULt: return dag.bits(node.type, 0);
    case Op::Eq:
    case Op::Le:
    case Op::ULe: return dag.bits(node.type, 1);
    default: return kNoNode;
  }
}

/// For an integer or bool operation whose second operand is the constant `k`.
NodeId simplify_with_constant(Dag& dag, const Node& node, uint64_t k) {
  const NodeId a = node.operands[0];
  const NodeId b = node.operands[1];
  const Node inner = dag[a];
  const uint64_t ones = all_ones(inner.type);
  switch (node.op) {
    case Op::Add:
    case Op::Sub:
    case Op::LShr:
    case Op::AShr: return k == 0 ? a : kNoNode;
    case Op::Shl:
      if (k == 0) return a;
      if (inner.op == Op::LShr && inner.operands[1] == b && k < bit_width(node.type)) {
        return dag.apply(Op::And, inner.operands[0], dag.bits(node.type, ones << k));
      }
      return kNoNode;
    case Op::Mul: return k == 0 ? b : k == 1 ? a : kNoNode;
    case Op::SDiv:
    case Op::UDiv: return k == 1 ? a : kNoNode;
    case Op::SRem:
    case Op::URem: return k == 1 ? dag.bits(node.type, 0) : kNoNode;
    case Op::And:
      if (inner.op == Op::And && dag.constant_bits(inner.operands[1])) {
        return dag.apply(Op::And, inner.operands[0], dag.apply(Op::And, inner.operands[1], b));
      }
      [[fallthrough]];
    case Op::UMin: return k == 0 ? b : k == ones ? a : kNoNode;
    case Op::Or:
    case Op::UMax: return k == 0 ? a : k == ones ? b : kNoNode;
    case Op::Xor: return k == 0 ? a : k == ones ? dag.apply(Op::Not, a) : kNoNode;
    case Op::ULt: return k == 0 ? dag.bits(Scalar::Bool, 0) : kNoNode;
    case Op::ULe: return k == ones ? dag.bits(Scalar::Bool, 1) : kNoNode;
    case Op::Eq:
    case Op::Ne: {
      const bool is_widened = inner.op == Op::ZeroExtend && dag.type(inner.operands[0]) == Scalar::Bool;
      if (k > 1 || (inner.type != Scalar::Bool && !is_widened)) return kNoNode;
      const NodeId flag = is_widened ? inner.operands[0] : a;
      return (k == 1) == (node.op == Op::Eq) ? flag : dag.apply(Op::Not, flag);
    }
    default: return kNoNode;
  }
}

NodeId simplify_select(Dag& dag, const Node& node) {
  const auto [condition, a, b, unused] = node.operands;
  if (const auto known = dag.constant_bits(condition)) return *known != 0 ? a : b;
  if (a == b) return a;
  if (dag[condition].op == Op::Not) return dag.apply(Op::Select, dag[condition].operands[0], b, a);
  if (dag[a].op == Op::Select && dag[a].operands[0] == condition) {
    return dag.apply(Op::Select, condition, dag[a].operands[1], b);
  }
  if (dag[b].op == Op::Select && dag[b].operands[0] == condition) {
    return dag.apply(Op::Select, condition, a, dag[b].operands[2]);
  }
  if (node.type != Scalar::Bool) return kNoNode;
  const std::optional<uint64_t> known_a = dag.constant_bits(a);
  const std::optional<uint64_t> known_b = dag.constant_bits(b);
  if (known_a == 0 && known_b == 1) return dag.apply(Op::Not, condition);
  if (known_a == 1) return dag.apply(Op::Or, condition, b);
  return known_b == 0 ? dag.apply(Op::And, condition, a) : kNoNode;
}

NodeId simplify_unary(Dag& dag, const Node& node) {
  const Node inner = dag[node.operands[0]];
  const NodeId source = inner.operands[0];
  switch (node.op) {
    case Op::Neg:
    case Op::Not: return inner.op == node.op ? source : kNoNode;
    case Op::Abs: return inner.op == Op::Abs || inner.op == Op::Neg ? dag.apply(Op::Abs, source) : kNoNode;
    case Op::Bitcast: return inner.op == Op::Bitcast ? dag.cast(Op::Bitcast, node.type, source) : kNoNode;
    case Op::Truncate:
      if (inner.op != Op::ZeroExtend && inner.op != Op::SignExtend && inner.op != Op::Truncate) break;
      return dag.cast(bit_width(dag.type(source)) < bit_width(node.type) ? inner.op : node.op, node.type,
                      source);
    case Op::SignExtend:
    case Op::ZeroExtend:
      if (inner.op == node.op || inner.op == Op::ZeroExtend) return dag.cast(inner.op, node.type, source);
      if (node.op == Op::ZeroExtend && inner.op == Op::Truncate && dag.type(source) == node.type) {
        const int dropped = bit_width(node.type) - bit_width(inner.type);
        const bool fits = dag[source].op == Op::LShr && dag.constant_bits(dag[source].operands[1]) == dropped;
        return fits ? source : dag.apply(Op::And, source, dag.bits(node.type, all_ones(inner.type)));
      }
      break;
    default: break;
  }
  return kNoNode;
}

NodeId simplify(Dag& dag, const Node& node) {
  if (const auto folded = fold(dag, node)) return dag.bits(node.type, *folded);
  const auto [a, b, c, d] = node.operands;
  if (node.op == Op::Select) return simplify_select(dag, node);
  if (node.op == Op::Libm) return dag.constant_bits(a) == 0 ? d : kNoNode;
  if (info(node.op).operand_count == 1) return simplify_unary(dag, node);
  if (is_float(dag.type(a))) return kNoNode;
  if (a == b) return simplify_equal_integers(dag, node);
  const std::optional<uint64_t> k = dag.constant_bits(b);
  return k ? simplify_with_constant(dag, node, *k) : kNoNode;
}

}  // namespace

size_t Dag::Hash::operator()(const Node& node) const {
  const uint64_t kind = static_cast<uint64_t>(node.op) << 8 | static_cast<uint64_t>(node.type);
  const auto operands = std::bit_cast<std::array<uint64_t, 2>>(node.operands);
  return hash_combine(hash_combine(hash_combine(kind << 48, node.payload), operands[0]), operands[1]);
}

std::optional<uint64_t> Dag::constant_bits(NodeId id) const {
  if (nodes_[id].op != Op::Constant) return std::nullopt;
  return nodes_[id].payload;
}

Node Dag::canonical_form(Node node) const {
  // Constants go second, and otherwise the newer node does.
  const auto rank = [&](NodeId id) { return std::pair(nodes_[id].op == Op::Constant, id); };
  if (commutes(node.op) && rank(node.operands[1]) < rank(node.operands[0]))
    std::swap(node.operands[0], node.operands[1]);
  return node;
}

NodeId Dag::find(const Node& node) const {
  const auto found = ids_.find(canonical_form(node));
  return found == ids_.end() ? kNoNode : found->second;
}

NodeId Dag::add(const Node& node) {
  const int operand_count = info(node.op).operand_count;
  for (int i = 0; i < operand_count; ++i) {
    ensure(node.operands[i] >= 0 && node.operands[i] < size(), "a kernel operation lacks an operand");
  }
  if (operand_count >= 2 && node.op != Op::Libm) {
    const int first = node.op == Op::Select ? 1 : 0;
    ensure(type(node.operands[first]) == type(node.operands[first + 1]),
           "the operands of a kernel operation differ in type");
  }
  const Node canonical = canonical_form(node);
  if (operand_count > 0) {
    if (const NodeId simpler = simplify(*this, canonical); simpler != kNoNode) return simpler;
  }
  const auto [entry, is_new] = ids_.try_emplace(canonical, size());
  if (is_new) nodes_.push_back(canonical);
  return entry->second;
}

NodeId Dag::bits(Scalar type, uint64_t bits) {
  return add({.op = Op::Constant, .type = type, .payload = bits & all_ones(type)});
}

NodeId Dag::integer(Scalar type, int64_t value) {
  if (type == Scalar::F32) return bits(type, bits_of(static_cast<float>(value)));
  if (type == Scalar::F64) return bits(type, bits_of(static_cast<double>(value)));
  return bits(type, type == Scalar::Bool ? value != 0 : value);
}

NodeId Dag::real(Scalar type, double value) {
  if (type == Scalar::F32) return bits(type, bits_of(static_cast<float>(value)));
  if (type == Scalar::F64) return bits(type, bits_of(value));
  if (type == Scalar::Bool) return bits(type, value != 0);
  const Node conversion{.op = value < 0 ? Op::FloatToSigned : Op::FloatToUnsigned, .type = type};
  return bits(type, evaluate(conversion, Scalar::F64, {bits_of(value)}));
}

NodeId Dag::apply(Op op, NodeId a, NodeId b, NodeId c) {
  Scalar result = type(op == Op::Select ? b : a);
  if (is_comparison(op)) result = Scalar::Bool;
  if (op == Op::HalfToFloat) result = Scalar::F32;
  if (op == Op::FloatToHalf) result = Scalar::I16;
  return add({.op = op, .type = result, .operands = {a, b, c, kNoNode}});
}

NodeId Dag::cast(Op op, Scalar type, NodeId a) {
  if (nodes_[a].type == type) return a;
  return add({.op = op, .type = type, .operands = {a, kNoNode, kNoNode, kNoNode}});
}

NodeId Dag::libm(LibmFunction function, NodeId needed, NodeId x, NodeId y, NodeId otherwise) {
  return add({.op = Op::Libm,
              .type = type(x),
              .operands = {needed, x, y == kNoNode ? x : y, otherwise},
              .payload = static_cast<uint64_t>(function)});
}

}  // namespace ferrule::kernel
