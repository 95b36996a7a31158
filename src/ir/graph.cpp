#include "ir/graph.h"

#include <algorithm>

namespace ferrule::ir {

template class BasicRegion<TensorDialect>;

const Function& Module::function(std::string_view function_name) const {
  for (const Function& candidate : functions) {
    if (candidate.name == function_name) return candidate;
  }
  fail(Code::InvalidArgument, "the program has no function '", function_name, "'");
}

bool has_effects(const Op& op) {
  if (op.opcode == Opcode::CustomCall) return op.attributes[attr::has_side_effect];
  if (op.opcode == Opcode::Send || op.opcode == Opcode::Recv || op.opcode == Opcode::Call) return true;
  return std::ranges::any_of(
      op.regions, [](const Region& region) { return std::ranges::any_of(region.ops(), has_effects); });
}

bool combiner_rounds(const Op& op) {
  const Region& combiner = op.regions.back();
  return std::ranges::any_of(combiner.ops(), [&](const Op& inner) {
    const bool picks = inner.opcode == Opcode::Maximum || inner.opcode == Opcode::Minimum ||
                       inner.opcode == Opcode::Select || inner.opcode == Opcode::Constant;
    return !picks && !inner.results.empty() && is_float(part_type(combiner.type(inner.result()).element));
  });
}

std::optional<Opcode> binary_combiner(const Region& region) {
  if (region.parameters().size() != 2 || region.ops().size() != 1) return std::nullopt;
  const Op& op = region.ops()[0];
  if (op.results != region.results() || !std::ranges::is_permutation(op.operands, region.parameters())) {
    return std::nullopt;
  }
  return op.opcode;
}

std::string describe(const Op& op) {
  std::string text(to_string(op.opcode));
  if (const auto* target = op.attributes.find(attr::target);
      target && std::holds_alternative<std::string>(*target)) {
    text += cat(" '", std::get<std::string>(*target), "'");
  }
  return op.location ? cat(text, " at ", *op.location) : text;
}

}  // namespace ferrule::ir
