// Regions, control flow and elementwise ops, and the dispatch to the other op families.
#include "eval/evaluate.h"

#include <algorithm>

#include "eval/ops.h"

namespace ferrule::eval {
namespace {

using ir::Opcode;

Tensor iota(const Type& type, int64_t axis) {
  Tensor result(type);
  const int64_t stride = strides_of(type.dims)[axis];
  for (int64_t i = 0, size = type.size(); i < size; ++i) {
    const int64_t index = i / stride % type.dims[axis];
    convert_element(ElementType::I64, reinterpret_cast<const std::byte*>(&index), type.element,
                    element_at(result, i));
  }
  return result;
}

Tensor elementwise(const ir::Op& op, const Tensors& operands, const Type& type) {
  Tensor result(type);
  const ElementFunction function(op, operands.back().type().element, type.element);
  const Tensor& second = operands[operands.size() > 1];
  for (int64_t i = 0, size = type.size(); i < size; ++i) {
    function({element_at(operands.front(), i), element_at(second, i), element_at(operands.back(), i)},
             element_at(result, i));
  }
  return result;
}

Tensors compound(const ir::Op& op, const Tensors& operands, const std::vector<Type>& types) {
  switch (op.opcode) {
    case Opcode::Repack: return {evaluate_repack(operands[0], types[0])};
    case Opcode::Rng: return {evaluate_rng(op.attributes, operands, types[0])};
    case Opcode::RngBitGenerator: return evaluate_rng_bit_generator(op.attributes, operands[0], types[1]);
    case Opcode::TopK: return evaluate_top_k(operands[0], types);
    default: return {evaluate_linear(op, operands, types[0])};
  }
}

class Evaluator {
 public:
  /// The module supplies callees, and may be null.
  explicit Evaluator(const ir::Module* module) : module_(module) {}

  Tensors run_checked(const ir::Region& region, const Tensors& arguments) const {
    std::vector<Type> found;
    for (const Tensor& argument : arguments) found.push_back(argument.type());
    const std::vector<Type> expected = region.types(region.parameters());
    if (found != expected)
      fail(Code::InvalidArgument, "expected arguments of types ", expected, ", found ", found);
    return run(region, arguments);
  }

  Tensors run(const ir::Op& op, const Tensors& operands, const std::vector<Type>& types) const {
    const ir::OpClass op_class = class_of(op.opcode);
    if (op_class == ir::OpClass::External)
      fail(Code::Unimplemented, "the evaluator cannot run ", describe(op));
    if (op_class == ir::OpClass::Control) return control(op, operands, types);
    if (std::ranges::all_of(types, [](const Type& type) { return type.size() == 0; }))
      return Tensors(types.begin(), types.end());
    if (op.opcode == Opcode::Constant) return {op.attributes[attr::value]};
    if (op.opcode == Opcode::Iota) return {iota(types[0], op.attributes[attr::dimension])};
    if (op_class == ir::OpClass::Elementwise) return {elementwise(op, operands, types[0])};
    if (op_class == ir::OpClass::Movement) return {evaluate_movement(op, operands, types[0])};
    if (op_class == ir::OpClass::Compound) return compound(op, operands, types);
    return evaluate_combining(
        op, operands, types,
        [this](const ir::Region& region, const Tensors& arguments) { return run(region, arguments); });
  }

 private:
  Tensors run(const ir::Region& region, const Tensors& arguments) const {
    Tensors values(region.value_count());
    const auto get = [&](const ir::Values& ids) {
      Tensors tensors;
      tensors.reserve(ids.size());
      for (ir::Value id : ids) tensors.push_back(values[id]);
      return tensors;
    };
    const auto set = [&](const ir::Values& ids, Tensors tensors) {
      for (size_t i = 0; i < ids.size(); ++i) values[ids[i]] = std::move(tensors[i]);
    };
    set(region.parameters(), arguments);
    for (const ir::Op& op : region.ops())
      set(op.results, run(op, get(op.operands), region.types(op.results)));
    return get(region.results());
  }

  Tensors strips(const ir::Op& op, Tensors arguments, const std::vector<Type>& types) const {
    const ir::Region& region = op.regions[0];
    const Dims& axes = op.attributes[attr::axes];
    const int64_t batch = types[0].dims[axes[0]];
    const int64_t width = region.type(region.results()[0]).dims[axes[0]];
    const auto index = [](int64_t value) {
      const auto narrow = static_cast<int32_t>(value);
      return Tensor({ElementType::I32, {}}, &narrow);
    };
    Tensors results(types.begin(), types.end());
    arguments.emplace(arguments.begin());
    for (int64_t start = 0; start < batch; start += width) {
      arguments[0] = index(std::min(start, batch - width));
      const Tensors pieces = run(region, arguments);
      for (size_t i = 0; i < results.size(); ++i) {
        Tensors update{results[i], pieces[i]};
        for (int64_t axis = 0; axis < types[i].rank(); ++axis)
          update.push_back(axis == axes[i] ? arguments[0] : index(0));
        results[i] = evaluate_movement({Opcode::DynamicUpdateSlice}, update, types[i]);
      }
    }
    return results;
  }

  Tensors control(const ir::Op& op, Tensors operands, const std::vector<Type>& types) const {
    switch (op.opcode) {
      case Opcode::AfterAll: return {Tensor(types[0])};
      case Opcode::Barrier: return operands;
      case Opcode::Call:
        ensure(module_ != nullptr, "a call is evaluated within its module");
        return run(module_->function(op.attributes[attr::callee]).body, operands);
      case Opcode::Case: {
        const size_t branch = std::min<size_t>(operands[0].bits(0), op.regions.size() - 1);
        operands.erase(operands.begin());
        return run(op.regions[branch], operands);
      }
      case Opcode::Strips: return strips(op, std::move(operands), types);
      case Opcode::While:
        while (run(op.regions[0], operands)[0].bits(0) != 0)
          std::ranges::move(run(op.regions[1], operands), operands.begin());
        operands.resize(types.size());
        return operands;
      default: fail(Code::Internal, "internal error: cannot evaluate ", op.opcode);
    }
  }

  const ir::Module* module_;
};

}  // namespace

Tensor convert(const Tensor& tensor, ElementType element) {
  if (tensor.type().element == element) return tensor;
  return elementwise({Opcode::Convert}, {tensor}, tensor.type().with_element(element));
}

Tensors evaluate(const ir::Module& module, const Tensors& arguments) {
  return Evaluator(&module).run_checked(module.main(), arguments);
}

Tensors evaluate(const ir::Region& region, const Tensors& arguments) {
  return Evaluator(nullptr).run_checked(region, arguments);
}

Tensors evaluate(const ir::Op& op, const Tensors& operands, const std::vector<Type>& result_types) {
  return Evaluator(nullptr).run(op, operands, result_types);
}

}  // namespace ferrule::eval
