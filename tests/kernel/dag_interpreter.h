// Computes the nodes of a Dag as generated code does: for its target, and in its floating-point mode.
#pragma once

#include <vector>

#include "kernel/bits.h"
#include "kernel/dag.h"
#include "runtime/float_mode.h"

namespace ferrule::kernel {

/// With and without the instructions that formulas depend on.
inline constexpr Target kTestTargets[] = {{}, {.vector_bytes = 64, .has_fma = true, .converts_half = true}};

inline constexpr Target kDenormalTargets[] = {{.keeps_denormals = true},
                                              {.vector_bytes = 64, .has_fma = true, .keeps_denormals = true}};

/// The value of an F32 or an F64.
constexpr double real_value(Scalar type, uint64_t bits) {
  return type == Scalar::F32 ? from_bits<float>(bits) : from_bits<double>(bits);
}

/// The bits of every node.
inline std::vector<uint64_t> interpret(const Dag& dag, const std::vector<uint64_t>& parameters) {
  const runtime::ScopedFloatMode mode(runtime::program_float_mode(dag.target().keeps_denormals));
  std::vector<uint64_t> result(dag.size());
  // Raw pointers, because this loop dominates tests that are compiled without optimisation.
  uint64_t* values = result.data();
  const Node* nodes = &dag[0];
  std::array<uint64_t, 4> operands{};
  uint64_t* operand_values = operands.data();
  for (int id = 0, size = dag.size(); id < size; ++id) {
    Node node = nodes[id];
    if (node.op == Op::Parameter || node.op == Op::Constant) {
      values[id] = node.op == Op::Constant ? node.payload : parameters[node.payload];
      continue;
    }
    const NodeId* ids = node.operands.data();
    for (int i = 0; i < 4 && ids[i] != kNoNode; ++i) operand_values[i] = values[ids[i]];
    values[id] = evaluate(node, nodes[ids[0]].type, operands);
  }
  return result;
}

}  // namespace ferrule::kernel
