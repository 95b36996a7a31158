#include "torch/operators.h"

#include <ATen/ScalarOps.h>
#include <torch/csrc/jit/api/compilation_unit.h>
#include <torch/csrc/jit/mobile/type_parser.h>
#include <torch/csrc/jit/runtime/operator.h>

#include <algorithm>
#include <atomic>

#include "aten/names.h"
#include "base/error.h"

namespace ferrule::bridge {
namespace {

/// An exported program spells arguments as Python does, which the boxed operators do not accept.
void coerce(IValue& value, const c10::Type& type) {
  switch (type.kind()) {
    case c10::TypeKind::TensorType:
      if (value.isScalar()) value = at::native::wrapped_scalar_tensor(value.toScalar());
      return;
    case c10::TypeKind::FloatType:
      if (value.isInt() || value.isBool()) value = value.toScalar().toDouble();
      return;
    case c10::TypeKind::IntType:
      if (value.isBool()) value = int64_t{value.toBool()};
      return;
    case c10::TypeKind::BoolType:
      if (value.isInt()) value = value.toInt() != 0;
      return;
    case c10::TypeKind::DeviceObjType:
      if (value.isString()) value = c10::Device(value.toStringRef());
      return;
    case c10::TypeKind::OptionalType:
      if (!value.isNone()) coerce(value, *type.containedType(0));
      return;
    case c10::TypeKind::ListType: {
      const c10::TypePtr& item_type = type.containedTypes()[0];
      if (item_type->hasFreeVariables() || item_type->kind() == c10::TypeKind::AnyType) return;
      if (!value.isTuple() && (!value.isList() || value.toList().elementType()->kind() == item_type->kind()))
        return;
      Stack items = items_of(value);
      for (IValue& item : items) coerce(item, *item_type);
      value = make_container(c10::ListType::create(item_type), std::move(items));
      return;
    }
    default: return;
  }
}

/// Calls an operator that has a schema.
class SchemaCall {
 public:
  SchemaCall(std::shared_ptr<torch::jit::Operator> callee, const aten::Op& call)
      : callee_(std::move(callee)), operation_(callee_->getOperation()) {
    const std::vector<c10::Argument>& arguments = schema().arguments();
    const std::vector<std::string>& names = call.attributes.argument_names;
    if (schema().is_vararg()) return;
    for (size_t i = 0; i < arguments.size(); ++i) {
      // An operand without a name is positional.
      const size_t position = names.empty() || (i < names.size() && names[i].empty())
                                  ? i
                                  : std::ranges::find(names, arguments[i].name()) - names.begin();
      const bool is_given = position < call.operands.size();
      if (!is_given && !arguments[i].default_value())
        fail(Code::InvalidArgument, describe(call), " lacks the argument ", arguments[i].name());
      sources_.push_back(is_given ? static_cast<int64_t>(position) : -1);
    }
    if (std::ssize(sources_) - std::ranges::count(sources_, -1) != std::ssize(call.operands))
      fail(Code::InvalidArgument, describe(call), ": the arguments ", names, " do not fit ",
           toString(schema()));
    is_in_order_ = sources_ == sequence(0, std::ssize(sources_));
  }

  void operator()(Stack& stack) {
    const std::vector<c10::Argument>& arguments = schema().arguments();
    if (!is_in_order_) {
      Stack given = std::exchange(stack, {});
      stack.reserve(sources_.size());
      for (size_t i = 0; i < sources_.size(); ++i)
        stack.push_back(sources_[i] < 0 ? c10::IValue(*arguments[i].default_value())
                                        : std::move(given[sources_[i]]));
    }
    for (size_t i = 0; i < sources_.size(); ++i) {
      if (arguments[i].N() && stack[i].isInt()) stack[i] = Dims(*arguments[i].N(), stack[i].toInt());
      coerce(stack[i], *arguments[i].type());
    }
    if (schema().is_vararg() && callee_->hasOperation()) stack.emplace_back(std::ssize(stack));
    operation_(stack);
  }

 private:
  const c10::FunctionSchema& schema() const { return callee_->schema(); }

