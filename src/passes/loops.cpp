#include <algorithm>

#include "passes/induction.h"
#include "passes/passes.h"
#include "passes/query.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

using namespace ir;

constexpr int64_t kMaxUnrolledTrips = 8;
constexpr int64_t kMaxUnrolledOps = 1200;
/// An axis is tiny where it and the axes after it hold at most this many elements.
constexpr int64_t kTinyBlock = 64;
/// An array this small stays in the first-level cache, where reading it is as cheap as computing it.
constexpr int64_t kCachedElements = 1024;
constexpr int64_t kMaxTransposed = 8192;
constexpr Key<Dims> kContracting[] = {attr::lhs_contracting, attr::rhs_contracting};

/// Whether a function of the counters alone picks a position on a tiny axis of an array that changes or
/// that has a larger axis in front. Stacked inputs that a scan only reads gain nothing from static indices.
bool counter_indexes_tiny_axis(const Region& body, const LoopCounters& found) {
  std::vector<bool> is_static(body.value_count());
  for (const Counter& counter : found.counters) is_static[body.parameters()[counter.position]] = true;
  for (const Op& op : body.ops()) {
    const bool known =
        std::ranges::all_of(op.operands, [&](Value value) -> bool { return is_static[value]; });
    for (Value result : op.results) is_static[result] = known;
    if (op.opcode != Opcode::DynamicSlice && op.opcode != Opcode::DynamicUpdateSlice) continue;
    const Dims& dims = body.type(op.operands[0]).dims;
    int64_t block = 1;
    for (size_t back = 1; back <= dims.size(); ++back) {
      block *= dims[dims.size() - back];
      const Value start = op.operands[op.operands.size() - back];
      const bool stacked = back == dims.size();
      if (block <= kTinyBlock && !stacked && is_static[start] && !splat_of(body, start)) return true;
    }
  }
  return false;
}

Replacement unroll(Builder& b, Op& op, const Types& types) {
  if (op.opcode != Opcode::While) return std::nullopt;
  const Region& body = op.regions[1];
  const LoopCounters found = find_counters(b.region(), op);
  if (!found.trip_count || *found.trip_count > kMaxUnrolledTrips) return std::nullopt;
  int64_t ops = 0;
  if (any_op(body, [&](const Op&) { return (ops += *found.trip_count) > kMaxUnrolledOps; }))
    return std::nullopt;
  if (!counter_indexes_tiny_axis(body, found)) return std::nullopt;
  Values values = op.operands;
  for (int64_t trip = 0; trip < *found.trip_count; ++trip) {
    std::ranges::copy(b.inline_region(body, values), values.begin());
  }
  return subrange(values, 0, types.size());
}

/// Whether computing an element inside the loop that uses it costs about as much as reading it.
bool is_cheap(Opcode opcode) { return is_elementary(opcode) || opcode == Opcode::Pad; }

/// Ops that fuse into their users for nothing, and that nobody would store.
bool is_free(Opcode opcode) {
  return class_of(opcode) == OpClass::Source || opcode == Opcode::Broadcast || opcode == Opcode::Window;
}

/// Control flow may not end and external ops may fail, so neither may run for a loop without iterations.
bool may_speculate(const Op& op) {
  const auto risky = [](const Op& other) {
    return class_of(other.opcode) == OpClass::Control || class_of(other.opcode) == OpClass::External;
  };
  return !risky(op) && std::ranges::none_of(op.regions, [&](const Region& r) { return any_op(r, risky); });
}

/// The side of a small matrix-vector product whose matrix would be better transposed, or -1. Vectors run best
/// along the free axis, where they need no horizontal sums, unless it is too short to fill them.
int side_to_transpose(const Region& region, const Op& op) {
  if (op.opcode != Opcode::Dot || op.attributes[attr::lhs_contracting].size() != 1) return -1;
  const int side = region.type(op.operands[0]).rank() == 2 ? 0 : 1;
  const Type& matrix = region.type(op.operands[side]);
  if (matrix.rank() != 2 || region.type(op.operands[1 - side]).rank() != 1 || matrix.size() > kMaxTransposed)
    return -1;
  const int64_t summed = op.attributes[kContracting[side]][0];
  const bool along_free = matrix.dims[1 - summed] >= std::min(kLanes, matrix.dims[summed]);
  return along_free == (summed == 1) ? side : -1;
}

