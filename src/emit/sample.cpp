#include "emit/sample.h"

#include <algorithm>

#include "engine/segment_data.h"
#include "ir/builder.h"
#include "values/signatures.h"

namespace ferrule::emit {
namespace {

using aten::Conversion;

/// Writes the entry point around a method's own.
class Wrapper {
 public:
  Wrapper(engine::WholeMethod method, const Signature& signature) : method_(std::move(method)) {
    values::append_leaves(signature.result, "", result_leaves_);
    method_.program.graph();
  }

  Sample run(const std::vector<Input>& inputs, std::span<const Tensor> state) && {
    ir::Module& module = sample_.module = std::move(method_.program.module).value();
    const ir::Values operands = add_parameters(inputs, state, module.main());
    add_results(builder_.inline_region(module.main(), operands));
    const int count = static_cast<int>(main_.parameters().size());
    module = {.name = module.name, .functions = std::move(module.functions), .is_eager = module.is_eager};
    for (int i = count - static_cast<int>(sample_.weights.size()); i < count; ++i)
      module.stable_parameters.push_back(i);
    module.functions[0].body = std::move(main_);
    sample_.checks = std::move(method_.program.checks);
    sample_.size_steps = std::move(method_.program.size_steps);
    return std::move(sample_);
  }

 private:
  /// Returns the operands of `inner`.
  ir::Values add_parameters(const std::vector<Input>& inputs, std::span<const Tensor> state,
                            const ir::Region& inner) {
    constexpr ir::Value kNone = -1;
    // Parameters come first, so that a value's number is its position.
    ir::Values leaves;
    for (const Input& input : inputs) {
      const bool is_fixed = input.is_implied || contains(method_.program.leaves_read, std::ssize(leaves));
      leaves.push_back(is_fixed ? kNone : main_.add_parameter(input.array.type()));
      if (!is_fixed) sample_.arguments.push_back(input.argument);
    }
    for (const Tensor& buffer : state) leaves.push_back(main_.add_parameter(buffer.type()));
    for (const int64_t leaf : method_.writes) sample_.writes.push_back(leaves[leaf]);
    ir::Values operands;
    for (const auto [is_weight, index] : method_.program.parameters) {
      const Type& type = inner.type(inner.parameters()[operands.size()]);
      operands.push_back(is_weight ? main_.add_parameter(type) : leaves[index]);
      if (is_weight) sample_.weights.push_back(index);
    }
    for (size_t i = 0; i < operands.size(); ++i) {
      if (operands[i] == kNone)
        operands[i] = builder_.constant(inputs[method_.program.parameters[i].index].array);
    }
    return operands;
  }

  void add_results(const ir::Values& made) {
    ir::Values results;
    auto next = made.begin();
    for (size_t i = 0; i < method_.program.results.size(); ++i) {
      const Conversion::Result& result = method_.program.results[i];
      if (result.kind != Conversion::Result::Kind::Known) {
        results.push_back(row_major(*next++, result.order));
      } else if (aten::leaves_of({&result.known, 1}) == std::vector{&result.known}) {
        const Tensor view = engine::array_of(result.known);
        results.push_back(builder_.constant({view.type(), view.data()}));
      } else {
        // None and strings have no place in C.
        continue;
      }
      if (i >= method_.result_places.size()) continue;
      const auto& [leaf, inside] = method_.result_places[i];
      const Type& type = main_.type(results.back());
      sample_.results.push_back({cat("result", result_leaves_[leaf].path, inside), type.element,
                                 std::vector<std::string>(type.dims.size())});
    }
    results.insert(results.end(), next, made.end());
    main_.set_results(std::move(results));
  }

  ir::Value row_major(ir::Value memory, const Dims& order) {
    Dims back(order.size());
    for (size_t i = 0; i < order.size(); ++i) back[order[i]] = static_cast<int64_t>(i);
    return order.empty() ? memory : builder_.transpose(memory, back);
  }

  engine::WholeMethod method_;
  std::vector<values::Leaf> result_leaves_;
  ir::Region main_;
  ir::Builder builder_{main_};
  Sample sample_;
};

}  // namespace

bool Sample::is_called_like(const Sample& other) const {
  return arguments == other.arguments && results == other.results && writes == other.writes;
}

Sample take_sample(engine::Backend& backend, size_t method, const OpenArguments& arguments,
                   const Dims& sizes) {
  const bool sizes_vary = std::ranges::any_of(arguments.sizes(), &embedded::SizeRange::varies);
  Sample sample;
  arguments.at(sizes, [&](engine::ArgumentLeaves leaves, const std::vector<Input>& inputs) {
    sample = Wrapper(backend.whole(method, leaves, sizes_vary), arguments.signature())
                 .run(inputs, backend.initial_state());
  });
  return sample;
}

}  // namespace ferrule::emit
