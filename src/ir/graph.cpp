#include "ir/graph.h"

#include <algorithm>

namespace ferrule::ir {

Value Region::add_value(Type type, int position) {
  types_.push_back(std::move(type));
  positions_.push_back(position);
  return value_count() - 1;
}

Value Region::add_parameter(Type type) { return parameters_.emplace_back(add_value(std::move(type), -1)); }

const Op& Region::append(Op op, std::vector<Type> result_types) {
  op.results.clear();
  for (Type& type : result_types)
    op.results.push_back(add_value(std::move(type), static_cast<int>(ops_.size())));
  return ops_.emplace_back(std::move(op));
}

std::vector<Type> Region::types(const Values& values) const {
  std::vector<Type> result;
  result.reserve(values.size());
  for (Value value : values) result.push_back(type(value));
  return result;
}

const Op* Region::producer(Value value, Opcode opcode) const {
  const Op* op = producer(value);
  return op && op->opcode == opcode ? op : nullptr;
}

const Function& Module::function(std::string_view function_name) const {
  for (const Function& candidate : functions) {
    if (candidate.name == function_name) return candidate;
  }
  fail(Code::InvalidArgument, "the program has no function '", function_name, "'");
}

bool has_effects(const Op& op) {
  if (op.opcode == Opcode::CustomCall) return op.attributes.flag("has_side_effect");
  if (op.opcode == Opcode::Send || op.opcode == Opcode::Recv || op.opcode == Opcode::Call) return true;
  return std::ranges::any_of(
      op.regions, [](const Region& region) { return std::ranges::any_of(region.ops(), has_effects); });
}

std::string describe(const Op& op) {
  std::string text(to_string(op.opcode));
  if (const auto* target = op.attributes.find("target");
      target && std::holds_alternative<std::string>(*target)) {
    text += cat(" '", std::get<std::string>(*target), "'");
  }
  return op.location ? cat(text, " at ", *op.location) : text;
}

}  // namespace ferrule::ir
