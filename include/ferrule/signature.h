// What a model's method takes and returns.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ferrule/export.h"
#include "ferrule/value.h"

namespace ferrule {

/// One extent of a tensor.
struct Dimension {
  /// -1 where it varies.
  int64_t extent = -1;
  /// How it follows from the signature's symbols, such as "b" or "2*b + 1". Empty where it is fixed or free.
  std::string expression;

  bool operator==(const Dimension&) const = default;
};

/// Describes the values that may stand in one place: a type, and whatever else the model says.
struct FERRULE_API Spec {
  ValueType type;
  /// Of a tensor.
  std::optional<ElementType> element;
  std::optional<std::vector<Dimension>> dims;
  /// Of an int that follows from the signature's symbols.
  std::string expression;
  /// Of a tuple, list or dict whose length was fixed at export.
  std::optional<std::vector<Spec>> items;
  /// Of such a dict, one for each item.
  std::vector<Value> keys;
  /// The only value allowed, where it was fixed at export.
  std::optional<Value> constant;

  static Spec tensor(const Type& type);
  static Spec tensor(ElementType element, std::vector<Dimension> dims);
  static Spec fixed(Value constant);
  static Spec tuple(std::vector<Spec> items);
  static Spec list(std::vector<Spec> items);
  static Spec dict(std::vector<Value> keys, std::vector<Spec> items);

  bool operator==(const Spec& other) const;
};

struct Parameter {
  std::string name;
  Spec spec;
  std::optional<Value> default_value;
  bool is_keyword_only = false;

  bool operator==(const Parameter&) const = default;
};

/// A size that each call chooses, through the shapes of its arguments. The bounds are inclusive.
struct Symbol {
  std::string name;
  int64_t min = 0;
  int64_t max = std::numeric_limits<int64_t>::max();

  bool operator==(const Symbol&) const = default;
};

struct FERRULE_API Signature {
  std::string name;
  /// Those that are keyword-only come last.
  std::vector<Parameter> parameters;
  Spec result;
  std::vector<Symbol> symbols;
  /// What else must hold of the symbols, such as "a >= 2*b".
  std::vector<std::string> constraints;

  /// One argument for each parameter, with a placeholder for each tensor, given a size for each symbol.
  /// Throws InvalidArgument where the signature leaves something else open.
  std::vector<Value> placeholders(const std::map<std::string, int64_t>& sizes = {}) const;

  bool operator==(const Signature&) const = default;
};

/// For example `{"ids": int64[b,16], "mask": None}`.
FERRULE_API std::string to_string(const Spec& spec);
/// For example `forward(x: float32[b,3], scale: float = 1.0) -> float32[b] where 1 <= b <= 64`.
FERRULE_API std::string to_string(const Signature& signature);

}  // namespace ferrule
