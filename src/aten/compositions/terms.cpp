#include "aten/compositions/terms.h"

#include <algorithm>

#include "aten/convert/dtypes.h"

namespace ferrule::aten {
namespace terms {
namespace {

template <typename T>
const T& literal(const Term& x, const char* expected) {
  const T* value = std::get_if<T>(&x.literal.value);
  require(value != nullptr, "expected ", expected, " as an argument");
  return *value;
}

Composer& composer_of(const Term& x) {
  require(x.composer != nullptr, "expected a tensor as an argument");
  return *x.composer;
}

}  // namespace

const Dims& dims(const Term& x) {
  composer_of(x);
  return x.type.dims;
}

int64_t integer(const Term& x) { return literal<int64_t>(x, "an integer"); }

double real(const Term& x) {
  const auto* value = std::get_if<double>(&x.literal.value);
  return value ? *value : static_cast<double>(literal<int64_t>(x, "a number"));
}

Dims integers(const Term& x) {
  Dims values;
  for (const Literal& item : literal<Literal::List>(x, "a list")) values.push_back(integer(item));
  return values;
}

const std::string& text(const Term& x) { return literal<std::string>(x, "a string"); }

ElementType dtype_or(const Term& x, ElementType absent) {
  return is_none(x) ? absent : converters::dtype_or(integer(x), absent);
}

Term call(std::string_view name, const Terms& arguments) {
  return composer_of(arguments[0]).call(name, arguments);
}

Term to(const Term& x, ElementType type) {
  return x.composer && element(x) == type ? x : call("aten::to.dtype", {x, type});
}

Term reshape(const Term& x, const Dims& shape) { return call("aten::reshape", {x, shape}); }

std::pair<Term, Term> range_with_zero(const Term& x, const Dims& axes, bool keeps_axes) {
  const Term least = call("aten::amin", {x, axes, keeps_axes});
  return {clamp(least, {}, 0), clamp(call("aten::amax", {x, axes, keeps_axes}), 0)};
}

Term saturate(const Term& x, const Term& low, const Term& high, ElementType type) {
  const Term clamped = clamp(x, low, high);
  // Vector units convert floats to 32 bits, and PyTorch's rule for what does not fit would need 64.
  return to(is_integer(type) && bit_width(type) < 32 ? to(clamped, I32) : clamped, type);
}

}  // namespace terms

Term::Term(const Dims& values) {
  Literal::List items;
  for (const int64_t value : values) items.push_back({value});
  literal.value = std::move(items);
}

Term::Term(ElementType element) : Term(converters::dtype_code(element)) {}

std::span<const Composition> compositions() {
  static const std::vector<Composition> all = [] {
    std::vector<Composition> joined;
    for (const auto family : {terms::torchao_compositions(), terms::pt2e_compositions()})
      joined.insert(joined.end(), family.begin(), family.end());
    return joined;
  }();
  return all;
}

const Composition* find_composition(std::string_view name) {
  const auto found = std::ranges::find(compositions(), name, &Composition::name);
  return found == compositions().end() ? nullptr : &*found;
}

}  // namespace ferrule::aten
