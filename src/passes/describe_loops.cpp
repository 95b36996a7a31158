// A scan stacks its outputs in arrays that start as zeros, and writes over every row of them.
#include <algorithm>

#include "passes/induction.h"
#include "passes/passes.h"
#include "passes/query.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

using namespace ir;

/// first + step * trip.
struct Line {
  Wide first = 0;
  Wide step = 0;
};

class StackFinder {
 public:
  StackFinder(const Region& region, const Op& loop, const LoopCounters& found)
      : body_(loop.regions[1]),
        trips_(*found.trip_count),
        lines_(body_.value_count()),
        uses_(body_.value_count()) {
    for (const Counter& counter : found.counters) {
      if (const Tensor* start = splat_of(region, loop.operands[counter.position]))
        set_line(body_.parameters()[counter.position], {element_of(*start, 0), counter.step});
    }
    for (const Op& op : body_.ops()) {
      for (Value operand : op.operands) ++uses_[operand];
      if (!op.results.empty()) follow(op);
    }
    for (Value result : body_.results()) ++uses_[result];
    const Region& condition = loop.regions[0];
    is_tested_.resize(condition.value_count());
    for (const Op& op : condition.ops()) {
      for (Value operand : op.operands) is_tested_[operand] = true;
    }
    for (size_t i = 0; i < loop.results.size(); ++i) {
      if (!is_tested_[condition.parameters()[i]] && is_filled(i))
        positions.push_back(static_cast<int64_t>(i));
    }
  }

  Dims positions;

 private:
  /// Only where no value wraps.
  void set_line(Value value, Line line) {
    const Wide last = line.first + line.step * (trips_ - 1);
    if (Range{std::min(line.first, last), std::max(line.first, last)}.within(
            Range::of(body_.type(value).element)))
      lines_[value] = line;
  }

  void follow(const Op& op) {
    const Type& type = body_.type(op.result());
    if (type.rank() != 0 || !is_integer(type.element)) return;
    if (op.opcode == Opcode::Constant)
      return set_line(op.result(), {element_of(op.attributes.tensor("value"), 0), 0});
    if (op.opcode != Opcode::Add && op.opcode != Opcode::Subtract) return;
    const std::optional<Line>& a = lines_[op.operands[0]];
    const std::optional<Line>& b = lines_[op.operands[1]];
    const int sign = op.opcode == Opcode::Add ? 1 : -1;
    if (a && b) set_line(op.result(), {a->first + sign * b->first, a->step + sign * b->step});
  }

  bool is_filled(size_t position) const {
    const Value stack = body_.parameters()[position];
    const Op* update = body_.producer(body_.results()[position], Opcode::DynamicUpdateSlice);
    if (!update || update->operands[0] != stack || uses_[stack] != 1 || uses_[update->result()] != 1)
      return false;
    const Dims& dims = body_.type(stack).dims;
    const Dims& row = body_.type(update->operands[1]).dims;
    const size_t axis = std::ranges::mismatch(dims, row).in1 - dims.begin();
    if (axis == dims.size() || dims[axis] != trips_ || product(row) * trips_ != product(dims) ||
        row[axis] != 1)
      return false;
    const std::optional<Line>& index = lines_[update->operands[2 + axis]];
    return index &&
           ((index->first == 0 && index->step == 1) || (index->first == trips_ - 1 && index->step == -1));
  }

  const Region& body_;
  const int64_t trips_;
  std::vector<std::optional<Line>> lines_;
  std::vector<int> uses_;
  std::vector<bool> is_tested_;
};

}  // namespace

Region describe_loops(Region region) {
  return rewrite(std::move(region), [](Builder& b, Op& op, const Types&) -> Replacement {
    if (op.opcode != Opcode::While) return std::nullopt;
    const LoopCounters found = find_counters(b.region(), op);
    if (!found.trip_count) return std::nullopt;
    op.attributes.set("trips", *found.trip_count);
    op.attributes.set("filled", StackFinder(b.region(), op, found).positions);
    return std::nullopt;
  });
}

}  // namespace ferrule::passes
