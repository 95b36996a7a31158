#include "plan/open_group.h"

namespace ferrule::plan {

OpenGroup::OpenGroup(const ir::Region& region, Group group, IndexReader on_index_read)
    : AccessMap(region, indexer),
      group(std::move(group)),
      domain(domain_of(region, this->group)),
      on_index_read_(std::move(on_index_read)) {
  const Group::Kind kind = this->group.kind;
  Position at(domain.dims.size());
  double trips = 1;
  int64_t last_extent = 1;
  for (const DomainLoop& loop : domain.loops) {
    const int64_t extent = domain.dims[loop.dim];
    if (extent == 1) continue;
    // A scan runs in vectors along any loop around it.
    is_scalar = !loop.may_vectorise && (axes_.empty() || kind == Group::Scatter);
    at[loop.dim] = add_axis(extent, {trips *= extent});
    last_extent = extent;
  }
  if (kind == Group::Map && last_extent <= kUnrolledExtent) {
    unrolled_axis_ = indexer.axis_count() - 1;
    unrolled_extent_ = last_extent;
  }
  whole = intern(std::move(at), domain.dims);
}

double OpenGroup::evaluations(PositionId at) const {
  const kernel::AxisSet set = axes_at(at);
  const int innermost = innermost_axis(set);
  if (innermost < 0) return 1;
  const Axis& axis = axes_[innermost];
  const bool is_shared = axis.is_inside_unrolled && (set & kernel::axis_bit(unrolled_axis_)) == 0;
  return axis.trips / (is_shared ? unrolled_extent_ : 1);
}

int64_t OpenGroup::term_count(PositionId at) const {
  int64_t count = 0;
  for (const Index& index : position(at))
    indexer.for_each_sum(index, [&](const Index& sum) { count += sum.terms.size(); });
  return count;
}

Position OpenGroup::reduced_indices(PositionId at, const Dims& extents, int stage) {
  const int outer = innermost_axis(axes_at(at));
  const auto [entry, added] = nests_.try_emplace({outer, stage, extents});
  if (!added) return entry->second;
  Axis axis = outer < 0 ? Axis{} : axes_[outer];
  axis.is_inside_unrolled |= outer >= 0 && outer == unrolled_axis_;
  for (int64_t extent : extents) {
    axis.trips *= extent;
    entry->second.push_back(extent == 1 ? Index{} : add_axis(extent, axis));
  }
  return entry->second;
}

PositionId OpenGroup::output_position(const Type& type) {
  if (group.kind != Group::Map) return -1;
  const Dims leading = domain.leading_dims(type.size());
  if (product(leading) != type.size()) return -1;
  return intern(indexer.unflatten(indexer.flatten(position(whole), leading), type.dims), type.dims);
}

Index OpenGroup::start_index(ir::Value array, PositionId at, int64_t high) {
  on_index_read_(array, at);
  const int number = starts_.try_emplace({array, at, high}, starts_.size()).first->second;
  return indexer.opaque(number, {0, high}, axes_at(at));
}

Index OpenGroup::add_axis(int64_t extent, Axis axis) {
  axes_.push_back(axis);
  return indexer.axis(indexer.add_axis(extent));
}

kernel::AxisSet OpenGroup::axes_at(PositionId at) const {
  kernel::AxisSet set = 0;
  for (const Index& index : position(at)) set |= indexer.axes(index);
  return set;
}

int OpenGroup::innermost_axis(kernel::AxisSet set) const {
  int innermost = -1;
  for (int axis = 0; axis < axes_.size(); ++axis) {
    if ((set & kernel::axis_bit(axis)) != 0 && (innermost < 0 || axes_[axis].trips > axes_[innermost].trips))
      innermost = axis;
  }
  return innermost;
}

}  // namespace ferrule::plan
