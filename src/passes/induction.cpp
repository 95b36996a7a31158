#include "passes/induction.h"

#include <algorithm>

#include "passes/query.h"

namespace ferrule::passes {
namespace {

using namespace ir;

std::optional<Wide> constant_integer(const Region& region, Value value) {
  const Tensor* splat = splat_of(region, value);
  if (!splat) return std::nullopt;
  return element_of(*splat, 0);
}

class CounterFinder {
 public:
  CounterFinder(const Region& region, const Op& loop)
      : region_(region), loop_(loop), condition_(loop.regions[0]), body_(loop.regions[1]) {}

  LoopCounters run() {
    LoopCounters found;
    for (int i = 0; i < body_.results().size(); ++i) {
      if (const std::optional<Wide> step = step_of(i)) found.counters.push_back({i, *step});
    }
    find_test(found);
    if (found.tested && found.constant_limit && std::ranges::none_of(condition_.ops(), has_effects)) {
      found.trip_count = count_trips(*found.tested, *found.constant_limit);
    }
    return found;
  }

 private:
  /// The position of a parameter that is the same in every iteration, or -1.
  int invariant_position(const Region& inner, Value value) const {
    if (inner.position(value) >= 0) return -1;
    const size_t position = std::ranges::find(inner.parameters(), value) - inner.parameters().begin();
    const bool invariant = position >= body_.results().size() || passes_through(body_, position);
    return invariant ? static_cast<int>(position) : -1;
  }

  std::optional<Wide> constant_in(const Region& inner, Value value) const {
    const int position = invariant_position(inner, value);
    return position < 0 ? constant_integer(inner, value)
                        : constant_integer(region_, loop_.operands[position]);
  }

  std::optional<Wide> step_of(int position) const {
    const Value parameter = body_.parameters()[position];
    const Type& type = body_.type(parameter);
    const Op* next = body_.producer(body_.results()[position], Opcode::Add);
    if (type.rank() != 0 || !is_integer(type.element) || !next) return std::nullopt;
    if (next->operands[0] == parameter) return constant_in(body_, next->operands[1]);
    if (next->operands[1] == parameter) return constant_in(body_, next->operands[0]);
    return std::nullopt;
  }

  void find_test(LoopCounters& found) const {
    const Op* test = condition_.producer(condition_.results()[0], Opcode::Compare);
    if (!test) return;
    const std::string& direction = test->attributes[attr::direction];
    if (direction != "LT" && direction != "GT") return;
    const Value smaller = test->operands[direction == "LT" ? 0 : 1];
    const Value larger = test->operands[direction == "LT" ? 1 : 0];
    for (const Counter& counter : found.counters) {
      if (counter.step <= 0 || condition_.parameters()[counter.position] != smaller) continue;
      found.constant_limit = constant_in(condition_, larger);
      found.limit_position = invariant_position(condition_, larger);
      if (found.constant_limit || found.limit_position >= 0) found.tested = counter;
    }
  }

  std::optional<int64_t> count_trips(const Counter& counter, Wide limit) const {
    const Value init = loop_.operands[counter.position];
    const std::optional<Wide> start = constant_integer(region_, init);
    if (!start) return std::nullopt;
    const Wide trips = std::max<Wide>((limit - *start + counter.step - 1) / counter.step, 0);
    const bool wraps = *start + trips * counter.step > ValueRange::of(region_.type(init).element).high;
    if (wraps || trips > INT32_MAX) return std::nullopt;
    return static_cast<int64_t>(trips);
  }

  const Region& region_;
  const Op& loop_;
  const Region& condition_;
  const Region& body_;
};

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

}  // namespace

ValueRange ValueRange::of(ElementType element) {
  const Wide count = Wide{1} << std::clamp(bit_width(element), 1, 64);
  return is_signed(element) ? ValueRange{-count / 2, count / 2 - 1} : ValueRange{0, count - 1};
}

Wide element_of(const Tensor& tensor, int64_t position) {
  return is_signed(tensor.type().element) ? Wide{tensor.integer(position)} : Wide{tensor.bits(position)};
}

LoopCounters find_counters(const Region& region, const Op& loop) { return CounterFinder(region, loop).run(); }

ValueRange Line::range(int64_t trips) const {
  const Wide last = first + step * (trips - 1);
  return {std::min(first, last), std::max(first, last)};
}

Lines find_lines(const Region& region, const Op& loop, const LoopCounters& found) {
  const Region& body = loop.regions[1];
  Lines lines(body.value_count());
  const auto set = [&](Value value, Line line) {
    if (line.range(found.trip_count.value()).within(ValueRange::of(body.type(value).element)))
      lines[value] = line;
  };
  for (const Counter& counter : found.counters) {
    if (const std::optional<Wide> start = constant_integer(region, loop.operands[counter.position]))
      set(body.parameters()[counter.position], {*start, counter.step});
  }
  for (const Op& op : body.ops()) {
    if (op.results.empty() || body.type(op.result()).rank() != 0 ||
        !is_integer(body.type(op.result()).element))
      continue;
    if (op.opcode == Opcode::Constant) set(op.result(), {*constant_integer(body, op.result()), 0});
    if (op.opcode != Opcode::Add && op.opcode != Opcode::Subtract) continue;
    const std::optional<Line>& a = lines[op.operands[0]];
    const std::optional<Line>& b = lines[op.operands[1]];
    const int sign = op.opcode == Opcode::Add ? 1 : -1;
    if (a && b) set(op.result(), {a->first + sign * b->first, a->step + sign * b->step});
  }
  return lines;
}

Dims find_filled(const Op& loop, int64_t trips, const Lines& lines) {
  const Region& condition = loop.regions[0];
  const Region& body = loop.regions[1];
  const std::vector<int> tests = count_uses(condition);
  const std::vector<int> uses = count_uses(body);
  Dims filled;
  for (int64_t i = 0; i < std::ssize(body.results()); ++i) {
    const Value stack = body.parameters()[i];
    const Op* update = body.producer(body.results()[i], Opcode::DynamicUpdateSlice);
    if (update && update->operands[0] == stack &&
        tests[condition.parameters()[i]] + uses[stack] + uses[update->result()] == 2 &&
        writes_every_row(body, *update, trips, lines))
      filled.push_back(i);
  }
  return filled;
}

bool passes_through(const Region& body, size_t position) {
  Value value = body.results()[position];
  while (const Op* inner = body.producer(value, Opcode::While)) {
    const size_t index = value - inner->result();
    if (!passes_through(inner->regions[1], index)) return false;
    value = inner->operands[index];
  }
  return value == body.parameters()[position];
}

}  // namespace ferrule::passes
