// The library's one entry point, and the interfaces of engine/torch/fallback.h behind it.
#include <ATen/core/builtin_function.h>
#include <caffe2/serialize/in_memory_adapter.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/headeronly/version.h>

#include <algorithm>
#include <deque>

#include "base/error.h"
#include "engine/torch/host_types.h"
#include "torch/importer.h"
#include "torch/interpreter.h"

namespace ferrule::bridge {
namespace {

namespace jit = torch::jit;

/// engine/torch/fallback.cpp reads this from the file before it loads the library.
[[gnu::used, gnu::retain]] constexpr char kMark[] = "built for PyTorch version " TORCH_VERSION;

/// What `torch.ops.ferrule.exchange` swaps with.
thread_local IValue exchanged;

std::vector<std::string> operator_names() {
  std::vector<std::string> names;
  for (const auto& callee : jit::getAllOperators())
    names.push_back(toString(callee->schema().operator_name()));
  std::ranges::sort(names);
  return names;
}

Signature signature_of(const std::string& name, const c10::FunctionSchema& schema) {
  const auto spec_of = [](const c10::Argument& argument) {
    return Spec{engine::value_type(host_type(*argument.type()))};
  };
  Signature signature{.name = name, .result = spec_of(schema.returns().at(0))};
  for (const c10::Argument& argument : std::span(schema.arguments()).subspan(1)) {
    Parameter& parameter = signature.parameters.emplace_back(argument.name(), spec_of(argument));
    parameter.is_keyword_only = argument.kwarg_only();
    if (argument.default_value() && !argument.default_value()->isComplexDouble())
      parameter.default_value = to_value(*argument.default_value(), [](const at::Tensor&) { return true; });
  }
  return signature;
}

class Script final : public engine::ScriptModule {
 public:
  explicit Script(const c10::intrusive_ptr<c10::ivalue::Object>& module)
      : module_(module),
        imported_(import_module(module)),
        surroundings_{operator_names(), imported_.modules} {}

  const aten::Program& program() const override { return imported_.program; }
  const aten::Surroundings& surroundings() const override { return surroundings_; }
  bool is_current() const override { return still_hold(imported_.assumptions); }
  const std::vector<c10::FunctionSchema>& schemas() const { return imported_.schemas; }

  std::vector<Signature> signatures() const override try {
    std::vector<Signature> signatures;
    for (size_t i = 0; i < schemas().size(); ++i)
      signatures.push_back(signature_of(program().methods[i].name, schemas()[i]));
    return signatures;
  } catch (...) {
    rethrow_as_error();
  }

  engine::OwnWeights weights() const override try {
    engine::OwnWeights weights;
    for (const at::Tensor& weight : imported_.weights)
      weights.push_back(can_cross(weight) ? std::optional(to_strided(weight)) : std::nullopt);
    return weights;
  } catch (...) {
    rethrow_as_error();
  }

  void require_storable() const override {
    if (!imported_.obstacle_to_storing.empty())
      fail(Code::Unimplemented, "the module cannot be saved as a package, because ",
           imported_.obstacle_to_storing);
  }

  std::shared_ptr<engine::Host> interpret(std::shared_ptr<engine::Segments> segments) const override try {
    // Bound ops refer to the module's classes and functions.
    const auto destroy = [module = module_](Interpreter* interpreter) { delete interpreter; };
    return {new Interpreter(std::move(segments), imported_.weights, imported_.bound), destroy};
  } catch (...) {
    rethrow_as_error();
  }

 private:
  c10::intrusive_ptr<c10::ivalue::Object> module_;
  Imported imported_;
  aten::Surroundings surroundings_;
};

/// A class does not own its methods, so its one object does.
struct Methods : torch::CustomClassHolder {
  std::deque<jit::BuiltinOpFunction> functions;
};

class Fallback final : public engine::Fallback {
 public:
  Fallback() {
    jit::registerOperator(jit::Operator(
        "ferrule::exchange(Any value) -> Any", [](Stack& stack) { std::swap(stack.back(), exchanged); },
        c10::AliasAnalysisKind::CONSERVATIVE));
  }

  std::unique_ptr<engine::ScriptModule> load_script(std::string_view archive) const override try {
    const auto reader =
        std::make_shared<caffe2::serialize::MemoryReadAdapter>(archive.data(), archive.size());
    return std::make_unique<Script>(jit::load(reader, c10::Device(c10::kCPU))._ivalue());
  } catch (...) {
    rethrow_as_error();
  }

  std::shared_ptr<engine::Host> interpret(std::shared_ptr<engine::Segments> segments,
                                          std::vector<aten::Strided> weights) const override try {
    std::vector<at::Tensor> tensors;
    for (aten::Strided& weight : weights) tensors.push_back(from_strided(std::move(weight)));
    return std::make_shared<Interpreter>(std::move(segments), std::move(tensors), std::vector<Operation>());
  } catch (...) {
    rethrow_as_error();
  }

  std::unique_ptr<engine::ScriptModule> take_script() const override try {
    const IValue module = std::exchange(exchanged, {});
    if (!module.isModule())
      fail(Code::InvalidArgument, "expected a TorchScript module, but found ", module.tagKind());
    return std::make_unique<Script>(module.toObject());
  } catch (...) {
    rethrow_as_error();
  }

  void leave_methods(const engine::ScriptModule& script, std::shared_ptr<engine::Host> host) const override
      try {
    const auto unit = std::make_shared<jit::CompilationUnit>();
    const auto type = c10::ClassType::create("__torch__.ferrule.Compiled", unit, /*is_module=*/true);
    const auto methods = c10::make_intrusive<Methods>();
    const std::vector<c10::FunctionSchema>& schemas = static_cast<const Script&>(script).schemas();
    for (size_t i = 0; i < schemas.size(); ++i) {
      std::vector<c10::Argument> arguments = schemas[i].arguments();
      arguments[0] = arguments[0].cloneWithType(type);
      const auto body = [i, target = std::static_pointer_cast<Interpreter>(host)](Stack& stack) {
        stack.erase(stack.begin());
        target->run(i, stack);
      };
      type->addMethod(&methods->functions.emplace_back(
          c10::QualifiedName(*type->name(), script.program().methods[i].name),
          schemas[i].cloneWithArguments(std::move(arguments)), body));
    }
    const auto object = c10::ivalue::Object::create(c10::StrongTypePtr(unit, type), 1);
    object->setSlot(type->addAttribute("methods", c10::CapsuleType::get()), IValue::make_capsule(methods));
    exchanged = object;
  } catch (...) {
    rethrow_as_error();
  }
};

}  // namespace
}  // namespace ferrule::bridge

extern "C" FERRULE_API const ferrule::engine::Fallback* ferrule_fallback() {
  static const ferrule::bridge::Fallback fallback;
  return &fallback;
}
