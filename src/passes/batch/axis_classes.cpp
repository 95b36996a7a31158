#include "passes/batch/axis_classes.h"

#include <algorithm>

#include "passes/batch/idle_trips.h"
#include "passes/query.h"
#include "passes/shard/factors.h"

namespace ferrule::passes::batch {
namespace {

using namespace ir;

/// Whether strips may each run the op, on any thread.
bool is_repeatable(const Op& op) {
  if (op.opcode == Opcode::CustomCall) return op.attributes[attr::target].starts_with("lapack_");
  return class_of(op.opcode) != OpClass::External && op.opcode != Opcode::AfterAll &&
         op.opcode != Opcode::Strips;
}

}  // namespace

AxisClasses::AxisClasses(const Region& region) : outermost_(region) {
  add_values(region);
  const std::vector<int> uses = count_uses(region);
  for (const Op& op : region.ops()) {
    ties_.emplace_back();
    visit(region, op, uses);
  }
}

int AxisClasses::node(const Region& region, Value value, int64_t axis) const {
  return first_nodes_.at(&region)[value] + static_cast<int>(axis);
}

int AxisClasses::find(int node) const {
  while (leaders_[node] != node) node = leaders_[node] = leaders_[leaders_[node]];
  return node;
}

int AxisClasses::class_of(const Region& region, Value value, int64_t axis) const {
  return find(node(region, value, axis));
}

int64_t AxisClasses::axis_in(int axis_class, const Region& region, Value value) const {
  const int first = node(region, value, 0);
  for (int axis = 0; axis < region.type(value).rank(); ++axis) {
    if (find(first + axis) == axis_class) return axis;
  }
  return -1;
}

void AxisClasses::add_values(const Region& region) {
  std::vector<int>& first_nodes = first_nodes_[&region];
  for (Value value = 0; value < region.value_count(); ++value) {
    first_nodes.push_back(static_cast<int>(leaders_.size()));
    for (int axis = 0; axis < region.type(value).rank(); ++axis) leaders_.push_back(leaders_.size());
  }
}

void AxisClasses::unite(const Region& region, Value value, const Region& other_region, Value other) {
  for (int64_t axis = 0; axis < region.type(value).rank(); ++axis)
    leaders_[class_of(region, value, axis)] = class_of(other_region, other, axis);
}

void AxisClasses::visit(const Region& region, const Op& op, const std::vector<int>& uses) {
  if (!is_repeatable(op)) ties_.back().push_back({-1, Coupling::Reduces});
  if (op.opcode == Opcode::While || op.opcode == Opcode::Case) {
    visit_control(region, op, uses);
  } else if (op.opcode == Opcode::Barrier) {
    for (size_t i = 0; i < op.results.size(); ++i) unite(region, op.operands[i], region, op.results[i]);
  } else if (ir::class_of(op.opcode) != OpClass::Source) {
    visit_factors(region, op);
  }
}

void AxisClasses::visit_control(const Region& region, const Op& op, const std::vector<int>& uses) {
  const bool is_loop = op.opcode == Opcode::While;
  // Each part of a batch may leave such a loop when its own members are done.
  const Op* const test = is_loop ? find_test_of_idle_trips(op, uses) : nullptr;
  for (const Region& inner : op.regions) {
    add_values(inner);
    for (size_t i = 0; i < inner.parameters().size(); ++i)
      unite(region, op.operands[i + !is_loop], inner, inner.parameters()[i]);
    const std::vector<int> inner_uses = count_uses(inner);
    for (const Op& inner_op : inner.ops()) {
      if (&inner_op != test) visit(inner, inner_op, inner_uses);
    }
    if (is_loop && &inner == &op.regions[0]) continue;
    for (size_t i = 0; i < op.results.size(); ++i) {
      unite(region, op.results[i], inner, inner.results()[i]);
      if (is_loop) unite(region, op.results[i], region, op.operands[i]);
    }
  }
}

void AxisClasses::visit_factors(const Region& region, const Op& op) {
  using shard::Factor;
  const shard::Factoring factoring = shard::factor(region, op);
  const Values values = join(op.operands, op.results);
  const bool sums = op.opcode == Opcode::Reduce || op.opcode == Opcode::Dot;
  std::vector<Coupling> couplings;
  for (const Factor& factor : factoring.factors) {
    const bool is_apart = factor.role == Factor::Parallel && op.opcode != Opcode::Convolution;
    const bool is_summed = factor.role == Factor::Reduced && sums;
    couplings.push_back(is_apart ? Coupling::None : is_summed ? Coupling::Reduces : Coupling::Mixes);
  }
  // Sharding can also split parts of axes, and the axes that a scatter addresses.
  for (size_t array = 0; array < values.size(); ++array) {
    for (int64_t axis = 0; const Dims& factors : factoring.arrays[array]) {
      const bool is_addressed = op.opcode == Opcode::Scatter && array == 0 &&
                                contains(op.attributes[attr::scatter_dims_to_operand_dims], axis);
      const int64_t size = region.type(values[array]).dims[axis++];
      for (int64_t factor : factors) {
        if (is_addressed || factors.size() > 1 || factoring.factors[factor].size != size)
          couplings[factor] = Coupling::Mixes;
      }
    }
  }
  std::vector<int> first_nodes(couplings.size(), -1);
  for (size_t array = 0; array < values.size(); ++array) {
    for (int own = node(region, values[array], 0); const Dims& factors : factoring.arrays[array]) {
      const Coupling coupling = factors.size() == 1 ? couplings[factors[0]] : Coupling::Mixes;
      if (coupling != Coupling::None) ties_.back().push_back({own, coupling});
      if (coupling != Coupling::Mixes) {
        int& first = first_nodes[factors[0]];
        if (first < 0) first = own;
        leaders_[find(own)] = find(first);
      }
      ++own;
    }
  }
}

bool AxisClasses::has_two_axes(int axis_class, const Region& region, const Op& op) const {
  for (Value value : join(op.operands, op.results)) {
    int count = 0;
    for (int64_t axis = 0; axis < region.type(value).rank(); ++axis)
      count += class_of(region, value, axis) == axis_class;
    if (count > 1) return true;
  }
  return std::ranges::any_of(op.regions, [&](const Region& inner) {
    return first_nodes_.contains(&inner) && std::ranges::any_of(inner.ops(), [&](const Op& inner_op) {
             return has_two_axes(axis_class, inner, inner_op);
           });
  });
}

Coupling AxisClasses::coupling(int axis_class, int position) const {
  Coupling strongest = Coupling::None;
  for (const Tie& tie : ties_[position]) {
    if (tie.node < 0 || find(tie.node) == axis_class) strongest = std::max(strongest, tie.coupling);
  }
  const bool mixes =
      strongest == Coupling::Mixes || has_two_axes(axis_class, outermost_, outermost_.ops()[position]);
  return mixes ? Coupling::Mixes : strongest;
}

}  // namespace ferrule::passes::batch
