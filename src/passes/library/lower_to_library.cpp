#include "passes/library/lower_to_library.h"

#include <map>

#include "base/calls/attention.h"
#include "base/calls/matmul.h"
#include "base/calls/simple.h"
#include "passes/library/lowerings.h"

namespace ferrule::passes {
namespace {

using namespace ir;
using namespace library;

Dims long_axes(const Dims& dims) {
  Dims axes = sequence(0, dims.size());
  std::erase_if(axes, [&](int64_t axis) { return dims[axis] == 1; });
  return axes;
}

/// The transposes that follow a dot, which a library can do for nothing as it writes the product.
struct Reordering {
  Dims order;
  /// The position of the last of them, or the dot's own.
  int last = 0;
};

constexpr int kUnused = -1;
constexpr int kShared = -2;
constexpr int kReturned = -3;

/// For each value, the position of its only use, or one of the above.
std::vector<int> find_users(const Region& region) {
  std::vector<int> user(region.value_count(), kUnused);
  const std::vector<Op>& ops = region.ops();
  for (int position = 0; position < ops.size(); ++position) {
    for (const Value operand : ops[position].operands)
      user[operand] = user[operand] == kUnused ? position : kShared;
  }
  for (const Value result : region.results()) user[result] = user[result] == kUnused ? kReturned : kShared;
  return user;
}

/// For each dot, by its position.
std::map<int, Reordering> find_reorderings(const Region& region, const std::vector<int>& user) {
  const std::vector<Op>& ops = region.ops();
  std::map<int, Reordering> reorderings;
  for (int position = 0; position < ops.size(); ++position) {
    if (ops[position].opcode != Opcode::Dot) continue;
    Value value = ops[position].result();
    Reordering reordering{long_axes(region.type(value).dims), position};
    for (; user[value] >= 0; value = ops[user[value]].result()) {
      const Op& next = ops[user[value]];
      const Dims& dims = region.type(value).dims;
      const Dims axes = long_axes(dims);
      if (next.opcode == Opcode::Transpose) {
        Dims origins(dims.size(), -1);
        for (size_t i = 0; i < axes.size(); ++i) origins[axes[i]] = reordering.order[i];
        reordering = {pick(origins, next.attributes[attr::permutation]), user[value]};
        std::erase(reordering.order, -1);
        continue;
      }
      if (next.opcode != Opcode::Reshape) break;
      const Dims& reshaped = region.type(next.result()).dims;
      if (pick(reshaped, long_axes(reshaped)) != pick(dims, axes)) break;
    }
    reorderings[position] = reordering;
  }
  return reorderings;
}

/// The additions that only update a parameter of the region, as a loop does with the gradient of its weights.
/// Gives the operand that is added, by their position.
std::map<int, int> find_accumulations(const Region& region, const std::vector<int>& user) {
  std::map<int, int> accumulations;
  for (const Value parameter : region.parameters()) {
    if (user[parameter] < 0) continue;
    const Op& op = region.ops()[user[parameter]];
    if (op.opcode != Opcode::Add || user[op.result()] != kReturned) continue;
    const int added = op.operands[0] == parameter ? 1 : 0;
    if (user[op.operands[added]] >= 0) accumulations[user[parameter]] = added;
  }
  return accumulations;
}

/// Has the call that makes `term` add it to `total` as it goes. The first call is left dead.
Replacement accumulate(Builder& builder, Value total, Value term) {
  const Op* call = builder.region().producer(term, Opcode::CustomCall);
  if (!call || call->attributes[attr::target] != MatmulSpec::kTarget || call->operands.size() != 2)
    return std::nullopt;
  return builder.custom_call(MatmulSpec::kTarget, {call->operands[0], call->operands[1], total},
                             {builder.type(term)}, call->attributes[attr::config], {2});
}

Replacement lower_always(Builder& builder, const Op& op, const Types& types, const Target& target) {
  if (op.opcode == Opcode::Sort) return lower_sort(builder, op, target);
  if (op.opcode == Opcode::TopK) return lower_top_k(builder, op, types, target);
  if (op.opcode == Opcode::Fft) {
    return builder.custom_call(FftSpec::kTarget, op.operands, types,
                               FftSpec{op.attributes[attr::kind], op.attributes[attr::lengths]}.config());
  }
  if (op.opcode != Opcode::CustomCall) return std::nullopt;
  const std::string& callee = op.attributes[attr::target];
  if (callee == "ApproxTopK") return lower_approximate_top_k(builder, op, types, target);
  if (is_attention(callee)) return lower_attention(builder, op, types);
  if (callee == "Qr") return lower_qr(builder, op, types);
  if (callee == "ProductOfElementaryHouseholderReflectors")
    return lower_householder_product(builder, op, types);
  return std::nullopt;
}

Replacement lower_if_faster(Builder& builder, const Op& op, const Types& types, const Target& target) {
  if (op.opcode == Opcode::Convolution) return lower_convolution(builder, op, types[0], target);
  if (target.is_gpu) return std::nullopt;
  if (op.opcode == Opcode::Cholesky) return lower_cholesky(builder, op, types[0]);
  if (op.opcode == Opcode::TriangularSolve) return lower_triangular_solve(builder, op, types[0]);
  return std::nullopt;
}

}  // namespace

Region lower_to_library(Region region, const Options& options, const Target& target) {
  const bool libraries = options.enabled(Optimisation::Libraries);
  const std::vector<int> user = find_users(region);
  const std::map<int, Reordering> reorderings = find_reorderings(region, user);
  const std::map<int, int> accumulations = find_accumulations(region, user);
  // By the position of the transpose whose result they already are.
  std::map<int, Value> reordered_products;
  Region result;
  Builder builder(result);
  const Values parameters = add_parameters(result, region.types(region.parameters()));
  int position = -1;
  result.set_results(replay(std::move(region), builder, parameters, [&](Op op, Types types) -> Values {
    if (const auto found = reordered_products.find(++position); found != reordered_products.end()) {
      return {builder.reshape(found->second, types[0].dims)};
    }
    if (class_of(op.opcode) == OpClass::Control) {
      for (Region& inner : op.regions) inner = lower_to_library(std::move(inner), options, target);
    }
    if (libraries && op.opcode == Opcode::Dot) {
      const Reordering& reordering = reorderings.at(position);
      if (const std::optional<LoweredDot> product =
              lower_dot(builder, op, types[0], reordering.order, target)) {
        if (product->reordered) reordered_products[reordering.last] = *product->reordered;
        return {product->result};
      }
    }
    if (const auto found = accumulations.find(position);
        found != accumulations.end() && !target.is_gpu && !options.numerics.rounds_each_op) {
      if (Replacement sum = accumulate(builder, op.operands[1 - found->second], op.operands[found->second]))
        return *sum;
    }
    Replacement replacement = lower_always(builder, op, types, target);
    if (!replacement && libraries) replacement = lower_if_faster(builder, op, types, target);
    return replacement ? *replacement : builder.append(std::move(op), std::move(types));
  }));
  return result;
}

}  // namespace ferrule::passes