  std::shared_ptr<torch::jit::Operator> callee_;
  torch::jit::Operation operation_;
  /// For each argument, the position of its operand, or -1 for its default.
  Dims sources_;
  bool is_in_order_ = true;
};

/// Null where there is none, or it needs a node of TorchScript's own graph.
std::shared_ptr<torch::jit::Operator> find_operator(const std::string& name) {
  const size_t dot = name.find('.');
  const std::string overload =
      dot == std::string::npos || name.ends_with(".default") ? "" : name.substr(dot + 1);
  if (name.find("::") > dot || name.find("::") == std::string::npos) return nullptr;
  for (const auto& candidate :
       torch::jit::getAllOperatorsFor(c10::Symbol::fromQualString(name.substr(0, dot)))) {
    // `tolist` is made from a node, but never looks at it.
    if (candidate->schema().overload_name() == overload &&
        (candidate->hasOperation() || name == "prim::tolist"))
      return candidate;
  }
  return nullptr;
}

const aten::Literal::List& details_of(const aten::Op& call) {
  const auto* details = std::get_if<aten::Literal::List>(&call.attributes.literal.value);
  if (!details || details->empty()) fail(Code::InvalidArgument, describe(call), " lacks its literal");
  return *details;
}

template <typename T>
const T& detail(const aten::Op& call, size_t position) {
  const aten::Literal::List& details = details_of(call);
  const T* found = position < details.size() ? std::get_if<T>(&details[position].value) : nullptr;
  if (!found) fail(Code::InvalidArgument, describe(call), " has a malformed literal");
  return *found;
}

Operation attribute_operation(const aten::Region& region, const aten::Op& call,
                              StoredAttributes& attributes) {
  std::optional<IValue>& attribute = attributes[detail<std::string>(call, 0)];
  if (call.attributes.name == kSetAttribute) return [&attribute](Stack& stack) { attribute = stack.at(0); };
  if (details_of(call).size() > 1 && !call.results.empty())
    attribute = from_literal(details_of(call)[1], region.type(call.result()));
  return [&attribute](Stack& stack) {
    if (!attribute) attribute = stack.at(0);
    stack = {*attribute};
  };
}

Operation slot_operation(const aten::Op& call) {
  const int64_t slot = detail<int64_t>(call, 1);
  if (call.attributes.name == "prim::GetAttr")
    return [slot](Stack& stack) { stack = {stack.at(0).toObjectRef().slots().at(slot)}; };
  return [slot](Stack& stack) {
    c10::ivalue::Object& object = *stack.at(0).toObject();
    TORCH_CHECK(slot >= 0 && slot < std::ssize(object.slots()), "the object has no slot ", slot);
    object.setSlot(slot, stack.at(1));
  };
}

/// The stored program holds all that the class's methods do, so a class without any will serve.
Operation creation(const aten::Op& call) {
  const auto unit = std::make_shared<torch::jit::CompilationUnit>();
  const c10::StrongTypePtr type(
      unit, c10::ClassType::create(c10::QualifiedName(detail<std::string>(call, 0)), unit));
  const size_t slots = details_of(call).size() - 1;
  return [type, slots](Stack& stack) { stack = {c10::ivalue::Object::create(type, slots)}; };
}

Operation instance_test(const aten::Op& call) {
  std::vector<c10::TypePtr> types;
  for (size_t i = 0; i < details_of(call).size(); ++i)
    types.push_back(c10::parseType(detail<std::string>(call, i)));
  return [types](Stack& stack) {
    const c10::TypePtr found = stack.at(0).type();
    stack = {std::ranges::any_of(types, [&](const c10::TypePtr& type) { return found->isSubtypeOf(*type); })};
  };
}

Operation warning() {
  return [has_warned = std::make_shared<std::atomic<bool>>()](Stack& stack) {
    if (has_warned->exchange(true)) return;
    TORCH_WARN(stack.at(0).toStringRef());
  };
}

}  // namespace

Operation container_maker(c10::TypePtr type) {
  return [type = std::move(type)](Stack& stack) {
    IValue container =
        make_container(type, Stack(std::move_iterator(stack.begin()), std::move_iterator(stack.end())));
    stack.clear();
    stack.push_back(std::move(container));
  };
}

Operation resolve(const aten::Region& region, const aten::Op& call, StoredAttributes& attributes) {
  const std::string& name = call.attributes.name;
  if (name == kAttribute || name == kSetAttribute) return attribute_operation(region, call, attributes);
  if (name == "prim::GetAttr" || name == "prim::SetAttr") return slot_operation(call);
  if (name == "prim::CreateObject") return creation(call);
  if (name == "prim::isinstance") return instance_test(call);
  if (name == "aten::warn") return warning();
  if (Operation function = find_python_function(name, call.operands.size())) return function;
  if (Operation composed = find_composed(call)) return composed;
  if (auto callee = find_operator(name)) return SchemaCall(std::move(callee), call);
  fail(Code::NotFound, "PyTorch has no operator ", describe(call),
       "; if it is a custom one, load the library that defines it first");
}

}  // namespace ferrule::bridge
