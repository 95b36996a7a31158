// Operators that libtorch lacks, as torchao and PT2E define them in Python. Each is written once, as calls of
// ATen operators, which the converters compile and the fallback runs.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "aten/graph.h"

namespace ferrule::aten {

inline constexpr std::string_view kDequantiseAffine = "torchao::dequantize_affine";
// Packages store calls of these two, so their forms are fixed.
/// (self, dtype): each byte becomes two integers along the last axis, the low half first. The dtype is int8
/// or uint8, and says whether they have signs.
inline constexpr std::string_view kUnpackInt4 = "ferrule::unpack_int4";
/// (input, scale, zero_point, weight, weight_scale, bias): `linear` in float32 of an input and a weight of
/// bytes, as they would be dequantised. The weight is int8, with one scale or one for each row.
inline constexpr std::string_view kIntegerLinear = "ferrule::integer_linear";

class Composer;

/// A tensor that a composer holds, or a literal.
struct Term {
  Term() = default;
  Term(Literal value) : literal(std::move(value)) {}
  Term(bool value) : literal{value} {}
  Term(int value) : literal{int64_t{value}} {}
  Term(int64_t value) : literal{value} {}
  Term(double value) : literal{value} {}
  Term(const Dims& values);
  /// A dtype.
  Term(ElementType element);
  Term(Composer& owner, size_t position, ferrule::Type tensor)
      : composer(&owner), index(position), type(std::move(tensor)) {}

  Literal literal;
  /// Null for a literal.
  Composer* composer = nullptr;
  size_t index = 0;
  ferrule::Type type;
};

/// One call of a composition.
class Composer {
 public:
  virtual ~Composer() = default;
  /// None where the call leaves it out.
  virtual Term operator[](std::string_view argument) = 0;
  /// An operator that returns one tensor. Arguments are in the order of its schema.
  virtual Term call(std::string_view name, const std::vector<Term>& arguments) = 0;
};

struct Composition {
  std::string_view name;
  /// As a converter's, but with no default other than None.
  std::string_view signature;
  bool is_heavy = false;
  /// Throws InvalidArgument for arguments that do not fit.
  std::vector<Term> (*compose)(Composer&) = nullptr;
};

std::span<const Composition> compositions();
/// Null where there is none.
const Composition* find_composition(std::string_view name);

}  // namespace ferrule::aten
