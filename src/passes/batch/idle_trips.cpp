#include "passes/batch/idle_trips.h"

#include <algorithm>

#include "passes/query.h"
#include "passes/simplify/simplifier.h"

namespace ferrule::passes::batch {
namespace {

using namespace ir;

/// The "any" that a condition is, or that it is a conjunction with.
const Op* find_any(const Region& condition, Value value, int depth = 0) {
  constexpr int kMaxDepth = 3;
  if (const Op* both = condition.producer(value, Opcode::And); both && depth < kMaxDepth) {
    const Op* first = find_any(condition, both->operands[0], depth + 1);
    return first ? first : find_any(condition, both->operands[1], depth + 1);
  }
  const Op* reduce = condition.producer(value, Opcode::Reduce);
  if (!reduce || reduce->results.size() > 1 || number_of(condition, reduce->operands[1]) != 0) return nullptr;
  const std::optional<Opcode> combiner = binary_combiner(reduce->regions[0]);
  return combiner == Opcode::Or || combiner == Opcode::Maximum ? reduce : nullptr;
}

/// Whether a value reaches the region's result through conjunctions alone.
bool is_only_required(const Region& condition, Value value) {
  std::vector<bool> depends(condition.value_count());
  depends[value] = true;
  for (const Op& op : condition.ops()) {
    for (Value operand : op.operands) {
      if (!depends[operand]) continue;
      if (op.opcode != Opcode::And) return false;
      depends[op.result()] = true;
    }
  }
  return true;
}

std::vector<bool> find_sources(const Region& region, Value value) {
  std::vector<bool> is_source(region.value_count());
  is_source[value] = true;
  for (int position = region.position(value); position >= 0; --position) {
    const Op& op = region.ops()[position];
    if (std::ranges::none_of(op.results, [&](Value result) -> bool { return is_source[result]; })) continue;
    for (Value operand : op.operands) is_source[operand] = true;
  }
  return is_source;
}

}  // namespace

const Op* find_test_of_idle_trips(const Op& loop, const std::vector<int>& uses) {
  const Region& condition = loop.regions[0];
  const Op* const any = find_any(condition, condition.results()[0]);
  if (!any || !is_only_required(condition, any->result())) return nullptr;

  // The body is simplified on the assumption that no member goes on.
  Region trial;
  SimplifyContext context{Options{}};
  Simplifier s(trial, context);
  Values state;
  for (const Type& type : condition.types(condition.parameters()))
    state.push_back(s.add_parameter(type, ValueRange::of(type.element)));
  Region members = condition;
  members.set_results({any->operands[0]});
  const Value goes_on = s.run(std::move(members), state)[0];
  s.assume(goes_on, false);
  if (const std::optional<Op> negation = s.made_by(goes_on, Opcode::Not))
    s.assume(negation->operands[0], true);
  const Values next = s.run(loop.regions[1], state);

  const std::vector<bool> is_tested = find_sources(condition, any->operands[0]);
  for (size_t i = 0; i < next.size(); ++i) {
    const bool stays =
        next[i] == state[i] || (s.element(state[i]) == ElementType::Bool && s.range(state[i]).is_point() &&
                                s.range(next[i]).within(s.range(state[i])));
    if (!stays && (uses[loop.results[i]] > 0 || is_tested[condition.parameters()[i]])) return nullptr;
  }
  return any;
}

}  // namespace ferrule::passes::batch