/// From the loop's condition, or from its body.
void hoist_from(Builder& outside, Op& loop, size_t which, size_t carried) {
  /// A value of the new region that is the same in every iteration.
  struct Invariant {
    Value outside = -1;
    /// How many stored elements it is computed from.
    int64_t footprint = 0;
  };
  std::vector<Invariant> invariants;
  Region region;
  Builder inside(region);
  const auto record = [&](Value value, Invariant invariant) {
    invariants.resize(region.value_count());
    invariants[value] = invariant;
  };
  const auto pass_in = [&](Value value) {
    const Type type = outside.type(value);
    loop.operands.push_back(value);
    loop.regions[1 - which].add_parameter(type);
    const Value parameter = region.add_parameter(type);
    record(parameter, {value, type.size()});
    return parameter;
  };
  const Values parameters = add_parameters(region, outside.region().types(loop.operands));
  for (size_t i = carried; i < parameters.size(); ++i) {
    record(parameters[i], {loop.operands[i], region.type(parameters[i]).size()});
  }
  region.set_results(
      replay(std::move(loop.regions[which]), inside, parameters, [&](Op op, Types result_types) {
        invariants.resize(region.value_count());
        const auto varies = [&](Value value) { return invariants[value].outside < 0; };
        if (std::ranges::any_of(op.operands, varies) || !may_speculate(op)) {
          if (const int side = side_to_transpose(region, op); side >= 0 && !varies(op.operands[side])) {
            op.operands[side] = pass_in(outside.transpose(invariants[op.operands[side]].outside, {1, 0}));
            op.attributes.set(kContracting[side], Dims{1 - op.attributes[kContracting[side]][0]});
          }
          return inside.append(std::move(op), std::move(result_types));
        }
        Op copy = op;
        int64_t footprint = 0;
        for (Value& operand : copy.operands) {
          footprint = std::max(footprint, invariants[operand].footprint);
          operand = invariants[operand].outside;
        }
        const Values hoisted = outside.append(std::move(copy), result_types);
        const int64_t size = result_types[0].size();
        const bool fuses = is_cheap(op.opcode) || op.opcode == Opcode::Reshape;
        if (is_free(op.opcode) || (fuses && size > std::max(footprint, kCachedElements))) {
          if (op.opcode == Opcode::Constant) footprint = size;
          Values results = inside.append(std::move(op), std::move(result_types));
          record(results[0], {hoisted[0], footprint});
          return results;
        }
        Values results;
        for (Value value : hoisted) results.push_back(pass_in(value));
        return results;
      }));
  loop.regions[which] = std::move(region);
}

Replacement hoist(Builder& outside, Op& op, const Types& types) {
  if (op.opcode != Opcode::While) return std::nullopt;
  for (const size_t which : {0, 1}) hoist_from(outside, op, which, types.size());
  return std::nullopt;
}

}  // namespace

Region describe_loops(Region region) {
  return rewrite(std::move(region), [](Builder& b, Op& op, const Types&) -> Replacement {
    if (op.opcode != Opcode::While) return std::nullopt;
    const LoopCounters found = find_counters(b.region(), op);
    if (!found.trip_count) return std::nullopt;
    op.attributes.set(attr::trips, *found.trip_count);
    op.attributes.set(attr::filled, find_filled(op, *found.trip_count, find_lines(b.region(), op, found)));
    return std::nullopt;
  });
}

Region unroll_loops(Region region) { return rewrite(std::move(region), unroll); }

Region hoist_invariants(Region region) { return rewrite(std::move(region), hoist); }

}  // namespace ferrule::passes
