#include "torch/region_writer.h"

namespace ferrule::bridge {

aten::Value RegionWriter::add_parameter(aten::Type type) {
  return parameters_.emplace_back(region_.add_parameter(std::move(type)));
}

aten::Values RegionWriter::append(aten::Op op, std::vector<aten::Type> result_types) {
  return region_.append(std::move(op), std::move(result_types)).results;
}

aten::Value RegionWriter::reach(const RegionWriter& owner, aten::Value value) {
  if (&owner == this) return value;
  ensure(parent_ != nullptr, "a value is used only inside the block that defines it");
  const aten::Value outer = parent_->reach(owner, value);
  const auto [entry, is_new] = stand_ins_.try_emplace(outer);
  if (is_new) {
    entry->second = region_.add_parameter(parent_->type(outer));
    captures_.push_back(outer);
  }
  return entry->second;
}

aten::Values RegionWriter::joint_captures(const RegionWriter& first, const RegionWriter& second) {
  aten::Values captures = first.captures_;
  for (aten::Value outer : second.captures_) {
    if (!first.stand_ins_.contains(outer)) captures.push_back(outer);
  }
  return captures;
}

aten::Region RegionWriter::close(const aten::Values& captures, aten::Values results) {
  aten::Region closed;
  aten::Values renamed(region_.value_count());
  for (aten::Value parameter : parameters_) renamed[parameter] = closed.add_parameter(type(parameter));
  for (aten::Value outer : captures) {
    const aten::Value parameter = closed.add_parameter(parent_->type(outer));
    if (const auto entry = stand_ins_.find(outer); entry != stand_ins_.end())
      renamed[entry->second] = parameter;
  }
  for (aten::Op& op : region_.take_ops()) {
    for (aten::Value& operand : op.operands) operand = renamed[operand];
    const aten::Values old = op.results;
    const aten::Values& made = closed.append(std::move(op), region_.types(old)).results;
    for (size_t i = 0; i < old.size(); ++i) renamed[old[i]] = made[i];
  }
  for (aten::Value& result : results) result = renamed[result];
  closed.set_results(std::move(results));
  return closed;
}

}  // namespace ferrule::bridge
