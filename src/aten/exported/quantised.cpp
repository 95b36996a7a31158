#include "aten/exported/quantised.h"

#include <algorithm>
#include <set>
#include <utility>

#include "aten/compositions.h"
#include "aten/exported/editor.h"

namespace ferrule::aten {
namespace {

using namespace exported;
using enum ElementType;

constexpr std::string_view kPerTensor = "quantized_decomposed::dequantize_per_tensor";
constexpr std::string_view kPerTensorAtRunTime = "quantized_decomposed::dequantize_per_tensor.tensor";
constexpr std::string_view kPerChannel = "quantized_decomposed::dequantize_per_channel";
constexpr std::string_view kPerGroup = "quantized_decomposed::dequantize_per_channel_group";
/// Up to this many products of bytes, less their zero points, have a sum that fits 32 bits.
constexpr int64_t kMostTerms = 1 << 15;

bool is_byte(const Type& type) { return type.element == I8 || type.element == U8; }

bool has_narrow_weights(const Program& program) {
  return std::ranges::any_of(program.weights, [](const Weight& weight) {
    return weight.type.element && bit_width(*weight.type.element) == 8;
  });
}

Type tensor_of(std::optional<ElementType> element, Dims dims) {
  return {.kind = Type::Kind::Tensor, .element = element, .dims = std::move(dims)};
}

Dims dims_of(const Editor& editor, Value value) { return editor.type(value).dims.value_or(Dims()); }

/// Of a call, if nothing writes to its result; otherwise absent.
Value argument_of(const Editor& editor, Value result, std::string_view call, std::string_view name) {
  return editor.is_made_by(result, {call}) && editor.is_steady(result) ? editor.argument(result, name)
                                                                       : kAbsent;
}

bool is_one(const Editor& editor, Value number) {
  const auto* literal = editor.literal<int64_t>(number);
  return number == kAbsent || (literal && *literal == 1);
}

Value dequantise(Editor& editor, Value input, const Dims& block, Value scale, Value zero_point,
                 Value result) {
  return editor.call(kDequantiseAffine,
                     {{"input", input},
                      {"block_size", editor.integers(block)},
                      {"scale", scale},
                      {"zero_point", zero_point},
                      {"input_dtype", editor.dtype(editor.type(input).element.value())},
                      {"output_dtype", editor.dtype(editor.type(result).element.value())}},
                     editor.type(result));
}

/// PT2E's form. Narrow zero points would wrap, and wide scales round otherwise.
Value unify_per_channel(Editor& editor, Value result) {
  const Value input = editor.argument(result, "input");
  const Value scales = editor.argument(result, "scales");
  const Value zero_points = editor.argument(result, "zero_points");
  const auto* axis = editor.literal<int64_t>(editor.argument(result, "axis"));
  if (editor.steady_weight(input) < 0 || !is_byte(editor.type(input)) || editor.steady_weight(scales) < 0 ||
      editor.type(scales).element != F32 || editor.type(result).element != F32 || !axis)
    return result;
  if (zero_points != kAbsent && editor.type(zero_points).element != I64 &&
      editor.type(zero_points).element != I32)
    return result;
  Dims block = dims_of(editor, input);
  if (*axis < 0 || *axis >= std::ssize(block) || dims_of(editor, scales) != Dims{block[*axis]}) return result;
  block[*axis] = 1;
  return dequantise(editor, input, block, scales, zero_points, result);
}

/// What `run_decompositions` makes of the dequantisation of a matrix by rows or by groups in its rows:
/// to(view(mul(sub(to(view(input)), to(view(zero point))), view(scale)))).
Value unify_decomposed(Editor& editor, Value result) {
  const auto converted = [&](Value value) { return argument_of(editor, value, "aten::_to_copy", "self"); };
  const auto viewed = [&](Value value) { return argument_of(editor, value, "aten::view", "self"); };
  const Value scaled = viewed(converted(result) == kAbsent ? result : converted(result));
  const Value centred = argument_of(editor, scaled, "aten::mul.Tensor", "self");
  if (centred == kAbsent) return result;
  const Value scales = editor.argument(scaled, "other");
  const Value offsets = argument_of(editor, centred, "aten::sub.Tensor", "other");
  const Value values = offsets == kAbsent ? centred : editor.argument(centred, "self");
  const Value input = viewed(converted(values));
  const Value zero_point = viewed(converted(offsets));
  if (editor.steady_weight(input) < 0 || !is_byte(editor.type(input)) ||
      editor.steady_weight(viewed(scales)) < 0)
    return result;

  const Dims dims = dims_of(editor, input);
  const std::optional<ElementType> element = editor.type(result).element;
  Dims groups = dims_of(editor, values);
  if (dims.size() != 2 || dims_of(editor, result) != dims || groups.size() < 2 || groups.size() > 3 ||
      groups[0] != dims[0] || !element || !is_float(*element) || editor.type(values).element != element)
    return result;
  const int64_t group = std::exchange(groups.back(), 1);
  if (dims_of(editor, scales) != groups) return result;
  if (offsets != kAbsent &&
      (editor.steady_weight(zero_point) < 0 || dims_of(editor, offsets) != groups ||
       editor.type(offsets).element != element || !is_one(editor, editor.argument(centred, "alpha"))))
    return result;
  return dequantise(editor, input, {1, group}, viewed(scales), zero_point, result);
}

/// The dequantisation of a matrix of weights, each of whose rows has scales of its own or all the same.
struct Matrix {
  Value input = kAbsent;
  Value scale = kAbsent;
  Value zero_point = kAbsent;
  Dims dims;
  Dims block;

