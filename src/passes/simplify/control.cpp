// Control flow. A region is simplified once, knowing what its parent knows about the values that it takes.
#include <algorithm>
#include <map>

#include "passes/passes.h"
#include "passes/query.h"
#include "passes/simplify/simplifier.h"

namespace ferrule::passes {
namespace {

using namespace ir;

/// Larger constants are passed to regions and not repeated in them.
constexpr int64_t kMaxCopiedConstant = 1024;
/// A two-way case becomes selects if its branches have this few cheap ops, on arrays this small.
constexpr size_t kMaxSpeculatedOps = 6;
constexpr int64_t kMaxSpeculatedElements = 256;

/// The outer values that the regions of one op take. Constants, iotas and broadcasts cost nothing where they
/// are used, so each region builds its own, and they are not passed.
class Captures {
 public:
  explicit Captures(Simplifier& outer) : outer_(outer) {}

  void add(Value value) {
    if (const Op* op = rebuilt(value)) {
      for (Value operand : op->operands) add(operand);
    } else if (positions_.emplace(value, passed_.size()).second) {
      passed_.push_back(value);
    }
  }

  const Values& passed() const { return passed_; }

  /// Gives a region its parameters for the captures.
  Values add_parameters(Simplifier& inner) const {
    Values parameters;
    for (Value value : passed_)
      parameters.push_back(inner.add_parameter(outer_.type(value), outer_.range(value)));
    return parameters;
  }

  Value inside(Simplifier& inner, const Values& parameters, Value value) const {
    const Op* op = rebuilt(value);
    if (!op) return parameters[positions_.at(value)];
    Op copy = *op;
    for (Value& operand : copy.operands) operand = inside(inner, parameters, operand);
    return inner.append(std::move(copy), {outer_.type(value)})[0];
  }

 private:
  const Op* rebuilt(Value value) const {
    const Op* op = outer_.region().producer(value);
    const bool free = op && (op->opcode == Opcode::Iota || op->opcode == Opcode::Broadcast ||
                             (op->opcode == Opcode::Constant && outer_.size(value) <= kMaxCopiedConstant));
    return free ? op : nullptr;
  }

  Simplifier& outer_;
  Values passed_;
  std::unordered_map<Value, size_t> positions_;
};

bool is_cheap_branch(const Region& branch) {
  const auto small = [&](Value value) {
    const Type& type = branch.type(value);
    return type.element != ElementType::Token && type.size() > 0 && type.size() <= kMaxSpeculatedElements;
  };
  size_t ops = 0;
  for (const Op& op : branch.ops()) {
    const bool free =
        op.opcode == Opcode::Constant || op.opcode == Opcode::Broadcast || op.opcode == Opcode::Reshape;
    if ((!free && !is_elementwise(op.opcode)) || !small(op.result())) return false;
    ops += !free;
  }
  return ops <= kMaxSpeculatedOps && std::ranges::all_of(branch.results(), small);
}

/// Whether the index of a two-way case picks the second branch.
Value picks_second(Simplifier& s, Value index) {
  const std::optional<Op> conversion = s.made_by(index, Opcode::Convert);
  return s.convert(
      conversion && s.element(conversion->operands[0]) == ElementType::Bool ? conversion->operands[0] : index,
      ElementType::Bool);
}

Values select_between_branches(Simplifier& s, Op& op, const Values& captures) {
  const Value second = picks_second(s, op.operands[0]);
  Values results = s.run(std::move(op.regions[0]), captures);
  const Values others = s.run(std::move(op.regions[1]), captures);
  for (size_t i = 0; i < results.size(); ++i) results[i] = s.select(second, others[i], results[i]);
  return results;
}

/// A result that needs no case: every branch returns the same capture, or one returns an update of the
/// other's.
Simplified forward_captures(Simplifier& s, const Op& op, size_t result) {
  Values returned;
  for (const Region& branch : op.regions) {
    const Value value = branch.results()[result];
    if (branch.position(value) >= 0) return std::nullopt;
    returned.push_back(
        op.operands[1 + std::ranges::find(branch.parameters(), value) - branch.parameters().begin()]);
  }
  if (std::ranges::count(returned, returned[0]) == returned.size()) return returned[0];
  if (returned.size() > 2 ||
      !(is_update_of(s, returned[0], returned[1]) || is_update_of(s, returned[1], returned[0])))
    return std::nullopt;
  return s.select(picks_second(s, op.operands[0]), returned[1], returned[0]);
}

/// Simplifies a region whose last parameters are `operands`; `own` adds those before them.
Region rebuild_closure(Simplifier& s, Region source, const Captures& captures, const Values& operands,
                       const std::function<Values(Simplifier&)>& own) {
  Region region;
  Simplifier inner(region, s.context());
  Values arguments = own ? own(inner) : Values{};
  const Values parameters = captures.add_parameters(inner);
  for (Value operand : operands) arguments.push_back(captures.inside(inner, parameters, operand));
  region.set_results(inner.run(std::move(source), arguments));
  return region;
}

/// Rebuilds a loop with only the carried values that it needs.
class LoopSimplifier {
 public:
  LoopSimplifier(Simplifier& s, Op& loop, const Types& types, LoopCounters found)
      : s_(s), loop_(loop), types_(types), found_(std::move(found)), captures_(s) {}

