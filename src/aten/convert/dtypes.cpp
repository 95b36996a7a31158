#include "aten/convert/dtypes.h"

#include <cmath>

#include "base/float_format.h"

namespace ferrule::aten::converters {
namespace {

/// With the numbers of c10::ScalarType.
constexpr std::pair<ElementType, int64_t> kCodes[] = {{U8, 0},  {I8, 1},    {I16, 2},   {I32, 3},
                                                      {I64, 4}, {F16, 5},   {F32, 6},   {F64, 7},
                                                      {C64, 9}, {C128, 10}, {Bool, 11}, {BF16, 15}};

int category(ElementType element) {
  if (is_complex(element)) return 3;
  if (is_float(element)) return 2;
  return element == Bool ? 0 : 1;
}

using Maybe = std::optional<ElementType>;

/// A lesser kind of operand matters only where its category is higher.
Maybe combine(Maybe greater, Maybe lesser) {
  if (!greater || !lesser) return greater ? greater : lesser;
  if (category(*lesser) <= category(*greater)) return greater;
  if (!is_float(*greater)) return lesser;
  require(*greater != F16, "complex32 is not supported");
  return *greater == F64 ? C128 : C64;
}

}  // namespace

bool is_supported(ElementType element) {
  for (const auto& [type, code] : kCodes) {
    if (type == element) return true;
  }
  return false;
}

ElementType dtype_or(const Item& dtype, ElementType absent) {
  if (dtype.is_none()) return absent;
  for (const auto& [type, code] : kCodes) {
    if (code == dtype.integer()) return type;
  }
  decline("the dtype numbered ", dtype.integer(), " is not supported");
}

int64_t dtype_code(ElementType element) {
  for (const auto& [type, code] : kCodes) {
    if (type == element) return code;
  }
  decline(element, " is not supported");
}

ElementType promote(ElementType a, ElementType b) {
  if (a == b) return a;
  if (category(a) < category(b)) return promote(b, a);
  if (is_complex(a)) return part_type(b) == F64 ? C128 : a;
  if (category(a) > category(b)) return a;
  if (bit_width(a) == bit_width(b)) return is_float(a) ? F32 : I16;
  return bit_width(a) > bit_width(b) ? a : b;
}

ElementType result_type(const Items& operands) {
  Maybe dimensioned;
  Maybe zero_dimensional;
  Maybe numbers;
  for (const Item& operand : operands) {
    if (operand.is_none()) continue;
    Maybe& slot = operand.is_number()            ? numbers
                  : operand.tensor().rank() == 0 ? zero_dimensional
                                                 : dimensioned;
    const ElementType element = operand.is_number() && operand.element() == F64 ? F32 : operand.element();
    slot = slot ? promote(*slot, element) : element;
  }
  const Maybe result = combine(dimensioned, combine(zero_dimensional, numbers));
  require(result.has_value(), "expected a tensor or a number");
  return *result;
}

bool can_cast(ElementType from, ElementType to) { return category(from) <= category(to); }

ElementType compute_type(ElementType element) { return element == F16 || element == BF16 ? F32 : element; }

Array widen(Array x) { return x ? cast(x, compute_type(x.element())).with_strides(x.strides()) : x; }

ElementType number_type(ElementType element) {
  require(!is_complex(element), "complex numbers are not supported");
  if (is_float(element)) return F64;
  return element == Bool ? Bool : I64;
}

std::pair<double, double> finite_range(ElementType element) {
  if (is_float(element)) {
    const double highest = decode(element, float_format(element).max_finite_bits());
    return {-highest, highest};
  }
  const double limit = std::ldexp(1.0, bit_width(element) - (is_signed(element) ? 1 : 0));
  return {is_signed(element) ? -limit : 0, std::floor(std::nextafter(limit, 0.0))};
}

}  // namespace ferrule::aten::converters