  Matrix(const Editor& editor, Value value) {
    const Value integers = argument_of(editor, value, kDequantiseAffine, "input");
    if (integers == kAbsent || !editor.is_steady(integers)) return;
    scale = editor.argument(value, "scale");
    zero_point = editor.argument(value, "zero_point");
    dims = dims_of(editor, integers);
    if (const auto* sizes = editor.literal<Literal::List>(editor.argument(value, "block_size"))) {
      for (const Literal& size : *sizes)
        block.push_back(std::holds_alternative<int64_t>(size.value) ? std::get<int64_t>(size.value) : 0);
    }
    if (dims.size() == 2 && block.size() == 2 && dims[0] > 0 && dims[1] > 0 && block[1] > 0 &&
        dims[1] % block[1] == 0 && editor.steady_weight(scale) >= 0 &&
        (zero_point == kAbsent || editor.steady_weight(zero_point) >= 0))
      input = integers;
  }
};

Value embed_before_dequantising(Editor& editor, Value result) {
  const Value table = editor.argument(result, "weight");
  const Matrix matrix(editor, table);
  const Dims dims = dims_of(editor, result);
  if (matrix.input == kAbsent || matrix.block[0] != 1 || dims.empty()) return result;
  const auto with_columns = [&](Value source, int64_t columns) {
    return tensor_of(editor.type(source).element, join({dims.begin(), dims.end() - 1}, {columns}));
  };
  const auto rows_of = [&](Value source, int64_t columns) {
    if (source == kAbsent) return kAbsent;
    if (const Dims shape{matrix.dims[0], columns}; dims_of(editor, source) != shape) {
      source = editor.call("aten::reshape", {{"self", source}, {"shape", editor.integers(shape)}},
                           tensor_of(editor.type(source).element, shape));
    }
    return editor.repeat(result, {{"weight", source}}, with_columns(source, columns));
  };
  const Value packed = argument_of(editor, matrix.input, kUnpackInt4, "self");
  Value rows =
      packed == kAbsent ? rows_of(matrix.input, matrix.dims[1]) : rows_of(packed, matrix.dims[1] / 2);
  if (packed != kAbsent)
    rows = editor.repeat(matrix.input, {{"self", rows}}, with_columns(matrix.input, matrix.dims[1]));
  const int64_t groups = matrix.dims[1] / matrix.block[1];
  return editor.repeat(table,
                       {{"input", rows},
                        {"block_size", editor.integers(join(Dims(dims.size() - 1, 1), {matrix.block[1]}))},
                        {"scale", rows_of(matrix.scale, groups)},
                        {"zero_point", rows_of(matrix.zero_point, groups)}},
                       editor.type(result));
}

/// Whether a value is float32 from bytes, with one scale and a zero point within the range of a byte.
bool is_from_bytes(const Editor& editor, Value value) {
  if (!editor.is_made_by(value, {kPerTensor, kPerTensorAtRunTime}) || editor.type(value).element != F32)
    return false;
  const Value input = editor.argument(value, "input");
  const Value scale = editor.argument(value, "scale");
  const Value zero_point = editor.argument(value, "zero_point");
  for (const Value part : {value, input, scale, zero_point}) {
    if (part == kAbsent || !editor.is_steady(part)) return false;
  }
  if (!is_byte(editor.type(input))) return false;
  if (const auto* number = editor.literal<int64_t>(zero_point)) return *number >= -128 && *number <= 255;
  const Op* chooser = editor.region().producer(zero_point, Opcode::Call);
  return chooser && chooser->attributes.name.starts_with("quantized_decomposed::choose_qparams");
}

/// `result` is `input` times the transpose of `weight`, plus `bias`.
Value multiply_integers(Editor& editor, Value result, Value input, Value weight, Value bias) {
  const Value unviewed = argument_of(editor, input, "aten::view", "self");
  const Value activations = unviewed == kAbsent ? input : unviewed;
  if (!is_from_bytes(editor, activations)) return result;
  Value integers = kAbsent;
  Value scale = kAbsent;
  if (const Matrix matrix(editor, weight); matrix.input != kAbsent) {
    if (matrix.zero_point != kAbsent || matrix.block[1] != matrix.dims[1] ||
        (matrix.block[0] != 1 && matrix.block != matrix.dims) || editor.type(matrix.scale).element != F32)
      return result;
    integers = matrix.input;
    scale = matrix.scale;
  } else if (is_from_bytes(editor, weight)) {
    const auto* zero_point = editor.literal<int64_t>(editor.argument(weight, "zero_point"));
    if (!zero_point || *zero_point != 0) return result;
    integers = editor.argument(weight, "input");
    scale = editor.argument(weight, "scale");
  } else {
    return result;
  }
  const Dims dims = dims_of(editor, integers);
  if (editor.type(integers).element != I8 || dims.size() != 2 || dims[1] <= 0 || dims[1] > kMostTerms)
    return result;
  Value bytes = editor.argument(activations, "input");
  if (unviewed != kAbsent) {
    bytes = editor.call("aten::reshape", {{"self", bytes}, {"shape", editor.argument(input, "size")}},
                        tensor_of(editor.type(bytes).element, dims_of(editor, input)));
  }
  return editor.call(kIntegerLinear,
                     {{"input", bytes},
                      {"scale", editor.argument(activations, "scale")},
                      {"zero_point", editor.argument(activations, "zero_point")},
                      {"weight", integers},
                      {"weight_scale", scale},
                      {"bias", bias}},
                     editor.type(result));
}

Value untransposed(const Editor& editor, Value value) {
  const Value source = argument_of(editor, value, "aten::permute", "self");
  const auto* axes =
      source == kAbsent ? nullptr : editor.literal<Literal::List>(editor.argument(value, "dims"));
  return axes && *axes == Literal::List{{int64_t{1}}, {int64_t{0}}} ? source : kAbsent;
}

Value adapt(Editor& editor, Value result, const std::vector<WeightContents>& contents) {
  const auto argument = [&](std::string_view name) { return editor.argument(result, name); };
  if (const int64_t index = editor.steady_weight(result); index >= 0) {
    const WeightContents& own = contents[index];
    const Type type = editor.type(result);
    const int64_t source = own.same_as < 0 ? index : own.same_as;
    if (!own.is_packed) return source == index ? result : editor.weight(source, type);
    Type packed = tensor_of(U8, type.dims.value());
    packed.dims->back() /= 2;
    return editor.call(
        kUnpackInt4, {{"self", editor.weight(source, packed)}, {"dtype", editor.dtype(type.element.value())}},
        type);
  }
  if (editor.is_made_by(result, {kDequantiseAffine, kPerChannel, kPerGroup})) {
    for (const char* name : {"zero_point", "zero_points"}) {
      const int64_t index = editor.steady_weight(argument(name));
      // Floats may widen the arithmetic of PT2E's operators.
      if (index >= 0 && contents[index].is_zero &&
          (editor.is_made_by(result, {kDequantiseAffine}) ||
           is_integer(editor.type(argument(name)).element.value())))
        return editor.repeat(result, {{name, kAbsent}}, editor.type(result));
    }
  }
  if (editor.is_made_by(result, {"aten::embedding"})) return embed_before_dequantising(editor, result);
  if (editor.is_made_by(result, {"aten::linear"}))
    return multiply_integers(editor, result, argument("input"), argument("weight"), argument("bias"));
  if (editor.is_made_by(result, {"aten::mm"}))
    return multiply_integers(editor, result, argument("self"), untransposed(editor, argument("mat2")),
                             kAbsent);
  if (editor.is_made_by(result, {"aten::addmm"}) && is_one(editor, argument("alpha")) &&
      is_one(editor, argument("beta")))
    return multiply_integers(editor, result, argument("mat1"), untransposed(editor, argument("mat2")),
                             argument("self"));
  return result;
}

}  // namespace

std::vector<WeightUse> prepare_weights(Exported& exported) {
  Program& program = exported.program;
  if (has_narrow_weights(program)) {
    Editor::apply(program, [](Editor& editor, Value result) {
      return editor.is_made_by(result, {kPerChannel}) ? unify_per_channel(editor, result)
                                                      : unify_decomposed(editor, result);
    });
    drop_unused_constants(program);
  }
  drop_unused_weights(exported);

  const Region& body = program.methods[0].body;
  std::vector<WeightUse> uses(program.weights.size(), WeightUse::Read);
  const std::vector<bool> is_written = find_written(program);
  std::set<std::string_view> written_files;
  for (const Op& op : body.ops()) {
    if (op.opcode == Opcode::Weight && is_written[op.result()])
      written_files.insert(exported.storages[op.attributes.index].file);
    const std::string& name = op.attributes.name;
    if (name != kDequantiseAffine && name != kPerTensor && name != kPerChannel && name != kPerGroup) continue;
    for (size_t i = 0; i < op.operands.size(); ++i) {
      const Op* weight = body.producer(op.operands[i], Opcode::Weight);
      const std::string& argument = op.attributes.argument_names[i];
      if (weight && argument == "input" && is_byte(body.type(op.operands[i])))
        uses[weight->attributes.index] = WeightUse::Dequantised;
      if (weight && argument.starts_with("zero_point")) uses[weight->attributes.index] = WeightUse::ZeroPoint;
    }
  }
  for (const Exported::Mutation& mutation : exported.mutations) {
    if (mutation.is_weight) written_files.insert(exported.storages[mutation.index].file);
  }
  for (size_t index = 0; index < uses.size(); ++index) {
    if (written_files.contains(exported.storages[index].file)) uses[index] = WeightUse::Written;
  }
  return uses;
}

Dims adapt_to_weights(Exported& exported, const std::vector<WeightContents>& contents) {
  Program& program = exported.program;
  const bool is_narrow = has_narrow_weights(program);
  if (!is_narrow && std::ranges::all_of(contents, [](const WeightContents& own) { return own.same_as < 0; }))
    return sequence(0, std::ssize(contents));
  Editor::apply(program, [&](Editor& editor, Value result) { return adapt(editor, result, contents); });
  if (is_narrow) drop_unused_constants(program);
  for (const Op& op : program.methods[0].body.ops()) {
    if (op.opcode == Opcode::Weight && contents[op.attributes.index].is_packed)
      program.weights[op.attributes.index].type = program.methods[0].body.type(op.result());
  }
  return drop_unused_weights(exported);
}

}  // namespace ferrule::aten