  Values run() {
    classify();
    Op rebuilt{Opcode::While, {}, {}, {}, {}, loop_.location};
    Types types;
    for (size_t position : carried_) {
      rebuilt.operands.push_back(loop_.operands[position]);
      types.push_back(types_[position]);
    }
    rebuilt.operands = join(std::move(rebuilt.operands), captures_.passed());
    rebuilt.regions.push_back(rebuild(std::move(loop_.regions[0]), false));
    rebuilt.regions.push_back(rebuild(std::move(loop_.regions[1]), true));
    const Values carried = s_.emit(std::move(rebuilt), std::move(types));

    Values results;
    for (size_t i = 0; i < types_.size(); ++i) {
      results.push_back(roles_[i].carried < 0 ? loop_.operands[i]
                                              : offset(s_, carried[roles_[i].carried], i));
    }
    if (found_.trip_count) {
      for (const Counter& counter : found_.counters) {
        const Value growth = s_.full_integer(types_[counter.position],
                                             static_cast<int64_t>(*found_.trip_count * counter.step));
        results[counter.position] = s_.apply(Opcode::Add, {loop_.operands[counter.position], growth});
      }
    }
    return results;
  }

 private:
  /// One of the old loop's operands is a value that the new loop carries, plus an offset, or is invariant.
  struct Role {
    int carried = -1;
    Wide offset = 0;
  };

  void classify() {
    const Region& body = loop_.regions[1];
    roles_.resize(loop_.operands.size());
    std::vector<bool> follows(types_.size());
    const std::optional<Counter>& tested = found_.tested;
    const auto start = [&](const Counter& counter) { return s_.range(loop_.operands[counter.position]); };
    for (const Counter& counter : found_.counters) {
      follows[counter.position] = tested && counter.position != tested->position &&
                                  counter.step == tested->step &&
                                  types_[counter.position] == types_[tested->position] &&
                                  start(counter).is_point() && start(*tested).is_point();
    }
    std::map<std::pair<Value, Value>, int> by_init_and_next;
    for (size_t i = 0; i < roles_.size(); ++i) {
      if (i >= types_.size() || passes_through(body, i)) {
        captures_.add(loop_.operands[i]);
      } else if (!follows[i]) {
        const auto [entry, added] =
            by_init_and_next.emplace(std::pair(loop_.operands[i], body.results()[i]), carried_.size());
        if (added) carried_.push_back(i);
        roles_[i].carried = entry->second;
      }
    }
    for (const Counter& counter : found_.counters) {
      if (!follows[counter.position]) continue;
      roles_[counter.position] = {roles_[tested->position].carried, start(counter).low - start(*tested).low};
    }
  }

  Value offset(Simplifier& s, Value value, size_t position) const {
    if (roles_[position].offset == 0) return value;
    return s.apply(Opcode::Add,
                   {value, s.full_integer(types_[position], static_cast<int64_t>(roles_[position].offset))});
  }

