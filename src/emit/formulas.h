// Finds how the numbers in a program follow from the sizes, given their values at many points.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ferrule/tensor.h"

namespace ferrule::emit {

/// No extent is so large.
inline constexpr int64_t kHugeExtent = int64_t{1} << 40;

/// In parentheses, unless it needs none.
std::string as_operand(const std::string& formula);

/// Every formula that it returns is a size expression (values/size_expression.h) that holds at all the
/// points. Equal lists of values get the same one.
class FormulaFinder {
 public:
  /// A point has a value for each name.
  FormulaFinder(std::vector<std::string> names, std::vector<Dims> points);

  /// Other formulas may build on this one.
  void add_term(std::string formula, const Dims& values);
  /// One that is no extent, but that a constant may have.
  void add_candidate(std::string formula) { candidates_.push_back(std::move(formula)); }
  /// There is a value for each point.
  std::optional<std::string> find(const Dims& values);
  /// Nothing unless all have formulas. Those that it finds become terms.
  std::optional<std::vector<std::string>> find(const std::vector<Dims>& lists);
  /// For arrays whose elements are all alike. It may build on what `find` has found.
  std::optional<std::string> find_constant(const std::vector<Tensor>& values);

 private:
  struct Term {
    std::string text;
    Dims values;
  };
  using Found = std::optional<std::string>;

  Found fit(const Dims& values) const;
  /// Only the points at `positions` count.
  Found find_at(const Dims& values, const Dims& positions) const;

  /// Whether a constant with this formula has these bits, as a library would compute them.
  bool gives(const std::string& formula, ElementType element, const std::vector<uint64_t>& bits) const;

  const std::vector<std::string> names_;
  const std::vector<Dims> points_;
  std::vector<Term> terms_;
  std::vector<Term> sums_;
  std::vector<std::string> candidates_;
  std::map<Dims, std::string> found_;
};

}  // namespace ferrule::emit
