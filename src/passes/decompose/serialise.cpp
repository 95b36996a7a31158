// The fallback for combiners that hold loops or other ops with no scalar form: apply them one element at a
// time.
#include "passes/indexing.h"
#include "passes/passes.h"
#include "passes/query.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

using namespace ir;

Value flatten(Builder& b, Value value) { return b.reshape(value, {b.type(value).size()}); }

/// For each element of the flat `updates` in turn, combines it into the flat `totals` at its target. Negative
/// targets are skipped.
Values combine_in_order(Builder& outer, const Region& combiner, const Values& totals, Value targets,
                        const Values& updates, const Types& types) {
  const size_t count = totals.size();
  const auto step = [&](Builder& b, const Values& state) {
    const auto at = [&](Value array, Value position) {
      return b.reshape(b.dynamic_slice(array, {position}, {1}), {});
    };
    const Value target = at(state[1 + count], state[0]);
    const Value valid = b.compare("GE", target, b.full_integer(b.type(target), 0));
    Op choice{Opcode::Case, {b.convert(valid, ElementType::I32)}};
    for (size_t i = 0; i < count; ++i) choice.operands.push_back(at(state[1 + i], target));
    for (size_t i = 0; i < count; ++i) choice.operands.push_back(at(state[2 + count + i], state[0]));
    choice.regions = {b.make_region(combiner.types(combiner.parameters()),
                                    [&](Builder&, const Values& pairs) { return subrange(pairs, 0, count); }),
                      combiner};
    Values next = b.append(std::move(choice), combiner.types(combiner.results()));
    for (size_t i = 0; i < count; ++i)
      next[i] = b.dynamic_update_slice(state[1 + i], b.reshape(next[i], {1}), {target});
    return next;
  };
  Values results = outer.counted_loop(outer.type(targets).size(), totals, join({targets}, updates), step);
  for (size_t i = 0; i < count; ++i) results[i] = outer.reshape(results[i], types[i].dims);
  return results;
}

/// The flat position of each element.
Value positions_in(Builder& b, const Dims& dims) {
  return b.reshape(b.iota({ElementType::I64, {product(dims)}}, 0), dims);
}

Value reduce_targets(Builder& b, const Op& op, const Type& result) {
  const Type input = b.type(op.operands[0]);
  return b.broadcast(positions_in(b, result.dims), input.dims,
                     other_axes(input.rank(), op.attributes[attr::dimensions]));
}

/// Gathering positions with a scatter's indices shows where its updates go.
Value scatter_targets(Builder& b, const Op& op, const Type& result) {
  const Indexing indexing(b.region(), op, result);
  const Type type{ElementType::I64, indexing.data_dims};
  const Value targets =
      b.add(Opcode::Gather, {positions_in(b, result.dims), indexing.indices}, type,
            {{attr::offset_dims, indexing.data_window_axes},
             {attr::collapsed_slice_dims, indexing.dropped_axes},
             {attr::slice_sizes, indexing.window},
             {attr::operand_batching_dims, indexing.batching_axes},
             {attr::start_indices_batching_dims, op.attributes[attr::scatter_indices_batching_dims]},
             {attr::start_index_map, indexing.indexed_axes},
             {attr::index_vector_dim, indexing.vector_axis}});
  const Value valid = b.broadcast(indexing.in_bounds(b), type.dims, indexing.data_batch_axes());
  return b.select(valid, targets, b.full_integer(type, -1));
}

Replacement serialise(Builder& b, Op& op, const Types& types) {
  if (!has_general_combiner(op)) return std::nullopt;
  const size_t count = types.size();
  const bool reduce = op.opcode == Opcode::Reduce;
  Values totals;
  Values updates;
  for (size_t i = 0; i < count; ++i) {
    totals.push_back(
        flatten(b, reduce ? b.broadcast(op.operands[count + i], types[i].dims) : op.operands[i]));
    updates.push_back(flatten(b, op.operands[reduce ? i : count + 1 + i]));
  }
  const Value targets = reduce ? reduce_targets(b, op, types[0]) : scatter_targets(b, op, types[0]);
  return combine_in_order(b, op.regions[0], totals, flatten(b, targets), updates, types);
}

}  // namespace

Region serialise_combiners(Region region) { return rewrite(std::move(region), serialise); }

}  // namespace ferrule::passes
