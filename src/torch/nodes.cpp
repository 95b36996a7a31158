#include "torch/nodes.h"

#include <torch/csrc/jit/runtime/interpreter.h>

#include <algorithm>

#include "base/error.h"

namespace ferrule::bridge {
namespace {

bool is_pytorchs(std::string_view file) {
  constexpr std::string_view kParts[] = {"/torch/nn/",       "/torch/ao/",           "/torch/jit/",
                                         "/torch/autograd/", "/torch/functional.py", "/torch/_"};
  return std::ranges::any_of(kParts, [&](std::string_view part) { return file.find(part) != file.npos; });
}

void offer_line(Origin& origin, std::string_view file, std::string_view line) {
  // Some of TorchScript's built-in functions are compiled from strings.
  if (origin.location && file == "<string>") return;
  const bool is_users = !is_pytorchs(file);
  if (origin.is_users && !is_users) return;
  origin.location = std::make_shared<const std::string>(cat(file, ':', line));
  origin.is_users = is_users;
}

/// The source of a traced node is Python's stack, innermost first, in lines like "model.py(12): forward".
bool offer_traced_stack(Origin& origin, std::string_view text) {
  bool is_stack = false;
  while (!text.empty()) {
    const std::string_view frame = text.substr(0, text.find('\n'));
    const size_t close = frame.rfind("): "), open = frame.rfind('(', close);
    if (close == frame.npos || open == frame.npos || frame.find_first_not_of("0123456789", open + 1) != close)
      break;
    const std::string_view file = frame.substr(0, open);
    if (!is_stack || !is_pytorchs(file)) offer_line(origin, file, frame.substr(open + 1, close - open - 1));
    is_stack = true;
    if (!is_pytorchs(file) || frame.ends_with("trace_module")) break;
    text.remove_prefix(std::min(frame.size() + 1, text.size()));
  }
  return is_stack;
}

void offer_range(Origin& origin, const jit::SourceRange& written) {
  if (!written.source()) return;
  // A loaded module's code is generated, and points back at what the user wrote.
  const jit::SourceRange range = written.findSourceRangeThatGenerated().value_or(written);
  const auto place = range.source() ? range.file_line_col() : std::nullopt;
  if (!place || (range.start() == 0 && offer_traced_stack(origin, range.source()->text_str().str()))) return;
  offer_line(origin, std::get<0>(*place), cat(std::get<1>(*place)));
}

bool has_identity(const c10::Type& type) {
  using enum aten::Type::Kind;
  const aten::Type::Kind kind = host_type(type).kind;
  if (kind != Optional && kind != Tuple)
    return kind == Tensor || kind == List || kind == Dict || kind == Object || kind == Any;
  return std::ranges::any_of(type.containedTypes(),
                             [](const c10::TypePtr& item) { return has_identity(*item); });
}

/// Whether it may be or hold a tensor, or hold something else that has identity.
bool may_share(const c10::Type& type) {
  if (type.kind() != c10::TypeKind::ListType && type.kind() != c10::TypeKind::DictType)
    return has_identity(type);
  return std::ranges::any_of(type.containedTypes(),
                             [](const c10::TypePtr& item) { return has_identity(*item); });
}

bool is_written(const c10::AliasInfo* info) {
  return info && (info->isWrite() ||
                  std::ranges::any_of(info->containedTypes(),
                                      [](const c10::AliasInfo& item) { return is_written(&item); }));
}

bool is_in_set(const c10::AliasInfo& info, c10::Symbol set) {
  return info.beforeSets().contains(set) ||
         std::ranges::any_of(info.containedTypes(),
                             [&](const c10::AliasInfo& item) { return is_in_set(item, set); });
}

bool share_a_set(const c10::AliasInfo* a, const c10::AliasInfo* b) {
  if (!a || !b) return false;
  return std::ranges::any_of(a->beforeSets(), [&](c10::Symbol set) { return is_in_set(*b, set); }) ||
         std::ranges::any_of(a->containedTypes(),
                             [&](const c10::AliasInfo& item) { return share_a_set(&item, b); });
}

/// Whether a result may be or hold any operand, whatever the schema says. That goes for operators on
/// containers, and for those written in terms of others, such as `type_as` and `atleast_2d`, unless the table
/// of converters knows better.
bool may_return_operands(const jit::Operator& callee) {
  if (!callee.isC10Op()) return true;
  if (callee.schema().hasAnyAliasInfo() || aten::find_operator(name_of(callee.schema()))) return false;
  const auto handle = c10::Dispatcher::singleton().findOp(callee.schema().operator_name());
  return handle && handle->hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd);
}

bool has_dropout_off(const c10::FunctionSchema& schema, const std::vector<const IValue*>& known) {
  for (size_t i = 0; i < std::min(schema.arguments().size(), known.size()); ++i) {
    const std::string& name = schema.arguments()[i].name();
    const bool is_switch = name == "train" || name == "training" || name == "dropout_p";
    if (is_switch && known[i] && known[i]->isScalar() && !known[i]->toScalar().toBool()) return true;
  }
  return false;
}

}  // namespace

