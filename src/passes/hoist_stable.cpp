#include "passes/hoist_stable.h"

#include <algorithm>

#include "passes/passes.h"
#include "passes/query.h"

namespace ferrule::passes {
namespace {

using namespace ir;

/// A smaller array is not worth keeping narrow.
constexpr int64_t kLeastWidenedBytes = 64 << 10;

enum class Origin : uint8_t { Constant, Stable, Varying };

std::vector<Origin> find_origins(const Region& region, const std::vector<bool>& is_stable) {
  std::vector<Origin> origins(region.value_count(), Origin::Varying);
  for (size_t i = 0; i < is_stable.size(); ++i) {
    if (is_stable[i]) origins[region.parameters()[i]] = Origin::Stable;
  }
  for (const Op& op : region.ops()) {
    if (has_effects(op)) continue;
    // Both programs get their own copy of what is constant.
    Origin origin = depends_on_order(region, op) ? Origin::Stable : Origin::Constant;
    for (const Value operand : op.operands) origin = std::max(origin, origins[operand]);
    for (const Value result : op.results) origins[result] = origin;
  }
  return origins;
}

/// Whether storing the op's result would save nothing, or would take more memory than it reads.
bool is_better_repeated(const Region& region, const Op& op, const std::vector<bool>& expands) {
  if (op.opcode == Opcode::Reshape || op.opcode == Opcode::Slice) {
    const Op* source = region.producer(op.operands[0]);
    if (!source || source->opcode == Opcode::Reshape || source->opcode == Opcode::Slice) return true;
  }
  return std::ranges::any_of(
      op.results, [&](Value result) { return expands[result] || region.type(result).bytes() == 0; });
}

/// The values that have more elements than the largest array that they come from, as after a
/// broadcast. Fusion makes those for nothing.
std::vector<bool> find_expansions(const Region& region) {
  std::vector<int64_t> sources(region.value_count());
  std::vector<bool> expands(region.value_count());
  for (const Value parameter : region.parameters()) sources[parameter] = region.type(parameter).size();
  for (const Op& op : region.ops()) {
    const bool repeats = op.opcode == Opcode::Broadcast || op.opcode == Opcode::Window ||
                         is_elementwise(op.opcode) || op.opcode == Opcode::Reshape ||
                         op.opcode == Opcode::Transpose;
    int64_t largest = 0;
    for (const Value operand : op.operands) largest = std::max(largest, sources[operand]);
    for (const Value result : op.results) {
      const int64_t size = region.type(result).size();
      sources[result] = repeats || op.operands.empty() ? std::min(largest, size) : size;
      expands[result] = size > sources[result];
    }
  }
  return expands;
}

/// The values that take more memory than the array of as many elements that they come from, as after a
/// conversion. Generated code makes those as it reads.
std::vector<bool> find_widenings(const Region& region) {
  std::vector<int> widths(region.value_count(), INT32_MAX);
  std::vector<bool> widens(region.value_count());
  for (const Value parameter : region.parameters())
    widths[parameter] = byte_width(region.type(parameter).element);
  for (const Op& op : region.ops()) {
    if (op.results.empty() || op.opcode == Opcode::Broadcast) continue;
    int& width = widths[op.result()];
    const bool follows =
        is_elementwise(op.opcode) || op.opcode == Opcode::Reshape || op.opcode == Opcode::Transpose;
    for (size_t i = 0; follows && i < op.operands.size(); ++i)
      width = std::min(width, widths[op.operands[i]]);
    const Type& type = region.type(op.result());
    widens[op.result()] = width < byte_width(type.element) && type.bytes() > kLeastWidenedBytes;
    if (type.element != ElementType::Bool) width = std::min(width, byte_width(type.element));
  }
  return widens;
}

/// The stable values that the rest of the program will read from memory, in order.
Values find_frontier(const Region& region, const std::vector<Origin>& origins) {
  const std::vector<bool> expands = find_expansions(region);
  const std::vector<bool> widens = find_widenings(region);
  std::vector<bool> needed(region.value_count());
  // Such an operand must be stored in any case.
  std::vector<bool> is_for_library(region.value_count());
  for (const Value result : region.results()) needed[result] = true;
  Values frontier;
  for (auto op = region.ops().rbegin(); op != region.ops().rend(); ++op) {
    const bool is_stable = !op->results.empty() && origins[op->result()] == Origin::Stable;
    if (is_stable && std::ranges::none_of(op->results, [&](Value result) { return needed[result]; }))
      continue;
    if (is_stable && !is_better_repeated(region, *op, expands) &&
        (!widens[op->result()] || is_for_library[op->result()])) {
      std::ranges::copy_if(op->results, std::back_inserter(frontier),
                           [&](Value result) { return needed[result]; });
    } else {
      for (const Value operand : op->operands) {
        needed[operand] = true;
        if (op->opcode == Opcode::CustomCall ||
            (op->opcode == Opcode::Reshape && is_for_library[op->result()]))
          is_for_library[operand] = true;
      }
    }
  }
  std::ranges::sort(frontier);
  return frontier;
}

}  // namespace

std::optional<Region> hoist_stable_work(Region& main, const std::vector<bool>& is_stable) {
  const std::vector<Origin> origins = find_origins(main, is_stable);
  const Values frontier = find_frontier(main, origins);
  if (frontier.empty()) return std::nullopt;

  Region hoisted;
  Region rest;
  Values in_hoisted(main.value_count(), -1);
  Values in_rest(main.value_count(), -1);
  for (const Value parameter : main.parameters()) {
    in_hoisted[parameter] = hoisted.add_parameter(main.type(parameter));
    in_rest[parameter] = rest.add_parameter(main.type(parameter));
  }
  for (const Value value : frontier) in_rest[value] = rest.add_parameter(main.type(value));

  // Both get every op that they could need, and dead ones are removed afterwards.
  const auto copy = [&](Op op, Region& region, Values& renamed) {
    const Values results = op.results;
    for (Value& operand : op.operands) operand = renamed[operand];
    const Op& added = region.append(std::move(op), main.types(results));
    for (size_t i = 0; i < results.size(); ++i) {
      if (renamed[results[i]] < 0) renamed[results[i]] = added.results[i];
    }
  };
  const auto rename = [](Values values, const Values& renamed) {
    for (Value& value : values) value = renamed[value];
    return values;
  };
  for (Op& op : main.take_ops()) {
    if (!op.results.empty() && origins[op.result()] != Origin::Varying) copy(op, hoisted, in_hoisted);
    copy(std::move(op), rest, in_rest);
  }
  hoisted.set_results(rename(frontier, in_hoisted));
  rest.set_results(rename(main.results(), in_rest));
  main = remove_dead_code(std::move(rest));
  return remove_dead_code(std::move(hoisted));
}

}  // namespace ferrule::passes
