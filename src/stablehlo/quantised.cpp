#include "stablehlo/quantised.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "base/float_format.h"
#include "stablehlo/refine/target.h"

namespace ferrule::stablehlo {
namespace {

using syntax::Attribute;
using syntax::Quantisation;
using syntax::Value;

/// These hand on stored integers as they are.
constexpr std::string_view kCarriers[] = {"all_gather",
                                          "all_to_all",
                                          "async_done",
                                          "async_start",
                                          "bitcast_convert",
                                          "broadcast",
                                          "broadcast_in_dim",
                                          "call",
                                          "case",
                                          "collective_broadcast",
                                          "collective_permute",
                                          "composite",
                                          "custom_call",
                                          "dynamic_broadcast_in_dim",
                                          "dynamic_gather",
                                          "dynamic_reshape",
                                          "dynamic_slice",
                                          "gather",
                                          "get_dimension_size",
                                          "get_tuple_element",
                                          "if",
                                          "infeed",
                                          "map",
                                          "optimization_barrier",
                                          "outfeed",
                                          "real_dynamic_slice",
                                          "recv",
                                          "reshape",
                                          "return",
                                          "reverse",
                                          "send",
                                          "slice",
                                          "transpose",
                                          "tuple",
                                          "while"};
/// So do these, where all their quantised types are alike.
constexpr std::string_view kMergers[] = {
    "concatenate", "dynamic_pad", "dynamic_update_slice", "maximum", "minimum", "pad", "select"};
/// Up to this many products of bytes, less a zero point, have a sum that fits 32 bits.
constexpr int64_t kMostTerms = 1 << 15;

class Expander {
 public:
  explicit Expander(syntax::Program& program) : program_(program) {}

  void rewrite(syntax::Region& region) {
    const Nesting nesting(depth_);
    for (syntax::Op& op : std::exchange(region.ops, {})) {
      for (syntax::Region& inner : op.regions) rewrite(inner);
      out_ = &region.ops;
      location_ = op.location;
      expand(op);
    }
  }

 private:
  enum class Parameter : uint8_t { Scales, ZeroPoints };

  const syntax::Type& type_of(Value value) const { return *program_.value_types[value]; }
  const Quantisation* quantisation_of(Value value) const { return type_of(value).quantisation.get(); }

  bool are_alike(Value a, Value b) {
    const Quantisation* first = quantisation_of(a);
    const Quantisation* second = quantisation_of(b);
    if (first == second || !first || !second) return first == second;
    budget_.spend(first->scales.size());
    return *first == *second && type_of(a).element == type_of(b).element;
  }

  bool has_zero_points(const Quantisation& parameters) {
    budget_.spend(parameters.scales.size());
    return std::ranges::any_of(parameters.zero_points, [](int64_t point) { return point != 0; });
  }

  void expand(syntax::Op& op) {
    TreeValues quantised;
    for (const TreeValues* values : {&op.operands, &op.results}) {
      std::ranges::copy_if(*values, std::back_inserter(quantised),
                           [&](Value value) { return quantisation_of(value) != nullptr; });
    }
    const auto is_like_first = [&](Value value) { return are_alike(value, quantised[0]); };
    const bool is_foreign = op.name.find('.') != std::string_view::npos && !op.name.starts_with("chlo.");
    if (quantised.empty() || is_foreign || std::ranges::count(kCarriers, op.name) > 0 ||
        (std::ranges::count(kMergers, op.name) > 0 && std::ranges::all_of(quantised, is_like_first)))
      return out_->push_back(std::move(op));
    if (op.name == "constant") return store_constant(op);
    if (!op.regions.empty()) return promote_operands(op);
    if (op.name == "dot_general" && multiply_integers(op)) return;

    if (op.name.starts_with("uniform_")) op.name = "convert";
    for (Value& operand : op.operands) operand = dequantise(operand);
    const TreeValues results = op.results;
    for (Value& result : op.results) {
      if (const Quantisation* parameters = quantisation_of(result))
        result = like(result, parameters->expressed);
    }
    const TreeValues expressed = out_->emplace_back(std::move(op)).results;
    for (size_t i = 0; i < results.size(); ++i) {
      if (expressed[i] != results[i]) quantise(expressed[i], results[i]);
    }
  }

