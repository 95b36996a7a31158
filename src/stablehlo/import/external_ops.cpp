// Ops that reach beyond the computation. Those that involve other devices get their meaning on one.
#include <algorithm>

#include "stablehlo/import/source_op.h"

namespace ferrule::stablehlo {
namespace {

using ir::Opcode;
using ir::Value;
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

/// The operands, which change shape only where they are spread over several devices.
Values unchanged(SourceOp& op) {
  if (op.result_types.empty()) return {};
  op.require_operands(op.result_types.size());
  for (size_t i = 0; i < op.operands.size(); ++i) {
    if (op.operand_type(i).dims != op.result_types[i].dims)
      op.unsupported("several devices are not supported");
  }
  return op.operands;
}

Attributes layouts(const SourceOp& op, std::string_view name) {
  std::vector<NamedAttribute> by_position;
  for (const syntax::Entry& layout : op.array(name)) {
    by_position.push_back({cat(by_position.size()), op.to_dims(layout.value, name)});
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
  if (std::ranges::find(kAnnotations, target) != std::end(kAnnotations)) return unchanged(op);
  // How programs exported by earlier versions of JAX spell these ops.
  if (target == "mhlo.erf") return op.emit(Opcode::Erf);
  if (target == "mhlo.tan") return op.emit(Opcode::Tan);
  if (target == "mhlo.topk") {
    const Attribute* attributes = op.find("mhlo.attributes");
    const Attribute* largest = attributes ? attributes->find("largest") : nullptr;
    if (!largest || op.to_integer(largest, "largest")) return op.emit(Opcode::TopK);
  }

  Attributes attributes{{"target", std::move(target)}};
  if (op.flag("has_side_effect")) attributes.set("has_side_effect", int64_t{1});
  const Attribute* backend_config = op.find("backend_config");
  if (backend_config && backend_config->kind == Attribute::Kind::Dictionary) {
    attributes.set("config", op.dictionary("backend_config"));
  } else {
    if (op.find("mhlo.backend_config")) attributes.set("config", op.dictionary("mhlo.backend_config"));
    std::string opaque = op.text_or("backend_config", "");
    if (!opaque.empty()) attributes.set("opaque", std::move(opaque));
  }
  for (std::string_view name : {"operand_layouts", "result_layouts"}) {
    if (!op.array(name).empty()) attributes.set(name, layouts(op, name));
  }
  if (!op.array("output_operand_aliases").empty()) attributes.set("aliases", aliases(op));
  return op.emit(Opcode::CustomCall, std::move(attributes));
}

template <Opcode opcode>
Values host_transfer(SourceOp& op) {
  if (!op.flag("is_host_transfer")) op.unsupported("transfers between devices are not supported");
  return op.emit(opcode, {{"channel", op.integer("channel_id")}});
}

Values device_id(SourceOp& op) { return {op.builder.full_integer({ElementType::U32, {}}, 0)}; }

/// Whether a list of devices has any, which must all be this one.
bool names_this_device(const SourceOp& op, std::string_view name) {
  // Groups that are given as axes of the mesh, which has one device.
  if (const Attribute* groups = op.find(name); groups && groups->kind == Attribute::Kind::Opaque) return true;
  const Dims devices = op.dims(name);
  if (std::ranges::any_of(devices, [](int64_t device) { return device > 0; })) {
    op.unsupported("several devices are not supported, and ", name, " has ", devices);
  }
  return contains(devices, 0);
}

Values zeros(SourceOp& op) {
  Values results;
  for (const Type& type : op.result_types) results.push_back(op.builder.full(type, 0));
  return results;
}

Values exchange(SourceOp& op) {
  names_this_device(op, "replica_groups");
  if (op.flag("has_dynamic_root") && !op.operands.empty()) op.operands.pop_back();
  return unchanged(op);
}

/// Reduces one term, which leaves only the conversion to the type that the combiner works in.
Values reduction(SourceOp& op) {
  Values results = exchange(op);
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = op.builder.convert(results[i], op.result_types[i].element);
  return results;
}

Values collective_broadcast(SourceOp& op) {
  return names_this_device(op, "replica_groups") ? exchange(op) : zeros(op);
}

Values collective_permute(SourceOp& op) {
  return names_this_device(op, "source_target_pairs") ? unchanged(op) : zeros(op);
}

constexpr NamedRule kRules[] = {
    {"all_gather", exchange},
    {"all_reduce", reduction},
    {"all_to_all", exchange},
    {"collective_broadcast", collective_broadcast},
    {"collective_permute", collective_permute},
    {"collective_reduce", reduction},
    {"cross-replica-sum", exchange},
    {"custom_call", custom_call},
    {"partition_id", device_id},
    {"recv", host_transfer<Opcode::Recv>},
    {"reduce_scatter", reduction},
    {"replica_id", device_id},
    {"send", host_transfer<Opcode::Send>},
};

}  // namespace

std::span<const NamedRule> external_rules() { return kRules; }

Values import_check(SourceOp& op) {
  if (op.find("value")) op.operands.push_back(build_constant(op, op.builder));
  Attributes config;
  if (op.find("tolerance")) config.set("tolerance", op.real("tolerance"));
  for (std::string_view name : {"min_ulp_difference", "max_ulp_difference"}) {
    if (op.find(name)) config.set(name, op.integer(name));
  }
  std::string_view target = op.name();
  if (target.ends_with("_const")) target.remove_suffix(std::string_view("_const").size());
  return op.emit(
      Opcode::CustomCall,
      {{"target", std::string(target)}, {"has_side_effect", int64_t{1}}, {"config", std::move(config)}});
}

}  // namespace ferrule::stablehlo
