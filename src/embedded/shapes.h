// From the sizes that a caller gives to a variant, and the shapes of all arrays.
#pragma once

#include <vector>

#include "embedded/description.h"
#include "values/size_expression.h"

namespace ferrule::embedded {

struct Shapes {
  size_t variant = 0;
  /// The arguments, the state and then the results.
  std::vector<Type> arrays;
  /// The values of the variant's formulas.
  std::vector<int32_t> symbols;
  std::vector<double> constants;
};

class ShapeSolver {
 public:
  /// The interface must outlive it.
  explicit ShapeSolver(const Interface& interface);

  /// The answer lasts until the next question. Throws InvalidArgument where no variant takes the sizes.
  const Shapes& solve(const int64_t* given);

 private:
  using Formulas = std::vector<values::SizeExpression>;
  struct VariantFormulas {
    Formulas premises;
    Formulas symbols;
    Formulas constants;
    std::vector<Formulas> results;
  };

  Formulas parse(const std::vector<std::string>& texts) const;
  void check_sizes() const;
  [[noreturn]] void refuse(std::string_view reason) const;
  void evaluate(const Formulas& formulas, Dims& dims) const;

  const Interface& interface_;
  Formulas constraints_;
  std::vector<Formulas> arguments_;
  std::vector<VariantFormulas> variants_;
  /// With those that are fixed.
  Dims sizes_;
  bool is_solved_ = false;
  Shapes shapes_;
};

}  // namespace ferrule::embedded