  /// MLIR gives the integers no sign.
  void store_constant(syntax::Op& op) {
    const Attribute* value = op.find("value");
    OpReader(op, location_, budget_)
        .require(op.results.size() == 1 && value && value->kind == Attribute::Kind::Numbers &&
                     is_integer(value->numbers.type().element) && type_of(op.results[0]).element &&
                     bit_width(value->numbers.type().element) == bit_width(*type_of(op.results[0]).element) &&
                     value->type->kind == type_of(op.results[0]).kind &&
                     value->type->dims == type_of(op.results[0]).dims,
                 "expected 'value' to hold the stored integers");
    Attribute stored = *value;
    stored.type = &type_of(op.results[0]);
    stored.numbers = value->numbers.viewed_as(value->numbers.type().with_element(*stored.type->element));
    set_attributes(op, make_, {{"value", program_.keep(std::move(stored))}});
    out_->push_back(std::move(op));
  }

  /// The region of a reduction may take a wider type than the operands have.
  void promote_operands(syntax::Op& op) {
    const TreeValues& parameters = op.regions.back().parameters;
    const bool is_reduction = op.name.starts_with("reduce") && parameters.size() == op.operands.size();
    for (size_t i = 0; i < op.operands.size(); ++i) {
      const Value operand = op.operands[i];
      if (!quantisation_of(operand)) continue;
      budget_.spend(is_reduction ? 1 : parameters.size());
      const auto is_alike = [&](Value parameter) { return are_alike(parameter, operand); };
      if (is_reduction ? is_alike(parameters[i]) : std::ranges::any_of(parameters, is_alike)) continue;
      if (!is_reduction || !quantisation_of(parameters[i]) || quantisation_of(parameters[i])->axis)
        OpReader(op, location_, budget_)
            .unsupported("its region takes another quantised type than it is given");
      syntax::Type promoted = type_of(operand);
      promoted.element = type_of(parameters[i]).element;
      promoted.quantisation = type_of(parameters[i]).quantisation;
      op.operands[i] = program_.add_value(program_.keep(std::move(promoted)));
      quantise(dequantise(operand), op.operands[i]);
    }
    out_->push_back(std::move(op));
  }

  /// Gives the float product to within its rounding. Returns false where integers cannot.
  bool multiply_integers(const syntax::Op& op) {
    const OpReader reader(op, location_, budget_);
    if (op.operands.size() != 2 || op.results.size() != 1) return false;
    const auto is_bytes = [&](Value value) {
      return quantisation_of(value) && quantisation_of(value)->expressed == ElementType::F32 &&
             bit_width(*type_of(value).element) == 8 && type_of(value).kind == syntax::Type::Kind::Tensor;
    };
    const Value lhs = op.operands[0];
    const Value rhs = op.operands[1];
    const Value result = op.results[0];
    if (!is_bytes(lhs) || !is_bytes(rhs) || !quantisation_of(result) ||
        type_of(result).kind != syntax::Type::Kind::Tensor || contains(type_of(rhs).dims, syntax::kDynamic))
      return false;
    const Quantisation& left = *quantisation_of(lhs);
    const Quantisation& right = *quantisation_of(rhs);
    const Dims& dims = type_of(rhs).dims;
    const Dims summed = reader.dims("rhs_contracting_dimensions");
    const Dims free = other_axes(std::ssize(dims), summed);
    const int64_t first_free = std::ssize(type_of(result).dims) - std::ssize(free);
    if (left.axis || has_zero_points(right) || !reader.dims("rhs_batching_dimensions").empty() ||
        free.size() + summed.size() != dims.size() || first_free < 0 ||
        product(pick(dims, summed)) > kMostTerms || (right.axis && contains(summed, *right.axis)))
      return false;

    syntax::Op integers = op;
    Value sums = integers.results[0] = like(result, ElementType::I32);
    out_->push_back(std::move(integers));
    const Dims free_axes = sequence(first_free, first_free + std::ssize(free));
    if (has_zero_points(left)) {
      const Value points = emit(
          "broadcast_in_dim", {parameter(left, Parameter::ZeroPoints, *type_of(lhs).element)},
          tensor(*type_of(lhs).element, pick(dims, summed)), {{"broadcast_dimensions", make_.integers({})}});
      const Value excess =
          emit("dot_general", {points, rhs}, tensor(ElementType::I32, pick(dims, free)),
               {{"lhs_contracting_dimensions", make_.integers(sequence(0, std::ssize(summed)))},
                {"rhs_contracting_dimensions", make_.integers(summed)}});
      sums = apply("subtract", sums, excess, free_axes);
    }
    Value values = apply("multiply", convert(sums, ElementType::F32),
                         parameter(left, Parameter::Scales, ElementType::F32), {});
    values =
        apply("multiply", values, parameter(right, Parameter::Scales, ElementType::F32),
              right.axis ? Dims{free_axes[std::ranges::find(free, *right.axis) - free.begin()]} : Dims{});
    quantise(values, result);
    return true;
  }

