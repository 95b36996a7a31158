#include "torch/importer.h"

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/ir/constants.h>

#include <algorithm>

#include "aten/names.h"
#include "base/error.h"
#include "torch/emitter.h"
#include "torch/nodes.h"

namespace ferrule::bridge {
namespace {

using aten::Opcode;
using TypeKind = aten::Type::Kind;
namespace prim = c10::prim;

/// Of blocks and calls together. It keeps the passes that recurse well inside a thread's stack.
constexpr int kDeepestNesting = 1000;

bool is_scalar(TypeKind kind) {
  return kind == TypeKind::None || kind == TypeKind::Bool || kind == TypeKind::Int ||
         kind == TypeKind::Float || kind == TypeKind::Complex || kind == TypeKind::Number ||
         kind == TypeKind::String || kind == TypeKind::Device;
}

bool is_plain_data(const IValue& value) {
  return !value.isTensor() && !value.isObject() && !value.isGenerator() &&
         std::ranges::all_of(items_of(value), is_plain_data);
}

bool is_same(const ScriptValue& a, const ScriptValue& b) {
  if (a.kind != b.kind) return false;
  if (a.kind == ScriptValue::Kind::Known) return bridge::is_same(a.known, b.known);
  return a.kind == ScriptValue::Kind::Computed && a.scope == b.scope && a.computed == b.computed;
}

bool is_known_to_be(const ScriptValue& item, const IValue& value) {
  return item.if_known() && bridge::is_same(item.known, value);
}

/// Any where nothing is known beyond TorchScript's own types.
TypeKind kind_of(const ScriptValue& item) {
  switch (item.kind) {
    case ScriptValue::Kind::Undefined: break;
    case ScriptValue::Kind::Known:
      return item.known.isTensor() ? TypeKind::Tensor : host_type(*item.known.type()).kind;
    case ScriptValue::Kind::Computed: return item.scope->type(item.computed).kind;
    case ScriptValue::Kind::Tuple: return TypeKind::Tuple;
    case ScriptValue::Kind::Size: return TypeKind::Tensor;
  }
  return TypeKind::Any;
}

bool is_definite(TypeKind kind) {
  return kind != TypeKind::Any && kind != TypeKind::Optional && kind != TypeKind::Number;
}

/// The items of a list or tuple, where they are known.
std::optional<ScriptValues> members_of(const ScriptValue& item) {
  if (item.kind == ScriptValue::Kind::Tuple) return item.items;
  if (!item.known.isList() && !item.known.isTuple()) return std::nullopt;
  ScriptValues members;
  for (IValue& member : items_of(item.known)) members.push_back(ScriptValue::of(std::move(member)));
  return members;
}

/// Of a size, or of a constant that tracing made from a Python integer.
std::optional<ScriptValue> integer_in(const ScriptValue& item, const jit::Value& value) {
  if (item.kind == ScriptValue::Kind::Size) return item.items[0];
  if (kind_of(item) == TypeKind::Int) return item;
  if (value.node()->kind() != prim::Constant || !item.known.isTensor()) return std::nullopt;
  const at::Tensor& tensor = item.known.toTensor();
  if (tensor.dim() != 0 || tensor.scalar_type() != c10::kLong || !is_only_read(value)) return std::nullopt;
  return ScriptValue::of(tensor.item());
}

std::vector<aten::Type> types_of(c10::ArrayRef<jit::Value*> values) {
  std::vector<aten::Type> types;
  for (const jit::Value* value : values) types.push_back(host_type(*value->type()));
  return types;
}

ScriptValues items_in(RegionWriter& scope, const aten::Values& values) {
  ScriptValues items;
  for (aten::Value value : values) items.push_back(ScriptValue::of(scope, value));
  return items;
}

/// Evaluates an operator on constants, where that reads no tensor and makes nothing that has identity.
std::optional<ScriptValue> fold(jit::Node& node, const jit::Operator& callee, const ScriptValues& inputs) {
  const c10::Symbol kind = node.kind();
  const bool compares_identity = kind == c10::aten::__is__ || kind == c10::aten::__isnot__;
  if (compares_identity) {
    if (kind_of(inputs[0]) == TypeKind::Tensor && is_same(inputs[0], inputs[1]))
      return ScriptValue::of(kind == c10::aten::__is__);
    const TypeKind left = kind_of(inputs[0]), right = kind_of(inputs[1]);
    if (is_definite(left) && is_definite(right) && (left == TypeKind::None || right == TypeKind::None))
      return ScriptValue::of((left == right) == (kind == c10::aten::__is__));
  }
  if (callee.isC10Op() || inputs.empty() || node.outputs().size() != 1 || callee.schema().is_mutable() ||
      node.hasSideEffects() || !std::ranges::all_of(inputs, &ScriptValue::if_known)) {
    return std::nullopt;
  }
  Stack stack;
  for (const ScriptValue& input : inputs) stack.push_back(input.known);
  const bool looks_inside =
      (kind == c10::aten::__getitem__ || kind == c10::aten::len) && !stack[0].isTensor();
  const bool is_arithmetic =
      is_scalar(host_type(*node.output()->type()).kind) && std::ranges::all_of(stack, is_plain_data);
  if (!compares_identity && !looks_inside && !is_arithmetic) return std::nullopt;
  if (callee.schema().is_vararg()) stack.emplace_back(std::ssize(stack));
  try {
    callee.getOperation()(stack);
  } catch (const std::exception&) {
    // It raises when, and if, the program gets there.
    return std::nullopt;
  }
  return ScriptValue::of(std::move(stack.at(0)));
}

/// One pass over the module's methods.
class Importer {
 public:
  Importer(Imported& imported, ModuleState& state) : state_(state), emitter_(imported, state) {}

