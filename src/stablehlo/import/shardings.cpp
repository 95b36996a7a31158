#include "stablehlo/import/shardings.h"

#include "stablehlo/text/scanner.h"

namespace ferrule::stablehlo {
namespace {

using ir::Constraint;
using ir::Opcode;
using ir::Value;
using ir::Values;

Value shard(ir::Builder& builder, Value value, const Constraint& constraint) {
  return builder.add(Opcode::Shard, {value}, builder.type(value),
                     {{attr::sharding, ir::to_attributes(constraint)}});
}

Values sharding_call(SourceOp& op) {
  std::vector<Annotation> annotations = op.devices.read(op);
  if (annotations.size() == 1 && op.syntax().results.size() == 1) {
    op.devices.of_values[op.syntax().results[0]] = annotations[0];
    const std::string config = op.text_or("backend_config", "");
    text::Scanner in(config);
    if (in.accept("unspecified_dims="))
      in.list("[", "]", [&] { annotations[0].constraint.open.push_back(in.digits()); });
  }
  return constrain(op, op.builder, op.operands, annotations);
}

/// HLO marks only the edges of a manual region. Each becomes a manual op that returns its operand, and whose
/// other side is called replicated; so nothing between them is split or exchanged.
Values manual_edge(SourceOp& op, bool enters) {
  op.require_operands(1);
  const Type whole = enters ? op.operand_type(0) : op.result_type();
  const Type share = enters ? op.result_type() : op.operand_type(0);
  std::vector<Annotation> annotations;
  if (!enters) {
    annotations = op.devices.read(op);
  } else if (const auto found = op.devices.of_values.find(op.syntax().operands[0]);
             found != op.devices.of_values.end()) {
    annotations = {found->second};
  }
  op.require(!annotations.empty() && share.rank() == whole.rank(),
             "expected the whole array to have a sharding, and the rank of its share");
  Constraint split{Devices::fit(op, annotations, 0, whole).sharding};
  for (int64_t axis = 0; axis < whole.rank(); ++axis) {
    ir::Split& along = split.sharding.dims[axis];
    const int64_t count = share.dims[axis] == 0 ? 1 : whole.dims[axis] / share.dims[axis];
    op.require(count > 0 && along.count() % count == 0, share, " is not a share of ", whole);
    along = along.major(count);
  }
  const Constraint replicated{ir::Sharding(whole.rank())};
  const auto side = [&](bool is_whole) {
    return Attributes{{Key<Attributes>("0"), ir::to_attributes(is_whole ? split : replicated)}};
  };
  // In an enclosing manual region the split must reach no further.
  const bool is_nested = annotations[0].is_manual;
  if (is_nested && enters) op.operands[0] = shard(op.builder, op.operands[0], replicated);
  op.regions = {op.builder.make_region({share}, [](ir::Builder&, const Values& same) { return same; })};
  const Value result = op.emit(Opcode::Manual, {{attr::split, split.sharding.tiles().parts()},
                                                {attr::inputs, side(enters)},
                                                {attr::outputs, side(!enters)}})[0];
  return {is_nested && !enters ? shard(op.builder, result, replicated) : result};
}

}  // namespace

Values constrain(const OpReader& op, ir::Builder& builder, Values values,
                 const std::vector<Annotation>& annotations) {
  for (size_t i = 0; i < values.size() && !annotations.empty(); ++i) {
    const Type type = builder.type(values[i]);
    const Constraint constraint = Devices::fit(op, annotations, i, type);
    const Annotation& annotation = annotations[annotations.size() == 1 ? 0 : i];
    if (type.element == ElementType::Token || annotation.is_manual || annotation.partition >= 0) continue;
    values[i] = shard(builder, values[i], constraint);
  }
  return values;
}

Values import_shardy_identity(const OpReader& op, const Devices& devices, ir::Builder& builder,
                              Values operands) {
  if (op.name() == "sdy.sharding_group" && operands.size() == 1) {
    builder.add(Opcode::Shard, operands, builder.type(operands[0]), {{attr::group, op.integer("group_id")}});
  } else if (op.name() == "sdy.sharding_constraint" || op.name() == "sdy.reshard") {
    return constrain(op, builder, std::move(operands), devices.read(op, op.find("sharding"), nullptr));
  }
  return operands;
}

bool is_sharding_call(const OpReader& op) {
  const syntax::Attribute* target = op.name() == "custom_call" ? op.find("call_target_name") : nullptr;
  return target && (target->text == "Sharding" || target->text == "SPMDFullToShardShape" ||
                    target->text == "SPMDShardToFullShape");
}

Values import_sharding_call(SourceOp& op) {
  const std::string target = op.text("call_target_name");
  return target == "Sharding" ? sharding_call(op) : manual_edge(op, target == "SPMDFullToShardShape");
}

void pin_to_partition(const SourceOp& op, Attributes& attributes) {
  const std::vector<Annotation> annotations = op.devices.read(op);
  if (!annotations.empty() && annotations[0].partition >= 0)
    attributes.set(attr::partition, annotations[0].partition);
}

}  // namespace ferrule::stablehlo
