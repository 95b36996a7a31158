#include "aten/exported/subclasses.h"

#include "aten/compositions.h"
#include "aten/exported/editor.h"
#include "aten/exported/schema.h"
#include "aten/names.h"

namespace ferrule::aten {
namespace {

using namespace exported;

class Unwrapper {
 public:
  Unwrapper(Exported& exported, const std::map<int64_t, TensorSubclass>& subclasses)
      : exported_(exported), subclasses_(subclasses) {}

  void run() {
    Editor::apply(exported_.program, [&](Editor& editor, Value result) { return rewrite(editor, result); });
    const Region& body = exported_.program.methods[0].body;
    for (const Op& op : body.ops()) {
      for (const Value operand : op.operands) {
        if (const int64_t index = subclass_at(body, operand); index >= 0)
          refuse(index, describe(op) + " takes");
      }
    }
    for (const Value result : body.results()) {
      if (const int64_t index = subclass_at(body, result); index >= 0) refuse(index, "the program returns");
    }
    for (const Exported::Mutation& mutation : exported_.mutations) {
      if (mutation.is_weight && subclasses_.contains(mutation.index))
        refuse(mutation.index, "the program changes");
    }
  }

 private:
  [[noreturn]] void refuse(int64_t index, const std::string& use) const {
    fail(Code::Unimplemented, use, " the weight ", exported_.program.weights[index].name, ", which is a ",
         subclasses_.at(index).name, "; call run_decompositions() on the program before saving it");
  }

  /// The index of the weight, or -1.
  int64_t subclass_at(const Region& region, Value value) const {
    const Op* op = value == kAbsent ? nullptr : region.producer(value, Opcode::Weight);
    return op && subclasses_.contains(op->attributes.index) ? op->attributes.index : -1;
  }

  Value rewrite(Editor& editor, Value result) {
    if (editor.is_made_by(result, {"export::access_subclass_inner_tensor"})) {
      const int64_t index = subclass_at(editor.region(), editor.argument(result, "src_subclass_tensor"));
      const auto* name = editor.literal<std::string>(editor.argument(result, "attr"));
      if (index < 0 || !name) return result;
      const Value tensor = inner(editor, index, std::string(*name));
      const Type& found = editor.type(tensor);
      require(found.element == editor.type(result).element && found.dims == editor.type(result).dims,
              "the weight ", exported_.program.weights[index].name, " holds ", describe(found),
              " where the program expects ", describe(editor.type(result)));
      return tensor;
    }
    if (!editor.is_made_by(result, {"aten::embedding"})) return result;
    const int64_t index = subclass_at(editor.region(), editor.argument(result, "weight"));
    if (index < 0) return result;
    const TensorSubclass& subclass = subclasses_.at(index);
    if (subclass.name != kInt8Tensor && subclass.name != kIntxTensor) return result;
    const Type table = exported_.program.weights[index].type;
    const Value dequantised =
        editor.call(kDequantiseAffine,
                    {{"input", inner(editor, index, "qdata")},
                     {"block_size", editor.integers(subclass.block_size)},
                     {"scale", inner(editor, index, "scale")},
                     {"zero_point",
                      subclass.tensors.contains("zero_point") ? inner(editor, index, "zero_point") : kAbsent},
                     {"input_dtype", editor.dtype(ElementType::I8)},
                     {"output_dtype", editor.dtype(table.element.value())}},
                    table);
    return editor.repeat(result, {{"weight", dequantised}}, editor.type(result));
  }

  /// Makes it a weight when it is first asked for.
  Value inner(Editor& editor, int64_t index, const std::string& name) {
    const auto [known, is_new] = values_.try_emplace({index, name});
    if (!is_new) return known->second;
    std::vector<Weight>& weights = exported_.program.weights;
    const auto& tensors = subclasses_.at(index).tensors;
    const auto found = tensors.find(name);
    require(found != tensors.end(), "the weight ", weights[index].name, " holds no tensor named ", name);
    const TensorSubclass::Inner& tensor = found->second;
    const Type type{.kind = Type::Kind::Tensor,
                    .element = tensor.type.element,
                    .dims = tensor.type.dims,
                    .order = order_of(tensor.type.dims, tensor.strides)};
    weights.push_back({cat(weights[index].name, '.', name), type});
    exported_.storages.push_back(
        {exported_.storages[index].file, tensor.offset, tensor.strides, true, tensor.storage});
    return known->second = editor.weight(std::ssize(weights) - 1, type);
  }

  Exported& exported_;
  const std::map<int64_t, TensorSubclass>& subclasses_;
  std::map<std::pair<int64_t, std::string>, Value> values_;
};

}  // namespace

void unwrap_subclasses(Exported& exported, const std::map<int64_t, TensorSubclass>& subclasses) {
  if (!subclasses.empty()) Unwrapper(exported, subclasses).run();
}

}  // namespace ferrule::aten
