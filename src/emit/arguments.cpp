#include "emit/arguments.h"

#include <algorithm>
#include <set>

#include "engine/segment_data.h"
#include "values/signatures.h"

namespace ferrule::emit {
namespace {

/// Exporters give such bounds to sizes that have none.
constexpr int64_t kHugeBound = INT32_MAX / 4;

bool is_given(const Parameter& parameter, const Keywords& given) {
  return std::ranges::count(given, parameter.name, &Keywords::value_type::first) > 0;
}

/// Free extents on the same axis share one symbol, as the batches of two arguments must.
void name_free_extents(Spec& spec, std::vector<Symbol>& symbols) {
  if (spec.items) {
    for (Spec& item : *spec.items) name_free_extents(item, symbols);
  }
  for (size_t axis = 0; spec.dims && axis < spec.dims->size(); ++axis) {
    Dimension& dimension = (*spec.dims)[axis];
    if (dimension.extent >= 0 || !dimension.expression.empty()) continue;
    dimension.expression = cat('d', axis);
    if (std::ranges::count(symbols, dimension.expression, &Symbol::name) == 0)
      symbols.push_back({dimension.expression});
  }
}

Signature with_named_extents(Signature signature, const Keywords& given) {
  for (Parameter& parameter : signature.parameters) {
    if (!is_given(parameter, given) && !parameter.default_value)
      name_free_extents(parameter.spec, signature.symbols);
  }
  return signature;
}

std::vector<values::Leaf> leaves_of(const Signature& signature) {
  std::vector<values::Leaf> leaves;
  for (const Parameter& parameter : signature.parameters)
    values::append_leaves(parameter.spec, parameter.name, leaves);
  return leaves;
}

/// The others are only in the result.
std::set<std::string, std::less<>> symbols_of_parameters(const Signature& signature) {
  std::set<std::string, std::less<>> names;
  const auto add = [&](const std::string& text) {
    if (text.empty()) return;
    const values::SizeExpression parsed(text,
                                        [&](std::string_view name) { return names.emplace(name).second; });
  };
  for (const auto& [path, spec] : leaves_of(signature)) {
    add(spec->expression);
    for (const Dimension& dimension : spec->dims.value_or(std::vector<Dimension>()))
      add(dimension.expression);
  }
  return names;
}

Tensor array_of(const Value& value) {
  if (value.kind() == ValueType::Tensor) return engine::tensor_of(value);
  const aten::Datum number = value.kind() == ValueType::Bool  ? aten::Datum{value.as_bool()}
                             : value.kind() == ValueType::Int ? aten::Datum{value.as_int()}
                                                              : aten::Datum{value.as_float()};
  const Tensor view = engine::array_of(number);
  return {view.type(), view.data()};
}

void append_inputs(const Value& value, const std::string& path, const Spec& spec,
                   std::vector<Input>& inputs) {
  if (value.is_none() || value.kind() == ValueType::String) return;
  if (value.kind() > ValueType::Tensor) {
    const bool is_dict = value.kind() == ValueType::Dict;
    for (size_t i = 0; i < value.size(); ++i) {
      if (is_dict) append_inputs(value.keys()[i], path, Spec::fixed(value.keys()[i]), inputs);
      append_inputs(value.items()[i], cat(path, '[', is_dict ? value.keys()[i] : Value(i), ']'), {}, inputs);
    }
    return;
  }
  Input input{{path}, array_of(value), spec.constant || !spec.expression.empty()};
  const Type& type = input.array.type();
  input.argument.element = type.element;
  for (size_t axis = 0; axis < type.dims.size(); ++axis) {
    const std::string expression = spec.dims ? (*spec.dims)[axis].expression : "";
    input.argument.dims.push_back(expression.empty() ? cat(type.dims[axis]) : expression);
  }
  inputs.push_back(std::move(input));
}

}  // namespace

OpenArguments::OpenArguments(const Signature& signature, const EmitOptions& options)
    : given_(options.arguments),
      binder_(with_named_extents(signature, given_)),
      missing_(binder_.signature()) {
  std::erase_if(missing_.parameters, [&](const Parameter& parameter) { return is_given(parameter, given_); });
  choose_ranges(options);
}

void OpenArguments::choose_ranges(const EmitOptions& options) {
  Signature examples = signature();
  examples.constraints.clear();
  std::erase_if(examples.parameters,
                [&](const Parameter& parameter) { return !is_given(parameter, given_); });
  const Dims solved = values::Binder(examples).bind({}, given_).sizes;
  const auto used = symbols_of_parameters(signature());
  for (const auto* chosen : {&options.sizes, &options.max_sizes}) {
    for (const auto& [name, size] : *chosen) {
      const auto symbol = std::ranges::find(signature().symbols, name, &Symbol::name);
      require(used.contains(name), "there is no size ", name, " in ", signature());
      require(size >= symbol->min && size <= symbol->max, "expected ", values::range_text(*symbol), ", but ",
              name, " is ", size);
      require(size <= kHugeBound, "a size may be at most ", kHugeBound, ", but ", name, " is ", size);
    }
  }
  for (size_t i = 0; i < solved.size(); ++i) {
    const auto& [name, min, max] = signature().symbols[i];
    if (!used.contains(name)) continue;
    embedded::SizeRange range{name, std::min(std::max<int64_t>(min, 1), max),
                              max > kHugeBound ? kUnbounded : max};
    if (const auto most = options.max_sizes.find(name); most != options.max_sizes.end())
      range = {name, std::min(range.least, most->second), most->second};
    if (solved[i] >= 0) range.least = range.most = solved[i];
    if (const auto fixed = options.sizes.find(name); fixed != options.sizes.end()) {
      require(solved[i] < 0 || solved[i] == fixed->second, name, " is to be ", fixed->second,
              ", but the arguments make it ", solved[i]);
      range.least = range.most = fixed->second;
    }
    sizes_.push_back(std::move(range));
  }
}

void OpenArguments::at(
    const Dims& sizes,
    const std::function<void(std::span<const Value* const>, std::vector<Input>)>& use) const {
  std::map<std::string, int64_t> named;
  for (size_t i = 0; i < sizes.size(); ++i) named[sizes_[i].name] = sizes[i];
  Keywords arguments = given_;
  for (size_t i = 0; Value& value : missing_.placeholders(named))
    arguments.emplace_back(missing_.parameters[i++].name, std::move(value));
  const values::BoundArguments bound = binder_.bind({}, arguments);
  std::vector<Input> inputs;
  for (size_t i = 0; const auto& [path, spec] : leaves_of(signature()))
    append_inputs(*bound.leaves[i++], path, *spec, inputs);
  use(bound.leaves, std::move(inputs));
}

}  // namespace ferrule::emit
