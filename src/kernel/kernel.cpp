#include "kernel/kernel.h"

#include <algorithm>

namespace ferrule::kernel {
namespace {

template <typename T>
uint64_t intern(T entry, std::vector<T>& table, std::map<T, int>& ids) {
  const auto [found, added] = ids.try_emplace(entry, table.size());
  if (added) table.push_back(std::move(entry));
  return found->second;
}

void include(Dependence& all, const Dependence& part) {
  all.axes |= part.axes;
  all.stage = std::max(all.stage, part.stage);
}

}  // namespace

AxisSet axes_of(const Nest& nest) {
  AxisSet axes = 0;
  for (const Loop& loop : nest) axes |= axis_bit(loop.axis);
  return axes;
}

int64_t point_count(const Nest& nest) {
  int64_t count = 1;
  for (const Loop& loop : nest) count *= loop.extent;
  return count;
}

NodeId Kernel::load(Access access) {
  const KernelBuffer& buffer = buffers[access.buffer];
  if (indexer.range(access.offset).outside(0, buffer.size)) return dag.bits(buffer.type, 0);
  return dag.add(
      {.op = Op::Load, .type = buffer.type, .payload = intern(std::move(access), loads_, load_ids_)});
}

NodeId Kernel::index_value(const Index& index) {
  const Scalar type = indexer.fits_32_bits(index) ? Scalar::I32 : Scalar::I64;
  if (index.is_constant()) return dag.integer(type, index.constant);
  return dag.add({.op = Op::Index, .type = type, .payload = intern(index, indices_, index_ids_)});
}

NodeId Kernel::in_range(const Index& index, int64_t begin, int64_t end) {
  const Range bounds = indexer.range(index);
  if (bounds.within(begin, end)) return dag.bits(Scalar::Bool, 1);
  if (bounds.outside(begin, end)) return dag.bits(Scalar::Bool, 0);
  begin = std::max(begin, bounds.low);
  end = std::min(end, bounds.high + 1);
  const NodeId distance = index_value(index + -begin);
  return dag.apply(Op::ULt, distance, dag.integer(dag.type(distance), end - begin));
}

Index Kernel::as_index(NodeId node, int64_t high) {
  if (const auto bits = dag.constant_bits(node)) return {static_cast<int64_t>(*bits)};
  return indexer.opaque(node, {0, high}, dependence(node).axes);
}

std::vector<NodeId> Kernel::add_fold(Fold fold) {
  const uint64_t id = folds_.size();
  std::vector<NodeId> results;
  for (uint64_t i = 0; i < fold.inits.size(); ++i) {
    results.push_back(dag.add({.op = Op::Fold, .type = dag.type(fold.inits[i]), .payload = id << 32 | i}));
  }
  folds_.push_back(std::move(fold));
  return fold_results_.emplace_back(std::move(results));
}

const Dependence& Kernel::dependence(NodeId node) const {
  while (dependences_.size() <= node) dependences_.push_back(find_dependence(dependences_.size()));
  return dependences_[node];
}

Dependence Kernel::dependence(const Index& index) const {
  Dependence all{indexer.axes(index)};
  indexer.for_each_sum(index, [&](const Index& sum) {
    for (const Term& term : sum.terms) {
      const Atom& atom = indexer.atom(term.atom);
      if (atom.kind == Atom::Opaque) include(all, dependences_[atom.number]);
    }
  });
  return all;
}

Dependence Kernel::find_dependence(NodeId id) const {
  const Node& node = dag[id];
  Dependence all;
  if (node.op == Op::Index) return dependence(index_of(id));
  if (node.op == Op::Load) {
    all = dependence(access_of(id).offset);
    if (buffers[access_of(id).buffer].is_output) all.axes |= axes_of(nests[0]);
  } else if (node.op == Op::Fold) {
    const Fold& fold = folds_[fold_of(id)];
    for (NodeId input : fold.inputs) include(all, dependences_[input]);
    all.axes = fold.nest == Fold::kScan ? axes_of(nests[0]) : all.axes & ~axes_of(nests[fold.nest]);
    for (NodeId init : fold.inits) include(all, dependences_[init]);
    ++all.stage;
  } else {
    for (int i = 0; i < info(node.op).operand_count; ++i) include(all, dependences_[node.operands[i]]);
  }
  return all;
}

void Kernel::merge_loops() {
  if (dag.size() > 0) dependence(dag.size() - 1);
  for (Nest& nest : nests) {
    for (size_t i = nest.size(); i-- > 1;) {
      const Loop& outer = nest[i - 1];
      Loop& inner = nest[i];
      bool is_one = outer.may_split && inner.may_split && !inner.is_limited() &&
                    (!outer.is_limited() || i == 1 || inner.extent < kLongRow);
      for_each_sum([&](const Index& sum) {
        is_one = is_one && sum.scale_of(indexer.axis_atom(outer.axis)) ==
                               sum.scale_of(indexer.axis_atom(inner.axis)) * inner.extent;
      });
      if (!is_one) continue;
      if (outer.is_limited())
        inner.limit = dag.apply(Op::Mul, outer.limit, dag.integer(Scalar::I64, inner.extent));
      inner.extent *= outer.extent;
      nest.erase(nest.begin() + i - 1);
    }
  }
}

bool Kernel::can_overwrite(int output, int input) const {
  if (nests[0].empty()) return true;
  if (repeats_stores || buffers[output].type != buffers[input].type) return false;
  // Each element must be read only at the one point that writes it. An output that is itself read, as a
  // scatter's is, may be written at several.
  const AxisSet all = axes_of(nests[0]);
  return std::ranges::all_of(loads_, [&](const Access& load) {
    if (load.buffer != input) return load.buffer != output;
    return std::ranges::any_of(stores, [&](const Store& store) {
      return store.access == Access{output, load.offset} && (indexer.axes(load.offset) & all) == all;
    });
  });
}

}  // namespace ferrule::kernel