  aten::Region import_method(jit::Function& method, const IValue& module);

 private:
  /// One inlined call of a function.
  struct Frame {
    Origin origin;
    std::unordered_map<const jit::Value*, ScriptValue> items;
  };
  /// A node that is being imported.
  struct Site {
    RegionWriter& scope;
    Frame& frame;
    jit::Node& node;
    ScriptValues inputs;
    Origin origin;

    aten::Op op(Opcode opcode, aten::Values operands = {}) const {
      return {.opcode = opcode,
              .operands = std::move(operands),
              .attributes = {.modules = aten::ModuleStack(origin.modules)},
              .location = origin.location};
    }
    ScriptValues append(aten::Op op) const {
      return items_in(scope, scope.append(std::move(op), types_of(node.outputs())));
    }
  };

  ScriptValues import_block(RegionWriter& scope, Frame& frame, jit::Block& block, ScriptValues arguments);
  ScriptValues import_node(Site& site);
  ScriptValues import_if(Site& site);
  ScriptValues import_loop(Site& site);
  ScriptValues import_call(Site& site, jit::Function* callee, ScriptValues arguments);
  ScriptValues import_method_call(Site& site, const std::string& name, ScriptValues arguments);
  ScriptValues import_attribute(Site& site);
  ScriptValues import_unpack(Site& site, size_t count, const c10::TypePtr& type);
  ScriptValues import_instance_test(Site& site);
  std::optional<ScriptValue> import_size_arithmetic(Site& site);
  ScriptValues import_operator(Site& site);
  /// Leaves the node to TorchScript. Unless `literal` describes it, the program cannot be stored.
  ScriptValues import_whole(Site& site, std::optional<aten::Literal::List> literal = std::nullopt);
  aten::Values use(RegionWriter& scope, std::span<const ScriptValue> items);

