#include "compiler/random/scope.h"

#include <algorithm>

#include "base/float_format.h"

namespace ferrule::testing {

using enum ElementType;
using ir::Opcode;
using ir::Value;

Dice::Dice(uint64_t seed) : engine_(seed) {
  const int64_t scale = below(100);
  Dims sizes{1, 2, 2, 3, 3, 4, 5};
  if (scale >= 30) sizes = {1, 2, 3, 4, 7, 8, 16, 17, 33, 64, 100};
  for (int i = 0; i < 3; ++i) sizes_.push_back(one_of(sizes));
  if (scale >= 88) sizes_.insert(sizes_.end(), 2, one_of<int64_t>({257, 300, 1000, 4096, 70'000}));
  if (chance(6)) sizes_.push_back(0);
  max_elements_ = scale < 30 ? 200 : scale < 88 ? 5'000 : 150'000;
  elements_ = {
      one_of<ElementType>({F32, F32, F64, I32}), one_of<ElementType>({F32, I32, I64, U32}),
      one_of<ElementType>({Bool, I8, U8, I16, U16, U64, BF16, F16, F64, C64, C128, I4, U4, F8E4M3FN})};
}

Dims Dice::shuffled(Dims values) {
  for (int64_t i = std::ssize(values); i > 1; --i) std::swap(values[i - 1], values[below(i)]);
  return values;
}

Dims Dice::some_of(const Dims& values, int percent) {
  Dims kept;
  for (int64_t value : values) {
    if (chance(percent)) kept.push_back(value);
  }
  return kept;
}

Dims Dice::shape() {
  Dims dims;
  for (auto rank = one_of<int>({0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 4}); rank > 0; --rank) {
    dims.push_back(size());
    if (!affords(dims)) dims.pop_back();
  }
  return dims;
}

ElementType Dice::index_element() { return one_of<ElementType>({I32, I32, I32, I32, I64, U32, U64, I8, U8}); }

int Dice::emphasis(size_t kind) {
  while (emphases_.size() <= kind) emphases_.push_back(one_of<int>({0, 0, 0, 1, 1, 6}));
  return emphases_[kind];
}

Tensor Dice::tensor(const Type& type) {
  const ElementType part = part_type(type.element);
  const int64_t count = type.size() * (is_complex(type.element) ? 2 : 1);
  const bool wild = is_integer(part) && chance(25);
  const uint64_t top_bit = uint64_t{1} << (bit_width(part) - 1);
  Tensor result(Type{part, {count}});
  for (int64_t i = 0; i < count; ++i) {
    const int64_t small = between(kind(part) == Kind::Unsigned ? 0 : -kDataBound, kDataBound);
    uint64_t bits = is_float(part) ? encode(part, static_cast<double>(small)) : small;
    if (wild && chance(50)) bits = chance(50) ? engine_() : top_bit - below(2);
    result.set_bits(i, bits);
  }
  return result.viewed_as(type);
}

int64_t exact_bound(ElementType element) {
  constexpr int kMostDigits = 22;
  if (!is_inexact(element)) return int64_t{1} << kMostDigits;
  return int64_t{1} << std::min(float_format(part_type(element)).mantissa_bits + 1, kMostDigits);
}

Term Scope::term(Value value, int64_t bound) const {
  const Type value_type = type(value);
  if (!is_inexact(value_type.element)) return {value, value_type, 1};
  ensure(bound <= exact_bound(value_type.element), "the floats of a random program are exact");
  return {value, value_type, std::max<int64_t>(bound, 1)};
}

Term Scope::any() {
  if (pool_.empty() || dice.chance(5)) return fresh({dice.element(), dice.shape()});
  const int64_t count = std::ssize(pool_);
  return pool_[count - 1 - dice.below(dice.chance(60) ? std::min<int64_t>(count, 2) : count)];
}

Term Scope::like(const Type& type) {
  Terms same_type;
  Terms same_shape;
  for (const Term& candidate : pool_) {
    if (candidate.type == type) same_type.push_back(candidate);
    if (candidate.type.dims == type.dims) same_shape.push_back(candidate);
  }
  if (!same_type.empty() && dice.chance(65)) return dice.one_of(same_type);
  if (!same_shape.empty() && dice.chance(35)) return converted(dice.one_of(same_shape), type.element);
  if (dice.chance(arguments_ ? 60 : 25)) return fresh(type);
  const Term source = any();
  if (source.type.size() == 0) return fresh(type);
  return converted(term(fitted(source.value, type.dims), source.bound), type.element);
}

Term Scope::fresh(const Type& type) {
  if (arguments_ && dice.chance(75)) {
    arguments_->push_back(dice.tensor(type));
    const Term parameter = term(region().add_parameter(type), Dice::kDataBound);
    if (type.rank() > 0 || dice.chance(20)) pool_.insert(pool_.begin(), parameter);
    return parameter;
  }
  if (type.rank() > 0 && dice.chance(30)) {
    const int64_t axis = dice.below(type.rank());
    const bool counts_exactly =
        is_integer(type.element) || (is_float(type.element) && type.dims[axis] <= exact_bound(type.element));
    return converted(term(iota(counts_exactly ? type : type.with_element(I32), axis), type.dims[axis]),
                     type.element);
  }
  const bool splat = type.size() > 500 || dice.chance(50);
  const Value value = constant(dice.tensor(splat ? type.with_dims({}) : type));
  return term(splat ? broadcast(value, type.dims) : value, Dice::kDataBound);
}

/// Gives a value that is not empty another shape.
Value Scope::fitted(Value value, const Dims& dims) {
  const Dims own = type(value).dims;
  const int64_t size = product(own);
  if (size == product(dims)) return reshape(value, dims);
  // It supplies as many leading or trailing axes as it can, and is broadcast along the others.
  const bool trailing = dice.chance(50);
  Dims axes = sequence(0, std::ssize(dims));
  while (product(pick(dims, axes)) > size) axes.erase(trailing ? axes.begin() : axes.end() - 1);
  const Dims part = pick(dims, axes);
  if (part != own)
    value = reshape(
        slice_axis(reshape(value, {size}), 0, dice.between(0, size - product(part)), product(part)), part);
  return broadcast(value, dims, axes);
}

Term Scope::converted(const Term& source, ElementType element) {
  const ElementType from = source.type.element;
  if (from == element) return source;
  Term input = limited(source, exact_bound(element));
  if (is_integer(from) && is_inexact(element)) {
    input.bound = bit_width(from) < 8 ? 15 : std::min<int64_t>(exact_bound(element), 100);
    if (bit_width(from) >= 8) input.value = wrapped(input.value, input.bound);
  }
  if (is_complex(from) && !is_complex(element))
    input.value = apply(dice.chance(50) ? Opcode::Real : Opcode::Imag, {input.value});
  return term(convert(input.value, element), input.bound);
}

Value Scope::wrapped(Value value, int64_t bound) {
  const ElementType element = type(value).element;
  if (is_complex(element)) {
    return apply(Opcode::Complex, {wrapped(apply(Opcode::Real, {value}), bound),
                                   wrapped(apply(Opcode::Imag, {value}), bound)});
  }
  return essential([&] {
    const auto number = [&](int64_t n) { return full_integer({element, {}}, n); };
    if (is_integer(element)) return apply(Opcode::Remainder, {value, number(bound + 1)});
    if (dice.chance(50)) return apply(Opcode::Clamp, {number(-bound), value, number(bound)});
    return convert(apply(Opcode::Remainder, {convert(value, I32), full_integer({I32, {}}, bound + 1)}),
                   element);
  });
}

Term Scope::limited(const Term& source, int64_t bound) {
  if (!is_inexact(source.type.element) || source.bound <= bound) return source;
  bound = std::min<int64_t>(bound, 30);
  return term(wrapped(source.value, bound), bound);
}

Value Scope::indices(const Type& type, int64_t size) {
  if (type.rank() == 0 && !counters.empty() && dice.chance(60))
    return convert(dice.one_of(counters), type.element);
  if (type.size() <= 500 && dice.chance(25)) {
    Tensor values(type);
    for (int64_t i = 0; i < type.size(); ++i) values.set_bits(i, dice.between(-1, size + 1));
    return constant(values);
  }
  const Value raw = like(type).value;
  if (dice.chance(25) || (bit_width(type.element) == 8 && size > 100)) return raw;
  const Value spread = apply(Opcode::Multiply, {raw, full_integer(type, size > 8 ? size / 7 : 1)});
  return apply(Opcode::Remainder, {is_signed(type.element) ? apply(Opcode::Abs, {spread}) : spread,
                                   full_integer(type, size + 1)});
}

Value Scope::essential(const std::function<Value()>& build) {
  set_location(std::make_shared<const std::string>("essential"));
  const Value value = build();
  set_location(nullptr);
  return value;
}

}  // namespace ferrule::testing
