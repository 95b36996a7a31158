#include "values/binder.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "client/state.h"
#include "values/conform.h"
#include "values/signatures.h"

namespace ferrule::values {
namespace {

/// Nested specs and values can be as long as a network's list of weights.
template <typename T>
std::string shortened(const T& thing) {
  constexpr size_t kLongest = 300;
  const std::string text = cat(thing);
  return text.size() <= kLongest ? text : text.substr(0, text.rfind(' ', kLongest)) + " ...";
}

bool fits(const Spec& spec, const Type& type) {
  const auto agrees = [](const Dimension& wanted, int64_t extent) {
    return wanted.extent < 0 ? extent >= 0 : wanted.extent == extent;
  };
  return (!spec.element || *spec.element == type.element) &&
         (!spec.dims || std::ranges::equal(*spec.dims, type.dims, agrees));
}

bool equals_constant(const Value& value, const Value& constant) {
  if (constant.kind() != ValueType::Float ||
      (value.kind() != ValueType::Float && value.kind() != ValueType::Int))
    return value == constant;
  return value.as_float() == constant.as_float() ||
         (std::isnan(value.as_float()) && std::isnan(constant.as_float()));
}

/// The leaf that a value becomes, where that is not the value itself.
std::optional<Value> check_leaf(const Spec& spec, const Value& value, const ValuePath& path) {
  if (spec.type.kind() != ValueType::Tensor) return conform(value, spec.type, path);
  if (value.kind() == ValueType::Tensor) {
    if (fits(spec, value.tensor_type())) return std::nullopt;
  } else if (spec.element && spec.dims && spec.dims->empty()) {
    Tensor scalar(Type{*spec.element});
    if (store_number(value, scalar, 0)) return scalar;
    if (value.kind() == ValueType::Int) mismatch(path, to_string(spec), cat("int ", value));
  }
  mismatch(path, to_string(spec), describe(value));
}

void refuse_placeholders(const Value& value, const ValuePath& path) {
  if (value.is_placeholder())
    client::fail_without_data(cat(path, ": the placeholder ", value, " has no data to execute with"));
  if (value.kind() == ValueType::Tensor && !value.as_tensor().data() && value.tensor_type().bytes() > 0)
    client::fail_without_data(cat(path, ": the tensor has been moved from"));
  if (value.kind() <= ValueType::Tensor) return;
  for (size_t i = 0; i < value.size(); ++i)
    refuse_placeholders(value.items()[i],
                        value.kind() == ValueType::Dict ? path.at(value.keys()[i]) : path.at(i));
}

int64_t size_of(const Value& leaf, int64_t axis) {
  return axis < 0 ? leaf.as_int() : leaf.tensor_type().dims[axis];
}

}  // namespace

Binder::Binder(Signature signature) : signature_(std::move(signature)) {
  for (const Parameter& parameter : signature_.parameters)
    parameters_.push_back(add_place(parameter.spec, parameter.name));
  std::ranges::stable_partition(sizes_, [](const ArgumentSize& size) { return size.expression.is_symbol(); });
  for (const std::string& constraint : signature_.constraints) constraints_.push_back(parse(constraint));
}

Binder::ArgumentPlace Binder::add_place(const Spec& spec, std::string path) {
  ArgumentPlace place{&spec, std::move(path)};
  if (spec.constant) return place;
  if (spec.items) {
    const ValuePath here{place.path};
    for (size_t i = 0; i < spec.items->size(); ++i)
      place.items.push_back(
          add_place((*spec.items)[i], cat(spec.keys.empty() ? here.at(i) : here.at(spec.keys[i]))));
    return place;
  }
  if (spec.type.kind() == ValueType::Int && !spec.expression.empty())
    sizes_.push_back({leaves_.size(), -1, parse(spec.expression)});
  if (spec.type.kind() == ValueType::Tensor && spec.dims) {
    for (int64_t axis = 0; axis < std::ssize(*spec.dims); ++axis) {
      const std::string& text = (*spec.dims)[axis].expression;
      if (!text.empty()) sizes_.push_back({leaves_.size(), axis, parse(text)});
    }
  }
  leaves_.push_back({&spec, place.path});
  return place;
}

SizeExpression Binder::parse(std::string_view text) const {
  return {text, [&](std::string_view name) -> size_t {
            const auto found = std::ranges::find(signature_.symbols, name, &Symbol::name);
            if (found == signature_.symbols.end())
              fail(Code::InvalidArgument, "the signature of ", signature_.name, " lacks the symbol ", name);
            return found - signature_.symbols.begin();
          }};
}

BoundArguments Binder::bind(std::span<const Value> arguments, const Keywords& keywords) const {
  check_names(arguments, keywords);
  BoundArguments bound;
  bound.leaves.reserve(leaves_.size());
  for (size_t i = 0; i < parameters_.size(); ++i)
    check(parameters_[i], argument_for(i, arguments, keywords), bound);
  solve(bound);
  return bound;
}

void Binder::require_data(const BoundArguments& bound) const {
  for (size_t i = 0; i < leaves_.size(); ++i)
    refuse_placeholders(*bound.leaves[i], ValuePath{leaves_[i].path});
}

void Binder::check_names(std::span<const Value> arguments, const Keywords& keywords) const {
  const std::vector<Parameter>& parameters = signature_.parameters;
  if (arguments.size() > parameters.size()) {
    fail(Code::InvalidArgument, "too many arguments: expected at most ", parameters.size(), ", got ",
         arguments.size(), ", for ", shortened(signature_));
  }
  for (auto keyword = keywords.begin(); keyword != keywords.end(); ++keyword) {
    const std::string& name = keyword->first;
    const auto found = std::ranges::find(parameters, name, &Parameter::name);
    if (found == parameters.end())
      fail(Code::InvalidArgument, name, ": no such parameter in ", shortened(signature_));
    if (found - parameters.begin() < std::ssize(arguments) ||
        std::ranges::find(keywords.begin(), keyword, name, &Keywords::value_type::first) != keyword)
      fail(Code::InvalidArgument, name, ": expected one argument, got two");
  }
}

const Value& Binder::argument_for(size_t position, std::span<const Value> arguments,
                                  const Keywords& keywords) const {
  if (position < arguments.size()) return arguments[position];
  const Parameter& parameter = signature_.parameters[position];
  for (const auto& [name, value] : keywords) {
    if (name == parameter.name) return value;
  }
  if (parameter.default_value) return *parameter.default_value;
  if (parameter.spec.constant) return *parameter.spec.constant;
  mismatch(ValuePath{parameter.name}, shortened(parameter.spec), "no argument");
}

void Binder::check(const ArgumentPlace& place, const Value& value, BoundArguments& bound) const {
  const Spec& spec = *place.spec;
  if (spec.constant) {
    if (!equals_constant(unwrap_number(value), *spec.constant))
      mismatch(ValuePath{place.path}, shortened(spec), shortened(value), "; the value was fixed at export");
  } else if (spec.items) {
    check_items(place, value, bound);
  } else if (std::optional<Value> converted = check_leaf(spec, value, ValuePath{place.path})) {
    bound.leaves.push_back(&bound.converted.emplace_front(std::move(*converted)));
  } else {
    bound.leaves.push_back(&value);
  }
}

void Binder::check_items(const ArgumentPlace& place, const Value& value, BoundArguments& bound) const {
  const Spec& spec = *place.spec;
  const ValuePath path{place.path};
  const bool is_dict = spec.type.kind() == ValueType::Dict;
  if (value.kind() <= ValueType::Tensor || is_dict != (value.kind() == ValueType::Dict) ||
      (!is_dict && value.size() != place.items.size()))
    mismatch(path, shortened(spec), value.kind() <= ValueType::Tensor ? describe(value) : shortened(value));

  for (size_t i = 0; i < place.items.size(); ++i) {
    const Value* item = is_dict ? value.find(spec.keys[i]) : &value.items()[i];
    if (!item) mismatch(path.at(spec.keys[i]), shortened((*spec.items)[i]), "no such key");
    check(place.items[i], *item, bound);
  }
  if (value.size() == place.items.size()) return;
  for (const Value& key : value.keys()) {
    if (std::ranges::find(spec.keys, key) == spec.keys.end())
      mismatch(path.at(key), "no such key", describe(value[key]),
               cat("; the keys are ", shortened(spec.keys)));
  }
}

void Binder::solve(BoundArguments& bound) const {
  bound.sizes.assign(signature_.symbols.size(), kUnsolved);
  std::vector<const ArgumentSize*> waiting;
  for (const ArgumentSize& size : sizes_) {
    if (!try_to_solve(size, bound)) waiting.push_back(&size);
  }
  while (!waiting.empty()) {
    if (std::erase_if(waiting, [&](const ArgumentSize* size) { return try_to_solve(*size, bound); }) > 0)
      continue;
    const ArgumentLeaf& leaf = leaves_[waiting[0]->leaf];
    fail(Code::InvalidArgument, leaf.path, ": the arguments do not determine the symbols of ", *leaf.spec);
  }

  for (size_t i = 0; i < constraints_.size(); ++i) {
    const SizeExpression& constraint = constraints_[i];
    if (constraint.holds(bound.sizes)) continue;
    // The last size that has a part in it takes the blame.
    const auto culprit = std::find_if(sizes_.rbegin(), sizes_.rend(), [&](const ArgumentSize& size) {
      const std::vector<size_t>& symbols = size.expression.symbols();
      return std::ranges::find_first_of(symbols, constraint.symbols()) != symbols.end();
    });
    if (culprit == sizes_.rend()) fail(Code::InvalidArgument, "no call can meet ", signature_.constraints[i]);
    refuse(*culprit, bound, cat(signature_.constraints[i], ", but ", sizes_text(constraint, bound, nullptr)));
  }
  std::ranges::replace(bound.sizes, kUnsolved, -1);
}

/// Checks a size once at most one of its symbols is unsolved. Exporters allow only expressions that are
/// affine in that one, so two values tell it.
bool Binder::try_to_solve(const ArgumentSize& size, BoundArguments& bound) const {
  const SizeExpression& expression = size.expression;
  const int64_t actual = size_of(*bound.leaves[size.leaf], size.axis);
  const auto is_unsolved = [&](size_t symbol) { return bound.sizes[symbol] == kUnsolved; };
  const int64_t unsolved = std::ranges::count_if(expression.symbols(), is_unsolved);
  if (unsolved > 1) return false;
  if (unsolved == 0) {
    if (expression.evaluate(bound.sizes) != actual) refuse(size, bound, sizes_text(expression, bound, &size));
    return true;
  }

  const size_t number = *std::ranges::find_if(expression.symbols(), is_unsolved);
  const Symbol& symbol = signature_.symbols[number];
  int64_t& solution = bound.sizes[number];
  if (expression.is_symbol()) {
    solution = actual;
  } else {
    const auto value_at = [&](int64_t trial) -> __int128_t {
      solution = trial;
      return expression.evaluate(bound.sizes).value_or(0);
    };
    const __int128_t offset = value_at(0);
    const __int128_t slope = value_at(1) - offset;
    if (slope == 0 || value_at(2) != offset + 2 * slope) {
      solution = kUnsolved;
      return false;
    }
    solution = static_cast<int64_t>((actual - offset) / slope);
    if (expression.evaluate(bound.sizes) != actual) refuse(size, bound, cat(symbol.name, " is an integer"));
  }
  if (solution < symbol.min || solution > symbol.max) refuse(size, bound, range_text(symbol));
  return true;
}

void Binder::refuse(const ArgumentSize& size, const BoundArguments& bound,
                    const std::string& condition) const {
  const ArgumentLeaf& leaf = leaves_[size.leaf];
  mismatch(ValuePath{leaf.path}, to_string(*leaf.spec), to_string(*bound.leaves[size.leaf]),
           condition.empty() ? "" : "; " + condition);
}

/// For example "b = 4 in x, n = 2 in y[0]".
std::string Binder::sizes_text(const SizeExpression& expression, const BoundArguments& bound,
                               const ArgumentSize* except) const {
  std::string text;
  for (size_t symbol : expression.symbols()) {
    text += cat(text.empty() ? "" : ", ", signature_.symbols[symbol].name, " = ", bound.sizes[symbol]);
    const auto source = std::ranges::find_if(sizes_, [&](const ArgumentSize& size) {
      return &size != except && std::ranges::binary_search(size.expression.symbols(), symbol);
    });
    if (source != sizes_.end()) text += " in " + leaves_[source->leaf].path;
  }
  return text;
}

}  // namespace ferrule::values
