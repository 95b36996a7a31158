// Type rules of control flow and external ops.
#include <charconv>

#include "ir/rules/rules.h"

namespace ferrule::ir::rules {
namespace {

const Type kToken{ElementType::Token, {}};

void check_case(const Subject& op) {
  require_equal("the index", op.operand(0), Type{ElementType::I32, {}});
  require(op.region_count() > 0, "expected at least one branch");
  std::vector<Type> captures = op.operands();
  captures.erase(captures.begin());
  const std::vector<Type> results = op.results();
  for (int64_t i = 0; i < op.region_count(); ++i) op.require_region(i, captures, results);
}

void check_while(const Subject& op) {
  op.require_counts(op.operand_count(), op.result_count(), 2);
  for (int64_t i = 0; i < op.result_count(); ++i) op.require_result(op.operand(i), i);
  const std::vector<Type> operands = op.operands();
  op.require_region(0, operands, {{ElementType::Bool, {}}});
  op.require_region(1, operands, op.results());
}

void check_strips(const Subject& op) {
  op.require_counts(op.operand_count(), op.result_count(), 1);
  const Dims& axes = op.sizes(attr::axes, op.result_count(), 0);
  const Region& region = op.region(0);
  require(!axes.empty() && region.results().size() == axes.size(), "expected a strip of each result");
  std::vector<Type> strips = op.results();
  const auto extent = [&](const Type& type, int64_t axis) {
    require_axes("axes", {axis}, type.rank());
    return type.dims[axis];
  };
  const int64_t batch = extent(strips[0], axes[0]);
  const int64_t width = extent(region.type(region.results()[0]), axes[0]);
  require(width > 0 && width <= batch && batch <= INT32_MAX, "strips of ", width, " do not fit ", batch);
  for (size_t i = 0; i < axes.size(); ++i) {
    require_equal("the extent of each result", extent(strips[i], axes[i]), batch);
    strips[i].dims[axes[i]] = width;
  }
  std::vector<Type> parameters = op.operands();
  parameters.insert(parameters.begin(), {ElementType::I32, {}});
  op.require_region(0, parameters, strips);
}

void check_layouts(const Subject& op, Key<Attributes> name, const std::vector<Type>& types) {
  if (!op.attributes().has(name)) return;
  for (const auto& [key, value] : op.attributes()[name].entries()) {
    size_t position = types.size();
    std::from_chars(key.data(), key.data() + key.size(), position);
    require(position < types.size() && cat(position) == key, "expected the keys of ", name,
            " to be positions below ", types.size(), ", found '", key, "'");
    const auto* order = std::get_if<Dims>(&value);
    require(order && order->size() == types[position].dims.size(), "expected ", name,
            " to order the axes of ", types[position]);
    require_axes(name.name, *order, types[position].rank());
  }
}

void check_custom_call(const Subject& op) {
  const Attributes& attributes = op.attributes();
  attributes[attr::target];
  op.flag(attr::has_side_effect);
  if (attributes.has(attr::config)) attributes[attr::config];
  if (attributes.has(attr::opaque)) attributes[attr::opaque];
  check_layouts(op, attr::operand_layouts, op.operands());
  check_layouts(op, attr::result_layouts, op.results());
  if (!attributes.has(attr::aliases)) return;
  const Dims& aliases = op.sizes(attr::aliases, op.result_count(), -1);
  std::vector<bool> taken(op.operand_count());
  for (int64_t i = 0; i < op.result_count(); ++i) {
    const int64_t alias = aliases[i];
    if (alias < 0) continue;
    require(alias < op.operand_count() && !taken[alias], "expected aliases to be distinct operands, found ",
            aliases);
    taken[alias] = true;
    op.require_result(op.operand(alias), i);
  }
}

}  // namespace

void check_control(const Subject& op) {
  switch (op.opcode()) {
    case Opcode::AfterAll:
      op.require_counts(op.operand_count(), 1);
      for (const Type& operand : op.operands()) require_equal("each operand", operand, kToken);
      return op.require_result(kToken);
    case Opcode::Barrier:
      op.require_counts(op.operand_count(), op.operand_count());
      return require_equal("the results", op.results(), op.operands());
    case Opcode::Call:
      op.attributes()[attr::callee];
      if (op.attributes().has(attr::composite)) op.attributes()[attr::composite];
      return op.require_counts(op.operand_count(), op.result_count());
    case Opcode::Case: return check_case(op);
    case Opcode::Strips: return check_strips(op);
    case Opcode::While: return check_while(op);
    default: fail(Code::Internal, "internal error: no type rule");
  }
}

void check_external(const Subject& op) {
  if (op.opcode() == Opcode::CustomCall) return check_custom_call(op);
  op.attributes()[attr::channel];
  const bool sends = op.opcode() == Opcode::Send;
  op.require_counts(sends ? op.operand_count() : 1, sends ? 1 : op.result_count());
  require_equal("the last operand", op.operand(op.operand_count() - 1), kToken);
  op.require_result(kToken, op.result_count() - 1);
}

}  // namespace ferrule::ir::rules