  /// The values that a carried value may have when the body starts.
  ValueRange range_in_body(size_t position) const {
    const ValueRange whole = ValueRange::of(types_[position].element);
    const auto counter = std::ranges::find(found_.counters, position, &Counter::position);
    if (counter == found_.counters.end()) return whole;
    ValueRange range = s_.range(loop_.operands[position]);
    if (found_.trip_count) {
      (counter->step > 0 ? range.high : range.low) += (*found_.trip_count - 1) * counter->step;
    } else if (found_.tested && found_.tested->position == position) {
      const Wide limit = found_.constant_limit ? *found_.constant_limit
                                               : s_.range(loop_.operands[found_.limit_position]).high;
      range.high = std::max(limit - 1, range.low);
      if (range.high + counter->step > whole.high) return whole;
    } else {
      return whole;
    }
    return range.within(whole) ? range : whole;
  }

  Region rebuild(Region source, bool is_body) {
    Region region;
    Simplifier inner(region, s_.context());
    Values carried;
    for (size_t position : carried_) {
      const Type& type = types_[position];
      carried.push_back(
          inner.add_parameter(type, is_body ? range_in_body(position) : ValueRange::of(type.element)));
    }
    const Values captured = captures_.add_parameters(inner);
    Values arguments;
    for (size_t i = 0; i < roles_.size(); ++i) {
      arguments.push_back(roles_[i].carried < 0 ? captures_.inside(inner, captured, loop_.operands[i])
                                                : offset(inner, carried[roles_[i].carried], i));
    }
    Values results = inner.run(std::move(source), arguments);
    if (is_body) {
      for (size_t i = 0; i < carried_.size(); ++i) results[i] = results[carried_[i]];
      results.resize(carried_.size());
    }
    region.set_results(std::move(results));
    return region;
  }

  Simplifier& s_;
  Op& loop_;
  const Types& types_;
  LoopCounters found_;
  Captures captures_;
  std::vector<Role> roles_;
  /// The positions, among the old operands, of the values that the new loop carries.
  std::vector<size_t> carried_;
};

}  // namespace

Replacement simplify_case(Simplifier& s, Op& op, const Types& types) {
  const Values operands = subrange(op.operands, 1, op.operands.size() - 1);
  const ValueRange index = s.range(op.operands[0]);
  const Wide last = op.regions.size() - 1;
  if (last == 0 || index.low >= last || index.high < 0) return s.run(std::move(op.regions.back()), operands);
  if (index.is_point()) return s.run(std::move(op.regions[index.low]), operands);
  if (last == 1 && std::ranges::all_of(op.regions, is_cheap_branch))
    return select_between_branches(s, op, operands);

  Values results;
  for (size_t i = 0; i < types.size(); ++i) results.push_back(forward_captures(s, op, i).value_or(-1));
  Captures captures(s);
  for (Value operand : operands) captures.add(operand);
  for (Region& branch : op.regions) branch = rebuild_closure(s, std::move(branch), captures, operands, {});
  op.operands = join({op.operands[0]}, captures.passed());
  const Values chosen = s.emit(std::move(op), types);
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i] < 0) results[i] = chosen[i];
  }
  return results;
}

Replacement simplify_strips(Simplifier& s, Op& op, const Types& types) {
  Region& region = op.regions[0];
  const int64_t axis = op.attributes[attr::axes][0];
  const ValueRange starts{0, types[0].dims[axis] - region.type(region.results()[0]).dims[axis]};
  Captures captures(s);
  for (Value operand : op.operands) captures.add(operand);
  region = rebuild_closure(s, std::move(region), captures, op.operands, [&](Simplifier& inner) {
    return Values{inner.add_parameter({ElementType::I32, {}}, starts)};
  });
  op.operands = captures.passed();
  return s.emit(std::move(op), types);
}

Replacement simplify_while(Simplifier& s, Op& op, const Types& types) {
  LoopCounters found = find_counters(s.region(), op);
  const Region& condition = op.regions[0];
  const bool never =
      number_of(condition, condition.results()[0]) == 0 && std::ranges::none_of(condition.ops(), has_effects);
  if (never || found.trip_count == 0) return subrange(op.operands, 0, types.size());
  if (found.trip_count == 1) return s.run(std::move(op.regions[1]), op.operands);
  return LoopSimplifier(s, op, types, std::move(found)).run();
}

}  // namespace ferrule::passes