std::string name_of(const c10::FunctionSchema& schema) {
  return schema.overload_name().empty() ? schema.name() : cat(schema.name(), '.', schema.overload_name());
}

Origin origin_of(const jit::Node& node, Origin caller) {
  if (const auto inlined = node.callstack()) {
    for (const auto& [function, call_site, module] : (*inlined)->vec()) {
      offer_range(caller, call_site);
      if (!module || !module->class_type() || module->instance_name() == "SELF") continue;
      const std::string outer = caller.modules.empty() ? "" : caller.modules.back().first;
      caller.modules.emplace_back(cat(outer, outer.empty() ? "" : ".", module->instance_name()),
                                  name_of(*module->class_type()));
    }
  }
  offer_range(caller, node.sourceRange());
  return caller;
}

std::optional<aten::Aliasing> aliasing_of(const jit::Node& node, const jit::Operator& callee,
                                          const std::vector<const IValue*>& known) {
  const c10::FunctionSchema& schema = callee.schema();
  const std::vector<c10::Argument>& arguments = schema.arguments();
  const size_t count = node.inputs().size();
  const auto info = [&](size_t position) {
    return position < arguments.size() ? arguments[position].alias_info() : nullptr;
  };
  const bool is_conservative = schema.aliasAnalysis() == c10::AliasAnalysisKind::CONSERVATIVE;
  if (is_conservative && std::ranges::any_of(node.inputs(), [](const jit::Value* input) {
        return has_identity(*input->type());
      }))
    return std::nullopt;

  aten::Aliasing aliasing;
  for (size_t i = 0; i < count; ++i) {
    if (is_written(info(i))) aliasing.written.push_back(i);
  }
  const bool returns_operands = may_return_operands(callee);
  for (size_t result = 0; result < node.outputs().size(); ++result) {
    const c10::Type& type = *node.outputs()[result]->type();
    const c10::AliasInfo* own =
        result < schema.returns().size() ? schema.returns()[result].alias_info() : nullptr;
    Dims& sources = aliasing.sources.emplace_back();
    for (size_t i = 0; i < count && has_identity(type); ++i) {
      const c10::Type& operand = *node.inputs()[i]->type();
      const bool is_passed_on =
          may_share(operand) && (may_share(type) || operand.kind() != c10::TypeKind::TensorType);
      // `append` and `+=` return the very list that they write.
      const bool is_same_list = !callee.isC10Op() && contains(aliasing.written, i);
      if (share_a_set(own, info(i)) || is_same_list || (returns_operands && is_passed_on))
        sources.push_back(i);
    }
  }
  const bool is_custom = !node.kind().is_aten() && !node.kind().is_prim();
  aliasing.has_side_effects = is_conservative || is_custom || node.hasSideEffects() ||
                              (node.isNondeterministic() && !has_dropout_off(schema, known)) ||
                              (node.outputs().empty() && aliasing.written.empty());
  return aliasing;
}

bool only_reads(const jit::Operator& callee, size_t position) {
  const c10::FunctionSchema& schema = callee.schema();
  if (schema.aliasAnalysis() == c10::AliasAnalysisKind::CONSERVATIVE) return false;
  if (position >= schema.arguments().size()) return true;
  const c10::Argument& argument = schema.arguments()[position];
  const aten::Type type = host_type(*argument.type());
  const bool is_generic =
      (type.kind == aten::Type::Kind::Optional ? type.members[0] : type).kind == aten::Type::Kind::Any;
  return !is_generic && !is_written(argument.alias_info());
}

bool is_only_read(const jit::Value& tensor) {
  return std::ranges::all_of(tensor.uses(), [](const jit::Use& use) {
    const c10::FunctionSchema* schema = use.user->kind().is_aten() ? use.user->maybeSchema() : nullptr;
    return schema && use.offset < schema->arguments().size() && !schema->arguments()[use.offset].alias_info();
  });
}

Operation run_alone(jit::Node& node) {
  if (!node.blocks().empty())
    fail(Code::Unimplemented, "TorchScript's ", node.kind().toQualString(), " cannot be imported");
  const auto graph = std::make_shared<jit::Graph>();
  std::vector<jit::Value*> inputs;
  for (jit::Value* input : node.inputs()) {
    const bool is_function = input->type()->kind() == c10::TypeKind::FunctionType;
    inputs.push_back(is_function ? graph->appendNode(graph->createClone(input->node(), nullptr))->output()
                                 : graph->addInput()->setType(input->type()));
  }
  size_t next = 0;
  jit::Node* copy = graph->appendNode(graph->createClone(&node, [&](jit::Value*) { return inputs[next++]; }));
  for (jit::Value* output : copy->outputs()) graph->registerOutput(output);
  return [code = jit::Code(graph, node.kind().toQualString())](Stack& stack) {
    jit::InterpreterState(code).run(stack);
  };
}

}  // namespace ferrule::bridge
