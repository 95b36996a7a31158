#include "passes/shard/reshard.h"

#include <algorithm>
#include <limits>
#include <map>

#include "passes/query.h"

namespace ferrule::passes::shard {

using namespace ir;

bool is_equivalent(const Split& a, const Split& b) { return a.count() == b.count() && a.determines(b); }

Value Resharder::reshard(Share share, const Sharding& target) {
  // The cheapest step comes first. What is left at the end is at most to make the value unreduced.
  while (slice(share, target) || reduce(share, target) || permute(share, target) || exchange(share, target) ||
         gather(share, target)) {
  }
  ensure(share.sharding.dims == target.dims, "resharding reaches its target");
  return count_once(share.value, target.reduction, target.unreduced, share.sharding.unreduced);
}

Value Resharder::offset(const Split& split, int64_t size) {
  const bool is_short = split.count() * size <= std::numeric_limits<int32_t>::max();
  const Type index{is_short ? ElementType::I32 : ElementType::I64, {}};
  if (split.is_whole()) return b_.full_integer(index, 0);
  const Value part = b_.convert(look_up_rank(b_, grid_, split.parts()), index.element);
  return b_.apply(Opcode::Multiply, {part, b_.full_integer(index, size)});
}

Value Resharder::count_once(Value value, Opcode reduction, const Split& split, const Split& coarse) {
  const bool is_idempotent =
      reduction != Opcode::Add && reduction != Opcode::Multiply && reduction != Opcode::Xor;
  const double neutral = reduction == Opcode::Multiply ? 1.0 : -0.0;
  if (is_idempotent || split.count() == coarse.count() || number_of(b_.region(), value) == neutral)
    return value;
  Dims firsts(coarse.count(), split.count());
  for (int64_t rank = 0; rank < grid_.size(); ++rank)
    firsts[coarse.part(rank)] = std::min(firsts[coarse.part(rank)], split.part(rank));
  Dims keeps(grid_.size());
  for (int64_t rank = 0; rank < grid_.size(); ++rank)
    keeps[rank] = split.part(rank) == firsts[coarse.part(rank)];
  return b_.select(b_.convert(look_up_rank(b_, grid_, keeps), ElementType::Bool), value,
                   b_.full(b_.type(value), neutral));
}

Value Resharder::broadcast(Value value, int64_t partition) {
  Groups all(context_.count());
  for (int64_t rank = 0; rank < grid_.size(); ++rank) {
    Dims& group = all[context_.part(rank)];
    group.insert(rank % grid_.partitions == partition ? group.begin() : group.end(), rank);
  }
  if (std::ssize(all) == grid_.size()) return value;
  return b_.add(Opcode::CollectiveBroadcast, {value}, b_.type(value), {{attr::groups, flatten_groups(all)}});
}

Groups Resharder::groups(const Split& along, const Split& fixed) const {
  // Ranks that hold the same data go to different groups: the kth of each part to the kth group.
  std::map<std::pair<int64_t, int64_t>, std::map<int64_t, Dims>> cells;
  for (int64_t rank = 0; rank < grid_.size(); ++rank)
    cells[{context_.part(rank), fixed.part(rank)}][along.part(rank)].push_back(rank);
  Groups all;
  for (const auto& [cell, parts] : cells) {
    for (size_t copy = 0; copy < parts.begin()->second.size(); ++copy) {
      Dims& group = all.emplace_back();
      for (const auto& [part, ranks] : parts) group.push_back(ranks.at(copy));
    }
  }
  return all;
}

void Resharder::collective(Share& share, Opcode opcode, const Split& along, const Sharding& result,
                           Attributes attributes) {
  // Members agree on all that the step leaves as it is.
  const Sharding& source = share.sharding;
  Split fixed = result.unreduced;
  Type type = b_.type(share.value);
  for (int64_t axis = 0; axis < type.rank(); ++axis) {
    fixed = fixed * source.dims[axis].common_prefix(result.dims[axis]);
    type.dims[axis] = type.dims[axis] * source.dims[axis].count() / result.dims[axis].count();
  }
  attributes.set(attr::groups, flatten_groups(groups(along, fixed)));
  Op op{opcode, {share.value}, {}, std::move(attributes)};
  if (opcode == Opcode::AllReduce || opcode == Opcode::ReduceScatter) {
    op.regions.push_back(b_.make_region({2, type.with_dims({})}, [&](Builder& b, const Values& pair) {
      return Values{b.apply(source.reduction, pair)};
    }));
  }
  share = {b_.append(std::move(op), {type})[0], result};
}

bool Resharder::slice(Share& share, const Sharding& target) {
  const Type type = b_.type(share.value);
  Dims sizes = type.dims;
  std::vector<Split> extra(type.rank());
  for (int64_t axis = 0; axis < type.rank(); ++axis) {
    Split& split = share.sharding.dims[axis];
    if (target.dims[axis].count() == split.count() || !target.dims[axis].starts_with(split)) continue;
    const Split longer = target.dims[axis].independent_prefix(context_ * share.sharding.tiles(axis));
    if (!longer.starts_with(split)) continue;
    extra[axis] = longer.after(split);
    sizes[axis] /= extra[axis].count();
    split = longer;
  }
  if (std::ranges::all_of(extra, &Split::is_whole)) return false;
  if (const Tensor* splat = splat_of(b_.region(), share.value)) {
    share.value = b_.broadcast(b_.constant(splat->viewed_as(type.with_dims({}))), sizes);
    return true;
  }
  Values starts;
  for (int64_t axis = 0; axis < type.rank(); ++axis) starts.push_back(offset(extra[axis], sizes[axis]));
  share.value = b_.dynamic_slice(share.value, starts, sizes);
  return true;
}

bool Resharder::reduce(Share& share, const Sharding& target) {
  const Split terms = share.sharding.unreduced;
  const bool is_alike = share.sharding.reduction == target.reduction;
  if (terms.is_whole() || (is_alike && target.unreduced.determines(terms))) return false;
  Sharding result = share.sharding;
  result.unreduced = is_alike && terms.determines(target.unreduced) ? target.unreduced : Split();
  if (result.unreduced.is_whole()) {
    result.reduction = Opcode::Add;
    for (int64_t axis = 0; axis < std::ssize(result.dims); ++axis) {
      const Split& wanted = target.dims[axis];
      Split& split = result.dims[axis];
      const int64_t count = split.count() * terms.count();
      if (wanted.count() % count != 0 || !wanted.starts_with(split)) continue;
      const Split along = wanted.major(count).after(split);
      if (!is_equivalent(along, terms)) continue;
      split = wanted.major(count);
      collective(share, Opcode::ReduceScatter, along, result, {{attr::dimension, axis}});
      return true;
    }
  }
  collective(share, Opcode::AllReduce, terms, result, {});
  return true;
}

bool Resharder::permute(Share& share, const Sharding& target) {
  Sharding result = share.sharding;
  if (result.dims == target.dims ||
      !std::ranges::equal(result.dims, target.dims, {}, &Split::count, &Split::count))
    return false;
  result.dims = target.dims;
  const Split held = context_ * share.sharding.tiles();
  const Split wanted = context_ * result.tiles();
  // A rank that has what it wants keeps it, and the other holders of each part serve one rank each.
  std::map<int64_t, Dims> holders;
  for (int64_t rank = grid_.size(); rank-- > 0;) {
    if (held.part(rank) != wanted.part(rank)) holders[held.part(rank)].push_back(rank);
  }
  Dims sources = sequence(0, grid_.size());
  for (int64_t rank = 0; rank < grid_.size(); ++rank) {
    if (held.part(rank) == wanted.part(rank)) continue;
    Dims& ranks = holders[wanted.part(rank)];
    ensure(!ranks.empty(), "as many devices hold each part as want it");
    sources[rank] = ranks.back();
    ranks.pop_back();
  }
  share = {b_.add(Opcode::CollectivePermute, {share.value}, b_.type(share.value), {{attr::sources, sources}}),
           result};
  return true;
}

bool Resharder::exchange(Share& share, const Sharding& target) {
  Sharding result = share.sharding;
  const int64_t rank = std::ssize(result.dims);
  for (int64_t from = 0; from < rank; ++from) {
    const Split surplus = result.dims[from].after(result.dims[from].common_prefix(target.dims[from]));
    for (int64_t count = surplus.count(); count > 1; --count) {
      if (surplus.count() % count != 0) continue;
      const Split moved = surplus.minor(count);
      for (int64_t to = 0; to < rank; ++to) {
        if (to == from || !target.dims[to].starts_with(result.dims[to] * moved)) continue;
        result.dims[from] = result.dims[from].major(result.dims[from].count() / count);
        result.dims[to] = result.dims[to] * moved;
        collective(share, Opcode::AllToAll, moved, result,
                   {{attr::split_dimension, to}, {attr::concat_dimension, from}});
        return true;
      }
    }
  }
  return false;
}

bool Resharder::gather(Share& share, const Sharding& target) {
  Sharding result = share.sharding;
  for (int64_t axis = 0; axis < std::ssize(result.dims); ++axis) {
    const Split split = result.dims[axis];
    if (target.dims[axis].starts_with(split)) continue;
    result.dims[axis] = split.common_prefix(target.dims[axis]);
    const Split surplus = split.after(result.dims[axis]);
    if (target.reduction != Opcode::Add || !target.unreduced.determines(surplus)) {
      collective(share, Opcode::AllGather, surplus, result, {{attr::dimension, axis}});
      return true;
    }
    // Parts that are padded with zeros are the terms of their whole.
    Type type = b_.type(share.value);
    Values starts(type.rank(), offset({}, 0));
    starts[axis] = offset(surplus, type.dims[axis]);
    type.dims[axis] *= surplus.count();
    result.unreduced = result.unreduced * surplus;
    share = {b_.dynamic_update_slice(b_.full(type, -0.0), share.value, starts), result};
    return true;
  }
  return false;
}

}  // namespace ferrule::passes::shard
