#include "torch/gradients.h"

#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>

namespace ferrule::bridge {
namespace {

using torch::autograd::AutogradContext;
using Tensors = std::vector<at::Tensor>;

/// Depth first.
void replace_tensors(IValue& value, const std::function<at::Tensor(const at::Tensor&)>& replace) {
  if (value.isTensor()) value = replace(value.toTensor());
  if (!value.isList() && !value.isTuple()) return;
  Stack items = items_of(value);
  for (IValue& item : items) replace_tensors(item, replace);
  value = make_container(value.type(), std::move(items));
}

struct Recipe : torch::CustomClassHolder {
  /// With undefined tensors.
  Stack operands;
  size_t weight_count = 0;
  std::function<void(Stack&)> region;
  /// The positions of the results that have gradients.
  Dims attached;
  /// Those results, until `forward` takes them.
  Tensors results;
};

struct CompiledSegment : torch::autograd::Function<CompiledSegment> {
  static Tensors forward(AutogradContext* context, at::TensorList tensors,
                         const c10::intrusive_ptr<Recipe>& recipe) {
    context->save_for_backward(tensors.vec());
    context->saved_data["recipe"] = IValue::make_capsule(recipe);
    context->set_materialize_grads(false);
    return std::exchange(recipe->results, {});
  }

  static Tensors backward(AutogradContext* context, const Tensors& incoming) {
    const auto recipe = c10::static_intrusive_pointer_cast<Recipe>(context->saved_data["recipe"].toCapsule());
    const bool creates_graph = c10::GradMode::is_enabled();
    const c10::AutoGradMode recording(true);
    // Differentiating stops at these aliases, even where one operand was computed from another.
    Tensors aliases = context->get_saved_variables();
    for (at::Tensor& tensor : aliases) tensor = tensor.alias();
    const Stack results = run_again(*recipe, aliases);

    Tensors outputs;
    Tensors gradients;
    for (size_t i = 0; i < incoming.size(); ++i) {
      const at::Tensor& result = results[recipe->attached[i]].toTensor();
      if (!incoming[i].defined() || !result.requires_grad()) continue;
      outputs.push_back(result);
      gradients.push_back(incoming[i]);
    }
    Dims wanted = sequence(0, std::ssize(aliases));
    std::erase_if(wanted, [&](int64_t i) { return !context->needs_input_grad(i); });
    // The last is for the recipe.
    Tensors outgoing(aliases.size() + 1);
    if (outputs.empty() || wanted.empty()) return outgoing;
    Tensors inputs;
    for (const int64_t i : wanted) inputs.push_back(aliases[i]);
    const Tensors found = torch::autograd::grad(outputs, inputs, gradients, creates_graph, creates_graph,
                                                /*allow_unused=*/true);
    for (size_t i = 0; i < wanted.size(); ++i) outgoing[wanted[i]] = found[i];
    return outgoing;
  }

  /// The region may write over its operands, and another backward pass may follow.
  static Stack run_again(const Recipe& recipe, const Tensors& tensors) {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    Stack stack = recipe.operands;
    size_t next = 0;
    for (IValue& operand : stack) {
      replace_tensors(operand, [&](const at::Tensor&) {
        const at::Tensor& tensor = tensors[next++];
        return next + recipe.weight_count > tensors.size() ? tensor : tensor.clone();
      });
    }
    recipe.region(stack);
    return stack;
  }
};

}  // namespace

bool requires_grad(const IValue& value) {
  return value.isTensor() ? value.toTensor().requires_grad()
                          : std::ranges::any_of(items_of(value), requires_grad);
}

void attach_gradients(Stack operands, size_t weight_count, const std::vector<Dims>& sources,
                      std::function<void(Stack&)> region, Stack& results) {
  const auto recipe = c10::make_intrusive<Recipe>();
  for (size_t i = 0; i < results.size(); ++i) {
    if (!results[i].isTensor()) continue;
    const at::Tensor& result = results[i].toTensor();
    if ((result.is_floating_point() || result.is_complex()) &&
        std::ranges::any_of(sources[i], [&](int64_t source) { return requires_grad(operands[source]); })) {
      recipe->attached.push_back(static_cast<int64_t>(i));
      recipe->results.push_back(result);
    }
  }
  if (recipe->attached.empty()) return;

  Tensors saved;
  for (size_t i = 0; i < operands.size(); ++i) {
    replace_tensors(operands[i], [&](const at::Tensor& tensor) {
      saved.push_back(i + weight_count >= operands.size() && !tensor.is_inference() ? tensor
                                                                                    : tensor.clone());
      return at::Tensor();
    });
  }
  recipe->operands = std::move(operands);
  recipe->weight_count = weight_count;
  recipe->region = std::move(region);
  const Tensors attached = CompiledSegment::apply(at::TensorList(saved), recipe);
  for (size_t i = 0; i < attached.size(); ++i) results[recipe->attached[i]] = attached[i];
}

}  // namespace ferrule::bridge
