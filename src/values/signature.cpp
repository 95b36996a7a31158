#include "ferrule/signature.h"

#include <algorithm>

#include "base/error.h"
#include "values/conform.h"
#include "values/signatures.h"
#include "values/size_expression.h"

namespace ferrule {
namespace {

using values::ValuePath;

ValueType common_type(const std::vector<Spec>& items) {
  ValueType common = ValueType::Unknown;
  for (const Spec& item : items) common = values::unify(common, item.type).value_or(ValueType::Any);
  return common;
}

std::string dimension_text(const Dimension& dimension) {
  if (dimension.extent >= 0) return cat(dimension.extent);
  return dimension.expression.empty() ? "?" : dimension.expression;
}

/// Makes arguments that hold no data.
class Placeholders {
 public:
  Placeholders(const Signature& signature, const std::map<std::string, int64_t>& sizes) : sizes_(sizes) {
    for (const auto& [name, size] : sizes) {
      if (std::ranges::find(signature.symbols, name, &Symbol::name) == signature.symbols.end())
        fail(Code::InvalidArgument, "there is no symbol ", name, " in ", signature);
    }
  }

  Value make(const Spec& spec, const ValuePath& path) const {
    if (spec.constant) return *spec.constant;
    if (!spec.expression.empty()) return evaluate(spec.expression, path);
    if (spec.items) {
      std::vector<Value> items;
      for (size_t i = 0; i < spec.items->size(); ++i)
        items.push_back(make((*spec.items)[i], spec.keys.empty() ? path.at(i) : path.at(spec.keys[i])));
      return values::container_for(spec, std::move(items));
    }
    if (!spec.element || !spec.dims) too_open(spec, path);
    Type type{*spec.element};
    for (const Dimension& dimension : *spec.dims) {
      if (dimension.extent < 0 && dimension.expression.empty()) too_open(spec, path);
      type.dims.push_back(dimension.extent >= 0 ? dimension.extent : evaluate(dimension.expression, path));
    }
    return Value::placeholder(std::move(type));
  }

 private:
  [[noreturn]] static void too_open(const Spec& spec, const ValuePath& path) {
    fail(Code::InvalidArgument, path, ": an argument is needed, as the signature says only ", spec);
  }
  int64_t evaluate(const std::string& text, const ValuePath& path) const {
    Dims values;
    const values::SizeExpression expression(text, [&](std::string_view name) {
      const auto found = sizes_.find(std::string(name));
      if (found == sizes_.end()) fail(Code::InvalidArgument, path, ": no size is given for ", name);
      values.push_back(found->second);
      return values.size() - 1;
    });
    if (const std::optional<int64_t> value = expression.evaluate(values)) return *value;
    fail(Code::InvalidArgument, path, ": ", text, " has no value at the given sizes");
  }

