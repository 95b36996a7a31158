// The language in which compositions are written. It has PyTorch's broadcasting and type promotion.
#pragma once

#include "aten/compositions.h"

namespace ferrule::aten::terms {

using Terms = std::vector<Term>;
using enum ElementType;

inline bool is_none(const Term& x) { return !x.composer && x.literal == Literal(); }
/// These throw InvalidArgument for a term of another kind.
const Dims& dims(const Term& x);
int64_t integer(const Term& x);
double real(const Term& x);
Dims integers(const Term& x);
const std::string& text(const Term& x);
ElementType dtype_or(const Term& x, ElementType absent);

inline ElementType element(const Term& x) { return x.type.element; }
inline bool is_byte(const Term& x) { return x.composer && (element(x) == I8 || element(x) == U8); }

/// The first argument is a tensor.
Term call(std::string_view name, const Terms& arguments);
Term to(const Term& x, ElementType type);
Term reshape(const Term& x, const Dims& shape);
inline Term operator+(const Term& a, const Term& b) { return call("aten::add.Tensor", {a, b}); }
inline Term operator-(const Term& a, const Term& b) { return call("aten::sub.Tensor", {a, b}); }
inline Term operator*(const Term& a, const Term& b) { return call("aten::mul.Tensor", {a, b}); }
inline Term operator/(const Term& a, const Term& b) { return call("aten::div.Tensor", {a, b}); }
inline Term operator-(const Term& x) { return call("aten::neg", {x}); }
inline Term operator>(const Term& a, const Term& b) {
  return call(b.composer ? "aten::gt.Tensor" : "aten::gt.Scalar", {a, b});
}
inline Term reciprocal(const Term& x) { return call("aten::reciprocal", {x}); }
inline Term round(const Term& x) { return call("aten::round", {x}); }
inline Term maximum(const Term& a, const Term& b) { return call("aten::maximum", {a, b}); }
inline Term clamp(const Term& x, const Term& low, const Term& high = {}) {
  return call(low.composer ? "aten::clamp.Tensor" : "aten::clamp", {x, low, high});
}
inline Term where(const Term& mask, const Term& a, const Term& b) {
  return call("aten::where.self", {mask, a, b});
}
inline Term full_like(const Term& x, const Term& value) { return call("aten::full_like", {x, value}); }

/// The least and the greatest along some axes, widened to take in zero.
std::pair<Term, Term> range_with_zero(const Term& x, const Dims& axes, bool keeps_axes);
/// Clamps whole numbers, and converts them.
Term saturate(const Term& x, const Term& low, const Term& high, ElementType type);

std::span<const Composition> torchao_compositions();
std::span<const Composition> pt2e_compositions();

}  // namespace ferrule::aten::terms