  Value dequantise(Value value) {
    const Quantisation* parameters = quantisation_of(value);
    if (!parameters) return value;
    if (has_zero_points(*parameters)) {
      const ElementType exact = bit_width(*type_of(value).element) > 16 ? ElementType::I64 : ElementType::F32;
      value = apply("subtract", convert(value, exact), *parameters, Parameter::ZeroPoints);
    }
    return apply("multiply", convert(value, parameters->expressed), *parameters, Parameter::Scales);
  }

  /// Defines `result`.
  void quantise(Value value, Value result) {
    const Quantisation& parameters = *quantisation_of(result);
    const ElementType expressed = parameters.expressed;
    value = apply("divide", convert(value, expressed), parameters, Parameter::Scales);
    if (has_zero_points(parameters)) value = apply("add", value, parameters, Parameter::ZeroPoints);
    const auto bound = [&](int64_t limit) {
      return constant(make_.tensor(numbers(expressed, {}, {static_cast<double>(limit)})));
    };
    value = emit("clamp", {bound(parameters.least), value, bound(parameters.most)}, like(value, expressed));
    emit("convert", {emit("round_nearest_even", {value}, like(value, expressed))}, result);
  }

  static Tensor numbers(ElementType element, Dims dims, const std::vector<double>& values) {
    Tensor tensor(Type{element, std::move(dims)});
    for (int64_t i = 0; i < std::ssize(values); ++i)
      tensor.set_bits(i, is_float(element) ? encode(element, values[i]) : static_cast<int64_t>(values[i]));
    return tensor;
  }

  /// A scalar, or a vector along the quantised axis.
  Value parameter(const Quantisation& parameters, Parameter which, ElementType element) {
    const Attribute*& value = parameters_[{&parameters, which, element}];
    if (!value) {
      const Dims& points = parameters.zero_points;
      value = make_.tensor(numbers(element, parameters.axis ? Dims{std::ssize(points)} : Dims{},
                                   which == Parameter::Scales
                                       ? parameters.scales
                                       : std::vector<double>(points.begin(), points.end())));
    }
    return constant(value);
  }

  Value apply(std::string_view name, Value value, const Quantisation& parameters, Parameter which) {
    return apply(name, value, parameter(parameters, which, *type_of(value).element),
                 parameters.axis ? Dims{*parameters.axis} : Dims{});
  }

  /// The axes of `small`, whose shape is static, are these of `value`.
  Value apply(std::string_view name, Value value, Value small, const Dims& axes) {
    const ElementType element = *type_of(value).element;
    Dims dims = type_of(value).dims;
    if (!type_of(value).to_static()) {
      name = make_.name(cat("chlo.broadcast_", name));
      dims.assign(dims.size(), 1);
      for (size_t i = 0; i < axes.size(); ++i) dims.at(axes[i]) = type_of(small).dims[i];
    }
    const Value stretched = emit("broadcast_in_dim", {small}, tensor(element, std::move(dims)),
                                 {{"broadcast_dimensions", make_.integers(axes)}});
    return emit(name, {value, stretched}, like(value, element));
  }

  Value convert(Value value, ElementType element) {
    return type_of(value).element == element ? value : emit("convert", {value}, like(value, element));
  }

  Value constant(const Attribute* value) {
    return emit("constant", {}, program_.add_value(value->type), {{"value", value}});
  }

  // These two make a value that is yet to be defined.
  Value tensor(ElementType element, Dims dims) {
    budget_.spend(1 + dims.size());
    return program_.add_value(make_.type({element, std::move(dims)}));
  }
  Value like(Value value, ElementType element) {
    const syntax::Type& type = type_of(value);
    budget_.spend(1 + type.dims.size());
    return program_.add_value(
        program_.keep(syntax::Type{.kind = type.kind, .element = element, .dims = type.dims}));
  }

  Value emit(std::string_view name, TreeValues operands, Value result, Entries attributes = {}) {
    out_->push_back({.name = name,
                     .operands = std::move(operands),
                     .results = {result},
                     .properties = attributes.empty() ? nullptr : make_.dictionary(std::move(attributes)),
                     .location = location_});
    return result;
  }

  syntax::Program& program_;
  TreeBuilder make_{program_};
  Budget budget_{program_.input_size()};
  std::map<std::tuple<const Quantisation*, Parameter, ElementType>, const Attribute*> parameters_;
  /// Where the op that is being expanded goes, and its place in the source.
  std::vector<syntax::Op>* out_ = nullptr;
  ir::Location location_;
  int depth_ = 0;
};

}  // namespace

void expand_quantised(syntax::Program& program) {
  const auto is_quantised = [](const syntax::Type* type) { return type && type->quantisation; };
  if (std::ranges::any_of(program.value_types, is_quantised))
    Expander(program).rewrite(program.module.regions[0]);
}

}  // namespace ferrule::stablehlo
