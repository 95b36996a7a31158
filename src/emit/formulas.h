// Finds how the numbers in a program follow from the sizes, given their values at many points.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ferrule/tensor.h"

namespace ferrule::emit {

/// Every formula that it returns is a size expression (values/size_expression.h) that holds at all the
/// points.
class FormulaFinder {
 public:
  /// A point has a value for each name.
  FormulaFinder(std::vector<std::string> names, std::vector<Dims> points);

  /// Each list has a value for each point. Nothing unless all have formulas.
  std::optional<std::vector<std::string>> find(const std::vector<Dims>& lists);
  /// For arrays whose elements are all alike. It may build on what `find` has found.
  std::optional<std::string> find_constant(const std::vector<Tensor>& values) const;

 private:
  struct Term {
    std::string text;
    Dims values;
  };
  using Found = std::optional<std::string>;

  Found find(const Dims& values) const;
  /// Only the points at `positions` count.
  Found find_at(const Dims& values, const Dims& positions) const;

  /// Whether a constant with this formula has these bits, as a library would compute them.
  bool gives(const std::string& formula, ElementType element, const std::vector<uint64_t>& bits) const;

  const std::vector<std::string> names_;
  const std::vector<Dims> points_;
  std::vector<Term> terms_;
};

}  // namespace ferrule::emit
