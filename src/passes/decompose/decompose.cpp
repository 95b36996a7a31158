#include "passes/decompose/decompose.h"

#include "base/calls/simple.h"
#include "passes/passes.h"
#include "passes/query.h"

namespace ferrule::passes {
namespace {

using namespace ir;

/// The callee still sees the logical shapes, over bytes in the order that it asked for.
Values apply_layouts(Builder& b, const Op& op, const Types& types) {
  if (!op.regions.empty()) fail(Code::Unimplemented, describe(op), " has called computations");
  Op call = op;
  call.attributes.erase(attr::operand_layouts);
  call.attributes.erase(attr::result_layouts);
  for (size_t i = 0; i < call.operands.size(); ++i) {
    const Type type = b.type(call.operands[i]);
    const Dims order = physical_order(op, attr::operand_layouts, i, type.rank());
    call.operands[i] = b.reshape(b.transpose(call.operands[i], order), type.dims);
  }
  Values results = b.append(std::move(call), types);
  for (size_t i = 0; i < results.size(); ++i) {
    const Dims order = physical_order(op, attr::result_layouts, i, types[i].rank());
    results[i] = b.transpose(b.reshape(results[i], pick(types[i].dims, order)), inverse(order));
  }
  return results;
}

Values call_host(Builder& b, const Op& op, const Types& types) {
  Attributes attributes{{attr::target, std::string(HostTransferSpec::kTarget)},
                        {attr::has_side_effect, true},
                        {attr::config, HostTransferSpec{op.attributes[attr::channel]}.config()}};
  return b.append({Opcode::CustomCall, op.operands, {}, std::move(attributes), {}, op.location}, types);
}

Replacement decompose_op(Builder& b, Op& op, const Types& types) {
  switch (op.opcode) {
    case Opcode::Cholesky: return Values{decompose_cholesky(b, op, types[0])};
    case Opcode::CustomCall: return apply_layouts(b, op, types);
    case Opcode::Dot: return Values{decompose_dot(b, op, types[0])};
    case Opcode::Gather: return decompose_gather(b, op, types[0]);
    case Opcode::Recv:
    case Opcode::Send: return call_host(b, op, types);
    case Opcode::ReduceWindow: return decompose_reduce_window(b, op, types);
    case Opcode::Repack: return Values{repack(b, op.operands[0], types[0])};
    case Opcode::RngBitGenerator: return decompose_rng_bit_generator(b, op, types);
    case Opcode::SelectAndScatter: return Values{decompose_select_and_scatter(b, op, types[0])};
    case Opcode::TriangularSolve: return Values{decompose_triangular_solve(b, op, types[0])};
    default: return std::nullopt;
  }
}

}  // namespace

Region decompose(Region region) { return rewrite(std::move(region), decompose_op); }

}  // namespace ferrule::passes