  ModuleState& state_;
  Emitter emitter_;
  int depth_ = 0;
};

aten::Region Importer::import_method(jit::Function& method, const IValue& module) {
  method.ensure_defined();
  jit::Graph& graph = *jit::toGraphFunction(method).graph();
  RegionWriter scope;
  ScriptValues arguments = {ScriptValue::of(module)};
  for (aten::Type& type : types_of(graph.inputs().slice(1)))
    arguments.push_back(ScriptValue::of(scope, scope.add_parameter(std::move(type))));
  Frame frame{.origin = {.modules = {state_.modules().front()}}};
  const ScriptValues results = import_block(scope, frame, *graph.block(), std::move(arguments));
  // Callers get copies of lists and dicts.
  return scope.close({}, {emitter_.read(scope, results.at(0))});
}

aten::Values Importer::use(RegionWriter& scope, std::span<const ScriptValue> items) {
  aten::Values values;
  for (const ScriptValue& item : items) values.push_back(emitter_.use(scope, item));
  return values;
}

ScriptValues Importer::import_block(RegionWriter& scope, Frame& frame, jit::Block& block,
                                    ScriptValues arguments) {
  if (++depth_ > kDeepestNesting)
    fail(Code::ResourceExhausted, "the module's blocks and calls nest more than ", kDeepestNesting, " deep");
  for (size_t i = 0; i < arguments.size(); ++i) frame.items[block.inputs().at(i)] = std::move(arguments[i]);
  for (jit::Node* node : block.nodes()) {
    Site site{scope, frame, *node};
    if (node->kind() != prim::Constant) site.origin = origin_of(*node, frame.origin);
    for (const jit::Value* input : node->inputs()) {
      if (input->type()->kind() != c10::TypeKind::FunctionType) site.inputs.push_back(frame.items.at(input));
    }
    ScriptValues results = import_node(site);
    if (scope.has_raised()) break;
    for (size_t i = 0; i < node->outputs().size(); ++i)
      frame.items[node->output(i)] = std::move(results.at(i));
  }
  --depth_;
  ScriptValues results;
  for (const jit::Value* output : block.outputs())
    results.push_back(scope.has_raised() ? ScriptValue{.type = output->type()} : frame.items.at(output));
  return results;
}

ScriptValues Importer::import_node(Site& site) {
  jit::Node& node = site.node;
  const ScriptValues& inputs = site.inputs;
  switch (node.kind()) {
    case prim::Constant: return {ScriptValue::of(jit::toIValue(node.output()).value_or(IValue()))};
    case prim::Uninitialized: return {ScriptValue{.type = node.output()->type()}};
    case prim::If: return import_if(site);
    case prim::Loop: return import_loop(site);
    case prim::RaiseException: {
      const ScriptValue raised[] = {inputs.at(0), inputs.size() > 1 ? inputs[1] : ScriptValue::of(IValue())};
      return site.append(site.op(Opcode::Raise, use(site.scope, raised)));
    }
    case prim::CallFunction:
      return import_call(site, node.input(0)->type()->expectRef<c10::FunctionType>().function(), inputs);
    case prim::CallMethod: return import_method_call(site, node.s(c10::attr::name), inputs);
    case prim::Enter: return import_method_call(site, "__enter__", inputs);
    case prim::Exit:
      return import_method_call(
          site, "__exit__",
          {inputs.at(0), ScriptValue::of(IValue()), ScriptValue::of(IValue()), ScriptValue::of(IValue())});
    case prim::GetAttr:
    case prim::SetAttr: return import_attribute(site);
    case prim::CreateObject: {
      const auto& type = node.output()->type()->expectRef<c10::ClassType>();
      aten::Literal::List details = {{name_of(type)}};
      for (size_t slot = 0; slot < type.numAttributes(); ++slot)
        details.push_back({type.getAttributeName(slot)});
      return import_whole(site, std::move(details));
    }
    case prim::ListConstruct:
    case prim::DictConstruct:
      return {ScriptValue::of(
          site.scope, emitter_.make_container(site.scope, node.output()->type(), use(site.scope, inputs)))};
    case prim::TupleConstruct:
      return {ScriptValue{.kind = ScriptValue::Kind::Tuple, .type = node.output()->type(), .items = inputs}};
    case prim::ListUnpack:
    case prim::TupleUnpack: return import_unpack(site, node.outputs().size(), node.input()->type());
    case prim::TupleIndex:
    case prim::TupleSlice: {
      if (node.kind() == prim::TupleIndex && !inputs[1].known.isInt()) break;
      const c10::TypePtr& type = node.input(0)->type();
      const int64_t count = std::ssize(type->containedTypes());
      const ScriptValues members = import_unpack(site, count, type);
      if (node.kind() == prim::TupleSlice) {
        const ScriptValues kept(members.begin() + node.i(c10::attr::beg),
                                members.begin() + node.i(c10::attr::end));
        return {ScriptValue{.kind = ScriptValue::Kind::Tuple, .type = node.output()->type(), .items = kept}};
      }
      const int64_t position = inputs[1].known.toInt();
      if (position < -count || position >= count) break;
      return {members[position < 0 ? position + count : position]};
    }
    case prim::unchecked_cast:
    case prim::unchecked_unwrap_optional:
      if (inputs[0].if_known() || is_definite(kind_of(inputs[0]))) return inputs;
      break;
    // TorchScript's interpreter does these itself.
    case c10::aten::wait:
    case prim::awaitable_wait: return import_whole(site);
    case prim::isinstance: return import_instance_test(site);
    case prim::NumToTensor:
      if (kind_of(inputs[0]) == TypeKind::Int && is_only_read(*node.output()))
        return {ScriptValue::size(inputs[0])};
      break;
    case c10::aten::Int:
    case c10::aten::ScalarImplicit:
      if (inputs[0].kind == ScriptValue::Kind::Size) return inputs[0].items;
      break;
    case c10::aten::add:
    case c10::aten::sub:
    case c10::aten::rsub:
    case c10::aten::neg:
    case c10::aten::mul:
    case c10::aten::div:
    case c10::aten::floor_divide:
    case c10::aten::remainder:
      if (std::optional<ScriptValue> size = import_size_arithmetic(site)) return {std::move(*size)};
      break;
    default: break;
  }
  return import_operator(site);
}

ScriptValues Importer::import_if(Site& site) {
  const ScriptValue& condition = site.inputs[0];
  const auto blocks = site.node.blocks();
  if (condition.if_known())
    return import_block(site.scope, site.frame, *blocks[condition.known.toBool() ? 0 : 1], {});

  RegionWriter then(&site.scope), otherwise(&site.scope);
  ScriptValues results = import_block(then, site.frame, *blocks[0], {});
  const ScriptValues others = import_block(otherwise, site.frame, *blocks[1], {});
  aten::Values then_results, other_results;
  std::vector<aten::Type> types;
  Dims chosen;
  for (size_t i = 0; i < results.size(); ++i) {
    if (is_same(results[i], others[i])) continue;
    if (is_known_to_be(results[i], true) && is_known_to_be(others[i], false)) {
      results[i] = condition;
      continue;
    }
    chosen.push_back(i);
    then_results.push_back(emitter_.use(then, results[i]));
    other_results.push_back(emitter_.use(otherwise, others[i]));
    // Inlining may have shown that what is declared optional is there on both sides.
    const aten::Type& type = then.type(then_results.back());
    types.push_back(type == otherwise.type(other_results.back()) ? type
                                                                 : host_type(*site.node.output(i)->type()));
  }
  if (chosen.empty() && then.is_empty() && otherwise.is_empty()) return results;

  const aten::Values captures = RegionWriter::joint_captures(then, otherwise);
  aten::Op op = site.op(Opcode::If, {emitter_.use(site.scope, condition)});
  op.operands.insert(op.operands.end(), captures.begin(), captures.end());
  op.regions.push_back(then.close(captures, std::move(then_results)));
  op.regions.push_back(otherwise.close(captures, std::move(other_results)));
  const aten::Values made = site.scope.append(std::move(op), std::move(types));
  for (size_t i = 0; i < made.size(); ++i) results[chosen[i]] = ScriptValue::of(site.scope, made[i]);
  return results;
}

ScriptValues Importer::import_loop(Site& site) {
  aten::Op op = site.op(Opcode::Loop, use(site.scope, site.inputs));
  jit::Block& block = *site.node.blocks()[0];
  RegionWriter body(&site.scope);
  ScriptValues parameters;
  for (aten::Type& type : types_of(block.inputs()))
    parameters.push_back(ScriptValue::of(body, body.add_parameter(std::move(type))));
  aten::Values results = use(body, import_block(body, site.frame, block, std::move(parameters)));
  op.operands.insert(op.operands.end(), body.captures().begin(), body.captures().end());
  op.regions.push_back(body.close(body.captures(), std::move(results)));
  return site.append(std::move(op));
}

ScriptValues Importer::import_call(Site& site, jit::Function* callee, ScriptValues arguments) {
  if (!callee || !callee->isGraphFunction()) {
    if (site.node.kind() != prim::Enter && site.node.kind() != prim::Exit) return import_whole(site);
    fail(Code::Unimplemented, describe(site.op(Opcode::Call)),
         ": a `with` on a C++ class cannot be imported");
  }
  callee->ensure_defined();
  Frame frame{.origin = site.origin};
  return import_block(site.scope, frame, *jit::toGraphFunction(*callee).graph()->block(),
                      std::move(arguments));
}

ScriptValues Importer::import_method_call(Site& site, const std::string& name, ScriptValues arguments) {
  const IValue& self = arguments.at(0).known;
  const c10::ClassTypePtr type =
      self.isObject() ? self.toObjectRef().type() : site.node.input(0)->type()->cast<c10::ClassType>();
  if (self.isModule()) {
    std::string path = state_.path_of(self.toObjectRef());
    if (path != site.origin.modules.back().first)
      site.origin.modules.emplace_back(std::move(path), name_of(*type));
  }
  return import_call(site, type ? type->findMethod(name) : nullptr, std::move(arguments));
}

ScriptValues Importer::import_attribute(Site& site) {
  const std::string& name = site.node.s(c10::attr::name);
  const IValue& owner = site.inputs[0].known;
  if (!owner.isObject()) {
    const int64_t slot = site.node.input(0)->type()->expectRef<c10::ClassType>().getAttributeSlot(name);
    return import_whole(site, aten::Literal::List{{name}, {slot}});
  }
  const AttributeSlot slot{owner.toObject(), owner.toObjectRef().type()->getAttributeSlot(name)};
  const IValue* fixed = state_.assume(slot);
  if (site.node.kind() == prim::GetAttr)
    return {fixed ? ScriptValue::of(*fixed)
                  : ScriptValue::of(site.scope, emitter_.get_state(site.scope, slot, site.op(Opcode::Call)))};
  // `self.total += x` writes a buffer in place and then assigns it to itself.
  if (fixed && is_known_to_be(site.inputs[1], *fixed)) return {};
  state_.mark_as_state(slot);
  emitter_.set_state(site.scope, slot, site.inputs[1], site.op(Opcode::Call));
  return {};
}

ScriptValues Importer::import_unpack(Site& site, size_t count, const c10::TypePtr& type) {
  if (std::optional<ScriptValues> members = members_of(site.inputs[0]); members && members->size() == count)
    return *members;
  std::vector<aten::Type> types = host_type(*type).members;
  if (type->kind() == c10::TypeKind::ListType) types.assign(count, aten::Type(types[0]));
  return items_in(site.scope,
                  site.scope.append(site.op(Opcode::Unpack, {emitter_.borrow(site.scope, site.inputs[0])}),
                                    std::move(types)));
}

ScriptValues Importer::import_instance_test(Site& site) {
  const ScriptValue& tested = site.inputs[0];
  const std::vector<c10::TypePtr>& candidates = site.node.tys(c10::attr::types);
  const TypeKind kind = kind_of(tested);
  if (tested.if_known() || kind == TypeKind::Tensor || (is_scalar(kind) && is_definite(kind))) {
    const c10::TypePtr type = tested.if_known() ? tested.known.type() : torch_type({kind});
    return {ScriptValue::of(std::ranges::any_of(
        candidates, [&](const c10::TypePtr& candidate) { return type->isSubtypeOf(*candidate); }))};
  }
  aten::Literal::List annotations;
  for (const c10::TypePtr& candidate : candidates) {
    if (*torch_type(host_type(*candidate)) != *candidate) return import_whole(site);
    annotations.push_back({candidate->annotation_str()});
  }
  return import_whole(site, std::move(annotations));
}

std::optional<ScriptValue> Importer::import_size_arithmetic(Site& site) {
  const jit::Node& node = site.node;
  const ScriptValues& inputs = site.inputs;
  if (!std::ranges::count(inputs, ScriptValue::Kind::Size, &ScriptValue::kind) ||
      !is_only_read(*node.output()))
    return std::nullopt;
  const auto call = [&](std::string_view name, const ScriptValue& a, const ScriptValue& b) {
    aten::Op op = site.op(Opcode::Call, {emitter_.read(site.scope, a), emitter_.read(site.scope, b)});
    op.attributes.name = cat(name, ".int");
    op.attributes.argument_names = {"a", "b"};
    op.attributes.aliasing.emplace();
    return ScriptValue::of(site.scope, site.scope.append(std::move(op), {{TypeKind::Int}})[0]);
  };
  const ScriptValue zero = ScriptValue::of(int64_t{0});
  const auto negate = [&](const ScriptValue& a) { return call("aten::sub", zero, a); };
  const auto quotient = [&](const ScriptValue& a, const ScriptValue& b) {
    return call("aten::floordiv", a, b);
  };

  const std::optional<ScriptValue> left = integer_in(inputs[0], *node.input(0));
  if (left && node.kind() == c10::aten::neg && inputs.size() == 1) return ScriptValue::size(negate(*left));
  const std::optional<ScriptValue> right =
      inputs.size() > 1 ? integer_in(inputs[1], *node.input(1)) : std::nullopt;
  if (!left || !right || inputs.size() > 3) return std::nullopt;
  if (node.kind() == c10::aten::div) {
    if (inputs.size() < 3 || !inputs[2].known.isString()) return std::nullopt;
    const std::string& rounding = inputs[2].known.toStringRef();
    if (rounding != "floor" && rounding != "trunc") return std::nullopt;
    const ScriptValue floor = quotient(*left, *right);
    if (rounding == "floor") return ScriptValue::size(floor);
    const ScriptValue ceiling = negate(quotient(negate(*left), *right));
    return ScriptValue::size(call("prim::max", floor, call("prim::min", ceiling, zero)));
  }
  if (inputs.size() == 3 && !is_known_to_be(inputs[2], 1)) return std::nullopt;
  if (node.kind() == c10::aten::floor_divide) return ScriptValue::size(quotient(*left, *right));
  if (node.kind() == c10::aten::rsub) return ScriptValue::size(call("aten::sub", *right, *left));
  return ScriptValue::size(call(node.kind().toQualString(), *left, *right));
}

ScriptValues Importer::import_operator(Site& site) {
  jit::Node& node = site.node;
  const jit::Operator* callee = node.maybeOperator();
  if (!callee || !(callee->hasOperation() || node.kind() == prim::tolist)) return import_whole(site);
  if (callee->hasOperation()) {
    if (std::optional<ScriptValue> folded = fold(node, *callee, site.inputs)) return {std::move(*folded)};
  }

  const c10::FunctionSchema& schema = callee->schema();
  aten::Op op = site.op(Opcode::Call);
  std::vector<const IValue*> known;
  for (size_t i = 0; i < site.inputs.size(); ++i) {
    const ScriptValue& input = site.inputs[i];
    known.push_back(input.if_known());
    op.operands.push_back(only_reads(*callee, i) ? emitter_.borrow(site.scope, input)
                                                 : emitter_.use(site.scope, input));
    if (!schema.is_vararg()) op.attributes.argument_names.push_back(schema.arguments().at(i).name());
  }
  op.attributes.name = name_of(schema);
  op.attributes.aliasing = aliasing_of(node, *callee, known);
  ScriptValues results = site.append(std::move(op));
  // An in-place operator returns its first argument.
  const bool is_in_place =
      callee->isC10Op() && schema.name().ends_with('_') && schema.is_mutable({c10::SchemaArgType::input, 0});
  if (is_in_place && results.size() == 1 && site.inputs[0].known.isTensor()) return {site.inputs[0]};
  return results;
}

ScriptValues Importer::import_whole(Site& site, std::optional<aten::Literal::List> literal) {
  aten::Op op = site.op(Opcode::Call, use(site.scope, site.inputs));
  op.attributes.name = site.node.kind().toQualString();
  if (literal)
    op.attributes.literal = {std::move(*literal)};
  else
    emitter_.forbid_storing(cat(describe(op), " runs only in the module itself"));
  emitter_.bind(op, run_alone(site.node));
  return site.append(std::move(op));
}

}  // namespace

Imported import_module(const c10::intrusive_ptr<c10::ivalue::Object>& module) {
  ModuleState state(module);
  for (;;) {
    Imported imported{.modules = state.modules()};
    Importer importer(imported, state);
    for (jit::Function* method : module->type()->methods()) {
      if (method->name() == "__getstate__" || method->name() == "__setstate__") continue;
      imported.program.methods.push_back({method->name(), importer.import_method(*method, module)});
      imported.schemas.push_back(method->getSchema());
    }
    if (std::optional<Assumptions> assumptions = state.take_assumptions()) {
      imported.assumptions = std::move(*assumptions);
      return imported;
    }
  }
}

}  // namespace ferrule::bridge
