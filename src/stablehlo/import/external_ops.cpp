// Ops that reach beyond the computation.
#include <algorithm>

#include "stablehlo/import/shardings.h"

namespace ferrule::stablehlo {
namespace {

using ir::Opcode;
using ir::Values;
using syntax::Attribute;

/// Custom calls that only tell a compiler where or how to store their operands.
constexpr std::string_view kAnnotations[] = {
    "LayoutConstraint",
    "MoveToDevice",
    "MoveToHost",
    "SPMDFullToShardShape",
    "SPMDShardToFullShape",
    "Sharding",
    "annotate_device_placement",
    "xla.sdy.FuncResultSharding",
    "xla.sdy.GlobalToLocalShape",
    "xla.sdy.LocalToGlobalShape",
    "xla.sdy.PropagationBarrier",
    "xla.sdy.ShardingGroup",
};

Values unchanged(SourceOp& op) {
  if (op.result_types.empty()) return {};
  op.require_operands(op.result_types.size());
  return op.operands;
}

Attributes layouts(const SourceOp& op, std::string_view name) {
  std::vector<NamedAttribute> by_position;
  for (const syntax::Entry& layout : op.array(name)) {
    by_position.emplace_back(Key<Dims>(cat(by_position.size())), op.to_dims(layout.value, name));
  }
  return to_attributes(std::move(by_position));
}

/// The tuple that these values form.
syntax::Type tuple_of(const SourceOp& op, const std::vector<syntax::Value>& values) {
  std::vector<const syntax::Type*> members;
  for (syntax::Value value : values) members.push_back(op.program.value_types[value]);
  return syntax::Type::aggregate(syntax::Type::Kind::Tuple, std::move(members));
}

Dims aliases(const SourceOp& op) {
  const syntax::Type operands = tuple_of(op, op.syntax().operands);
  const syntax::Type results = tuple_of(op, op.syntax().results);
  Dims by_result(op.result_types.size(), -1);
  for (const syntax::Entry& alias : op.array("output_operand_aliases")) {
    const auto path = [&](std::string_view name) { return op.to_dims(alias.value->find(name), name); };
    const int64_t operand = op.to_integer(alias.value->find("operand_index"), "operand_index");
    // A path starts inside the result where there is only one.
    const Dims root = results.members.size() == 1 ? Dims{0} : Dims{};
    const size_t result = op.leaf_offset(results, join(root, path("output_tuple_indices")));
    op.require(result < by_result.size(), "an alias names no result");
    by_result[result] = op.leaf_offset(operands, join({operand}, path("operand_tuple_indices")));
  }
  return by_result;
}

Values custom_call(SourceOp& op) {
  std::string target = op.text("call_target_name");
  if (op.devices.is_partitioned() && is_sharding_call(op)) return import_sharding_call(op);
  if (std::ranges::find(kAnnotations, target) != std::end(kAnnotations)) return unchanged(op);
  if (target == "cpu_digamma_ffi") return op.emit(Opcode::Digamma);
  if (target == "cpu_lgamma_ffi") return op.emit(Opcode::Lgamma);
  // How programs exported by earlier versions of JAX spell these ops.
  if (target == "mhlo.erf") return op.emit(Opcode::Erf);
  if (target == "mhlo.tan") return op.emit(Opcode::Tan);
  if (target == "mhlo.topk") {
    const Attribute* attributes = op.find("mhlo.attributes");
    const Attribute* largest = attributes ? attributes->find("largest") : nullptr;
    if (!largest || op.to_integer(largest, "largest")) return op.emit(Opcode::TopK);
  }

  Attributes attributes{{attr::target, std::move(target)}};
  if (op.flag("has_side_effect")) {
    attributes.set(attr::has_side_effect, true);
    pin_to_partition(op, attributes);
  }
  const Attribute* backend_config = op.find("backend_config");
  if (backend_config && backend_config->kind == Attribute::Kind::Dictionary) {
    attributes.set(attr::config, op.dictionary("backend_config"));
  } else {
    if (op.find("mhlo.backend_config")) attributes.set(attr::config, op.dictionary("mhlo.backend_config"));
    std::string opaque = op.text_or("backend_config", "");
    if (!opaque.empty()) attributes.set(attr::opaque, std::move(opaque));
  }
  for (const Key<Attributes> key : {attr::operand_layouts, attr::result_layouts}) {
    if (!op.array(key.name).empty()) attributes.set(key, layouts(op, key.name));
  }
  if (!op.array("output_operand_aliases").empty()) attributes.set(attr::aliases, aliases(op));
  return op.emit(Opcode::CustomCall, std::move(attributes));
}

template <Opcode opcode>
Values host_transfer(SourceOp& op) {
  if (!op.flag("is_host_transfer")) op.unsupported("transfers between devices are not supported");
  Attributes attributes{{attr::channel, op.integer("channel_id")}};
  pin_to_partition(op, attributes);
  return op.emit(opcode, std::move(attributes));
}

/// Infeed and outfeed are the host's channel 0, which no send or recv can have.
template <Opcode opcode>
Values feed(SourceOp& op) {
  return op.emit(opcode, {{attr::channel, int64_t{0}}});
}

constexpr NamedRule kRules[] = {
    {"custom_call", custom_call},          {"infeed", feed<Opcode::Recv>},
    {"outfeed", feed<Opcode::Send>},       {"recv", host_transfer<Opcode::Recv>},
    {"send", host_transfer<Opcode::Send>},
};

}  // namespace

std::span<const NamedRule> external_rules() { return kRules; }

Values import_check(SourceOp& op) {
  if (op.find("value")) op.operands.push_back(build_constant(op, op.builder));
  Attributes config;
  if (op.find("tolerance")) config.set(Key<double>("tolerance"), op.real("tolerance"));
  for (std::string_view name : {"min_ulp_difference", "max_ulp_difference"}) {
    if (op.find(name)) config.set(Key<int64_t>(name), op.integer(name));
  }
  std::string_view target = op.name();
  if (target.ends_with("_const")) target.remove_suffix(std::string_view("_const").size());
  return op.emit(Opcode::CustomCall, {{attr::target, std::string(target)},
                                      {attr::has_side_effect, true},
                                      {attr::config, std::move(config)}});
}

}  // namespace ferrule::stablehlo
