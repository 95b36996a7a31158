// Runs the operators of quantised models, which libtorch itself lacks.
#include "aten/compositions.h"

#include <ATen/core/Tensor.h>

#include <algorithm>

#include "base/error.h"
#include "torch/operators.h"

namespace ferrule::bridge {
namespace {

using aten::Term;

IValue run(std::string_view name, Stack stack) {
  const aten::Op call{.opcode = aten::Opcode::Call,
                      .operands = aten::Values(stack.size()),
                      .attributes = {.name = std::string(name)}};
  StoredAttributes none;
  resolve({}, call, none)(stack);
  return stack.at(0);
}

class RunningComposer final : public aten::Composer {
 public:
  RunningComposer(const std::vector<std::string>& names, const Stack& operands)
      : names_(names), operands_(operands) {}

  Term operator[](std::string_view argument) override {
    const size_t position = std::ranges::find(names_, argument) - names_.begin();
    return position < names_.size() ? term_of(operands_.at(position)) : Term();
  }

  Term call(std::string_view name, const std::vector<Term>& arguments) override {
    return term_of(run(name, values_of(arguments)));
  }

  Stack values_of(const std::vector<Term>& terms) const {
    using Kind = aten::Type::Kind;
    Stack values;
    for (const Term& term : terms) {
      const bool is_list = std::holds_alternative<aten::Literal::List>(term.literal.value);
      values.push_back(
          term.composer
              ? tensors_[term.index]
              : from_literal(term.literal, is_list ? aten::Type{Kind::List, {{Kind::Int}}} : aten::Type()));
    }
    return values;
  }

 private:
  Term term_of(const IValue& value) {
    if (value.isTensor()) {
      const std::optional<ElementType> element = host_type(value.toTensor()).element;
      if (!element)
        fail(Code::InvalidArgument, "a tensor has the unsupported type ", value.toTensor().toString());
      tensors_.push_back(value);
      return {*this, tensors_.size() - 1, {*element, value.toTensor().sizes().vec()}};
    }
    if (value.isNone()) return {};
    if (value.isBool()) return value.toBool();
    if (value.isInt()) return value.toInt();
    if (value.isDouble()) return value.toDouble();
    if (value.isString()) return aten::Literal{value.toStringRef()};
    Dims integers;
    for (const IValue& item : items_of(value)) integers.push_back(item.toInt());
    return integers;
  }

  const std::vector<std::string>& names_;
  const Stack& operands_;
  Stack tensors_;
};

void unpack_int4(Stack& stack) {
  const at::Tensor bytes = stack.at(0).toTensor().to(stack.at(1).toScalarType());
  const at::Tensor low = bytes.__lshift__(4).__rshift__(4);
  stack = {run("aten::stack", {std::vector{low, bytes.__rshift__(4)}, -1}).toTensor().flatten(-2)};
}

}  // namespace

Operation find_composed(const aten::Op& call) {
  if (call.attributes.name == aten::kUnpackInt4) return unpack_int4;
  const aten::Composition* composition = aten::find_composition(call.attributes.name);
  if (!composition) return nullptr;
  return [composition, names = call.attributes.argument_names](Stack& stack) {
    RunningComposer composer(names, stack);
    stack = composer.values_of(composition->compose(composer));
  };
}

}  // namespace ferrule::bridge
