#include "sizes/capacities.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace ferrule::sizes {
namespace {

constexpr int64_t kVector = 16;
/// The compiler unrolls shorter axes.
constexpr int64_t kLeastCapacity = 8;

/// Whole vectors, but an odd number of them, so that rows fall into different sets of the caches. That number
/// has small factors, so that a long reduction splits evenly.
int64_t round_capacity(int64_t wanted) {
  if (wanted <= 2 * kVector) return ceil_div(wanted, kLeastCapacity) * kLeastCapacity;
  const int64_t vectors = ceil_div(wanted, kVector);
  int64_t best = INT64_MAX;
  for (int64_t sevens = 1; sevens / 7 < vectors; sevens *= 7) {
    for (int64_t fives = sevens; fives / 5 < vectors; fives *= 5) {
      int64_t count = fives;
      while (count < vectors) count *= 3;
      best = std::min(best, count);
    }
  }
  return best * kVector;
}

}  // namespace

bool AxisRun::is_plain() const {
  return !from.empty() && !to.empty() && !has_symbols({from.begin() + 1, from.end()}) &&
         !has_symbols({to.begin() + 1, to.end()}) && is_symbol(from[0]) == is_symbol(to[0]);
}

std::vector<AxisRun> axis_runs(const Pattern& pattern, Dims from, Dims to) {
  std::erase(from, 1);
  std::erase(to, 1);
  const auto products = [&](const Dims& axes) {
    std::vector<double> result(pattern.sample_count, 1);
    for (const int64_t axis : axes)
      std::ranges::transform(result, pattern.in_samples(axis), result.begin(), std::multiplies());
    return result;
  };
  std::vector<AxisRun> runs;
  AxisRun run;
  for (auto next_from = from.begin(), next_to = to.begin(); next_from != from.end() || next_to != to.end();) {
    if (next_to == to.end() || (next_from != from.end() && products(run.from) <= products(run.to))) {
      run.from.push_back(*next_from++);
    } else {
      run.to.push_back(*next_to++);
    }
    if (products(run.from) == products(run.to)) runs.push_back(std::exchange(run, {}));
  }
  if (!run.from.empty() || !run.to.empty()) runs.push_back(run);
  return runs;
}

Capacities::Capacities(const Pattern& pattern, size_t seen_count, double growth)
    : pattern_(pattern), seen_count_(seen_count), growth_(growth) {
  for (const ir::Function& function : pattern.module.functions) find_multiples(function.body);
}

void Capacities::find_multiples(const ir::Region& region) {
  for (const ir::Op& op : region.ops()) {
    for (const ir::Region& inner : op.regions) find_multiples(inner);
    if (op.opcode != ir::Opcode::Reshape || !has_symbols(region.type(op.result()).dims)) continue;
    for (AxisRun& run :
         axis_runs(pattern_, region.type(op.operands[0]).dims, region.type(op.result()).dims)) {
      if (!run.is_plain() || !is_symbol(run.from[0])) continue;
      if (AxisRun::inner_size(run.from) < AxisRun::inner_size(run.to)) std::swap(run.from, run.to);
      const int64_t larger = AxisRun::inner_size(run.from);
      const int64_t smaller = AxisRun::inner_size(run.to);
      if (smaller == 0 || larger == smaller || larger % smaller != 0 || seen(run.to[0]) <= seen(run.from[0]))
        continue;
      multiples_.try_emplace(run.to[0], run.from[0], larger / smaller);
      premises_.equal_products.emplace(run.from, run.to);
    }
  }
}

int64_t Capacities::seen(int64_t number) const {
  const Dims values = pattern_.in_samples(number);
  int64_t most = 1;
  for (size_t i = 0; i < seen_count_; ++i) most = std::max(most, std::abs(values[i]));
  return most;
}

int64_t Capacities::grown(int64_t number) const {
  if (!is_symbol(number)) return number;
  const double wanted = std::ceil(growth_ * static_cast<double>(seen(number)));
  if (wanted > INT32_MAX / 4)
    fail(Code::Unimplemented, "an axis of ", seen(number), " elements is too long to vary");
  return round_capacity(static_cast<int64_t>(wanted));
}

int64_t Capacities::of(int64_t extent, std::optional<int64_t> natural) {
  if (!is_symbol(extent)) return extent;
  if (const auto known = premises_.ranges.find(extent); known != premises_.ranges.end()) {
    known->second.first = 1;
    return known->second.second;
  }
  int64_t capacity = natural && *natural >= seen(extent) && *natural <= INT32_MAX ? *natural : grown(extent);
  if (const auto found = multiples_.find(extent); found != multiples_.end()) {
    const auto [base, factor] = found->second;
    capacity = factor * of(base, natural ? std::optional(ceil_div(capacity, factor)) : std::nullopt);
  }
  premises_.ranges[extent] = {1, capacity};
  return capacity;
}

Dims Capacities::of(Dims extents) {
  for (int64_t& extent : extents) extent = of(extent);
  return extents;
}

int64_t Capacities::of_offset(int64_t offset) {
  if (!is_symbol(offset)) return std::abs(offset);
  if (multiples_.contains(offset)) return of(offset);
  return premises_.ranges.try_emplace(offset, -grown(offset), grown(offset)).first->second.second;
}

Bound::Term Capacities::term(int64_t symbol) const {
  int64_t scale = 1;
  for (auto found = multiples_.find(symbol); found != multiples_.end(); found = multiples_.find(symbol)) {
    symbol = found->second.first;
    scale *= found->second.second;
  }
  return {.size = static_cast<int64_t>(index_of(symbol)), .scale = scale};
}

}  // namespace ferrule::sizes
