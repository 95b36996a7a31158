// A scan stacks its outputs in arrays that start as zeros, and writes over every row of them.
#include <algorithm>

#include "passes/induction.h"
#include "passes/passes.h"
#include "passes/query.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

using namespace ir;

/// Whether an update writes another row in each trip, and so all of them.
bool writes_every_row(const Region& body, const Op& update, int64_t trips, const Lines& lines) {
  const Dims& dims = body.type(update.result()).dims;
  const Dims& row = body.type(update.operands[1]).dims;
  const size_t axis = std::ranges::mismatch(dims, row).in1 - dims.begin();
  if (axis == dims.size() || dims[axis] != trips || row[axis] != 1 || product(row) * trips != product(dims))
    return false;
  const std::optional<Line>& index = lines[update.operands[2 + axis]];
  return index && index->step != 0 && index->range(trips).within({0, trips - 1});
}

Dims find_filled(const Region& region, const Op& loop, const LoopCounters& found) {
  const Region& condition = loop.regions[0];
  const Region& body = loop.regions[1];
  const Lines lines = find_lines(region, loop, found);
  const std::vector<int> tests = count_uses(condition);
  const std::vector<int> uses = count_uses(body);
  Dims filled;
  for (int64_t i = 0; i < std::ssize(body.results()); ++i) {
    const Value stack = body.parameters()[i];
    const Op* update = body.producer(body.results()[i], Opcode::DynamicUpdateSlice);
    if (update && update->operands[0] == stack &&
        tests[condition.parameters()[i]] + uses[stack] + uses[update->result()] == 2 &&
        writes_every_row(body, *update, *found.trip_count, lines))
      filled.push_back(i);
  }
  return filled;
}

}  // namespace

Region describe_loops(Region region) {
  return rewrite(std::move(region), [](Builder& b, Op& op, const Types&) -> Replacement {
    if (op.opcode != Opcode::While) return std::nullopt;
    const LoopCounters found = find_counters(b.region(), op);
    if (!found.trip_count) return std::nullopt;
    op.attributes.set("trips", *found.trip_count);
    op.attributes.set("filled", find_filled(b.region(), op, found));
    return std::nullopt;
  });
}

}  // namespace ferrule::passes
