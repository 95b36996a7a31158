#include "plan/group.h"

#include <algorithm>

#include "plan/access.h"

namespace ferrule::plan {
namespace {

/// Batches first, then the indices in order, then the window.
Domain scatter_domain(const ir::Region& region, const ir::Op& op) {
  Domain domain{region.type(op.operands.back()).dims};
  const Dims& window_dims = op.attributes[attr::update_window_dims];
  const Dims index_dims = other_axes(domain.dims.size(), window_dims);
  const int64_t vector_dim = op.attributes[attr::index_vector_dim];
  for (int64_t i = 0; i < index_dims.size(); ++i) {
    const bool is_batch = contains(op.attributes[attr::scatter_indices_batching_dims], i + (i >= vector_dim));
    domain.loops.push_back({index_dims[i], is_batch, is_batch});
  }
  std::ranges::stable_partition(domain.loops, &DomainLoop::may_split);
  const Dims targets = scatter_window_targets(region, op);
  for (size_t i = 0; i < window_dims.size(); ++i) {
    // Windows that start at different places along a dimension can meet from different threads.
    const bool slides = contains(op.attributes[attr::scatter_dims_to_operand_dims], targets[i]) &&
                        domain.dims[window_dims[i]] < region.type(op.result()).dims[targets[i]];
    domain.loops.push_back({window_dims[i], !slides, true});
  }
  return domain;
}

}  // namespace

Dims Domain::leading_dims(int64_t size) const {
  Dims leading = dims;
  while (product(leading) > size) leading.pop_back();
  return leading;
}

Domain domain_of(const ir::Region& region, const Group& group) {
  const ir::Op& op = region.ops()[group.root];
  if (group.kind == Group::Scatter) return scatter_domain(region, op);
  const ir::Value array = group.kind == Group::Piece    ? op.operands[group.piece]
                          : group.kind == Group::Update ? op.operands[1]
                                                        : op.result();
  Domain domain{region.type(array).dims};
  const int64_t scanned = group.kind == Group::Scan ? op.attributes[attr::dimension] : -1;
  for (int64_t dim : other_axes(domain.dims.size(), {scanned})) domain.loops.push_back({dim});
  if (scanned < 0) return domain;
  // The product of one vector may overflow or vanish where no running product does.
  const bool is_in_order =
      ir::binary_combiner(op.regions[0]) == ir::Opcode::Multiply && ir::combiner_rounds(op);
  domain.loops.push_back({scanned, false, !is_in_order});
  return domain;
}

Bounds bounds_in(const ir::Op& op, Key<Dims> key, int64_t rank) {
  return op.attributes.has(key) ? read_bounds(op.attributes[key], rank) : Bounds(rank);
}

Bounds bounds_of(const ir::Region& region, const Group& group, const Domain& domain) {
  const ir::Op& root = region.ops()[group.root];
  const int64_t rank = std::ssize(domain.dims);
  if (group.kind == Group::Update || group.kind == Group::Scatter) return bounds_in(root, attr::terms, rank);
  Bounds bounds = bounds_in(root, attr::needed, rank);
  if (group.kind == Group::Piece) {
    Bound& along = bounds[root.attributes[attr::dimension]];
    along = along.mapped(1, -group.start);
  }
  if (group.kind != Group::Map || are_whole(bounds)) return bounds;
  for (const ir::Value output : group.outputs) {
    const Type& type = region.type(output);
    const Bounds own = reshaped(bounds_in(*region.producer(output), attr::needed, type.rank()), type.dims,
                                domain.leading_dims(type.size()));
    for (size_t dim = 0; dim < own.size(); ++dim) bounds[dim] = bounds[dim] | own[dim];
  }
  return bounds;
}

}  // namespace ferrule::plan