  const std::map<std::string, int64_t>& sizes_;
};

}  // namespace

Spec Spec::tensor(const Type& type) {
  std::vector<Dimension> dims;
  for (int64_t extent : type.dims) dims.push_back({extent});
  return tensor(type.element, std::move(dims));
}

Spec Spec::tensor(ElementType element, std::vector<Dimension> dims) {
  return {.type = ValueType::Tensor, .element = element, .dims = std::move(dims)};
}

Spec Spec::fixed(Value constant) { return {.type = constant.type(), .constant = std::move(constant)}; }

Spec Spec::tuple(std::vector<Spec> items) {
  std::vector<ValueType> types;
  for (const Spec& item : items) types.push_back(item.type);
  return {.type = ValueType::tuple(std::move(types)), .items = std::move(items)};
}

Spec Spec::list(std::vector<Spec> items) {
  return {.type = ValueType::list(common_type(items)), .items = std::move(items)};
}

Spec Spec::dict(std::vector<Value> keys, std::vector<Spec> items) {
  if (keys.size() != items.size())
    fail(Code::InvalidArgument, "a dict has ", keys.size(), " keys for ", items.size(), " items");
  Value::Entries entries;
  for (const Value& key : keys) entries.emplace_back(key, Value());
  const ValueType checked = Value::dict(std::move(entries)).type();
  return {.type = ValueType::dict(checked.members()[0], common_type(items)),
          .items = std::move(items),
          .keys = std::move(keys)};
}

bool Spec::operator==(const Spec& other) const = default;

std::vector<Value> Signature::placeholders(const std::map<std::string, int64_t>& sizes) const {
  const Placeholders maker(*this, sizes);
  std::vector<Value> arguments;
  for (const Parameter& parameter : parameters) {
    arguments.push_back(parameter.default_value ? *parameter.default_value
                                                : maker.make(parameter.spec, ValuePath{parameter.name}));
  }
  return arguments;
}

std::string to_string(const Spec& spec) {
  if (spec.constant) return to_string(*spec.constant);
  if (spec.items) return values::bracketed(spec.type.kind(), spec.keys, *spec.items);
  if (!spec.expression.empty()) return cat("int(", spec.expression, ')');
  std::string text = spec.element ? std::string(dtype_name(*spec.element)) : to_string(spec.type);
  if (!spec.dims) return spec.element ? text + "[...]" : text;
  text += '[';
  for (const Dimension& dimension : *spec.dims)
    text += cat(&dimension == spec.dims->data() ? "" : ",", dimension_text(dimension));
  return text + ']';
}

std::string to_string(const Signature& signature) {
  std::string text = signature.name + '(';
  bool has_star = false;
  for (const Parameter& parameter : signature.parameters) {
    if (&parameter != signature.parameters.data()) text += ", ";
    if (parameter.is_keyword_only && !std::exchange(has_star, true)) text += "*, ";
    text += cat(parameter.name, ": ", parameter.spec);
    if (parameter.default_value && !parameter.spec.constant) text += cat(" = ", *parameter.default_value);
  }
  text += cat(") -> ", signature.result);

  const char* separator = " where ";
  for (const Symbol& symbol : signature.symbols) {
    if (symbol != Symbol{symbol.name}) text += std::exchange(separator, ", ") + values::range_text(symbol);
  }
  for (const std::string& constraint : signature.constraints)
    text += std::exchange(separator, ", ") + constraint;
  return text;
}

namespace values {

std::string range_text(const Symbol& symbol) {
  if (symbol.max == Symbol().max) return cat(symbol.name, " >= ", symbol.min);
  return cat(symbol.min, " <= ", symbol.name, " <= ", symbol.max);
}

size_t count_leaves(const Spec& spec) {
  if (!spec.items) return spec.constant ? 0 : 1;
  size_t count = 0;
  for (const Spec& item : *spec.items) count += count_leaves(item);
  return count;
}

void append_leaves(const Spec& spec, const std::string& path, std::vector<Leaf>& leaves) {
  if (spec.constant) return;
  if (!spec.items) return leaves.push_back({path, &spec});
  for (size_t i = 0; i < spec.items->size(); ++i)
    append_leaves((*spec.items)[i],
                  cat(path, '[', i < spec.keys.size() ? to_string(spec.keys[i]) : cat(i), ']'), leaves);
}

Value container_for(const Spec& spec, std::vector<Value> items) {
  if (spec.type.kind() == ValueType::Tuple) return Value::tuple(std::move(items));
  if (spec.type.kind() == ValueType::List) return Value::list(std::move(items), spec.type.members()[0]);
  Value::Entries entries;
  entries.reserve(items.size());
  for (size_t i = 0; i < items.size(); ++i) entries.emplace_back(spec.keys[i], std::move(items[i]));
  return Value::dict(std::move(entries), spec.type.members()[0], spec.type.members()[1]);
}

Value nest(const Spec& spec, std::span<Value>& leaves) {
  if (spec.constant) return *spec.constant;
  if (spec.items) {
    std::vector<Value> items;
    items.reserve(spec.items->size());
    for (const Spec& item : *spec.items) items.push_back(nest(item, leaves));
    return container_for(spec, std::move(items));
  }
  if (leaves.empty()) fail(Code::InvalidArgument, "the model returns fewer values than its signature says");
  return std::move(std::exchange(leaves, leaves.subspan(1)).front());
}

Spec spec_of(const Value& value) {
  const ValueType::Kind kind = value.kind();
  if (kind == ValueType::Tensor) return Spec::tensor(value.tensor_type());
  if (kind < ValueType::Tensor) return Spec::fixed(value);
  std::vector<Spec> items;
  for (const Value& item : value.items()) items.push_back(spec_of(item));
  if (kind == ValueType::Dict)
    return Spec::dict({value.keys().begin(), value.keys().end()}, std::move(items));
  return kind == ValueType::Tuple ? Spec::tuple(std::move(items)) : Spec::list(std::move(items));
}

}  // namespace values
}  // namespace ferrule
