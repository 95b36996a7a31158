#include "passes/batch/strips_builder.h"

#include "passes/query.h"

namespace ferrule::passes::batch {

using namespace ir;

StripsBuilder::StripsBuilder(const AxisClasses& classes, const Batch& batch, const Region& source,
                             Successor& next, Location location)
    : classes_(classes),
      batch_(batch),
      source_(source),
      next_(next),
      strips_{Opcode::Strips, {}, {}, {}, {Region()}, std::move(location)},
      inside_(strips_.regions[0]),
      rebatcher_(classes, batch, source, inside_, inside_.region().add_parameter({ElementType::I32, {}})) {}

void StripsBuilder::add(const Op& op) {
  for (const Value operand : op.operands) {
    if (!known_.insert(operand).second) continue;
    ensure(next_[operand] >= 0, "what strips read is made before them");
    strips_.operands.push_back(next_[operand]);
    rebatcher_.import(operand, inside_.region().add_parameter(source_.type(operand)));
  }
  rebatcher_.rebuild(op);
  known_.insert(op.results.begin(), op.results.end());
}

void StripsBuilder::add_output(Value value, bool may_move) {
  const bool moved = may_move && rebatcher_.prefers_moved(value);
  outputs_.emplace_back(value, rebatcher_.order_of(value, moved));
  pieces_.push_back(rebatcher_.get(value, moved));
}

void StripsBuilder::finish() && {
  if (outputs_.empty()) return;
  Types types;
  Dims axes;
  for (const auto& [output, order] : outputs_) {
    types.push_back(source_.type(output).with_dims(pick(source_.type(output).dims, order)));
    axes.push_back(index_of(order, classes_.axis_in(batch_.axis_class, source_, output)));
  }
  strips_.regions[0].set_results(std::move(pieces_));
  strips_.attributes.set(attr::axes, std::move(axes));
  const Values results = next_.builder().append(std::move(strips_), std::move(types));
  for (size_t i = 0; i < results.size(); ++i)
    next_[outputs_[i].first] = next_.builder().transpose(results[i], inverse(outputs_[i].second));
}

}  // namespace ferrule::passes::batch
