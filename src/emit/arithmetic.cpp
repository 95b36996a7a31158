#include "emit/arithmetic.h"

#include <algorithm>
#include <cmath>
#include <format>

#include "base/error.h"

namespace ferrule::emit {
namespace {

/// Expressions have no names for their parts, so each step may double one's length.
constexpr size_t kLongestFormula = 2000;

/// A number at each point.
using Numbers = std::vector<double>;

bool is_constant(const Numbers& numbers) {
  return std::ranges::count(numbers, numbers[0]) == std::ssize(numbers);
}

bool are_finite(const Numbers& numbers) {
  return std::ranges::all_of(numbers, [](double number) { return std::isfinite(number); });
}

std::optional<Dims> as_integers(const Numbers& numbers) {
  const auto is_integer = [](double number) {
    return number == std::trunc(number) && std::abs(number) < kHugeExtent;
  };
  if (!std::ranges::all_of(numbers, is_integer)) return std::nullopt;
  return Dims(numbers.begin(), numbers.end());
}

class Follower {
 public:
  Follower(const std::vector<Dims>& extents, FormulaFinder& finder) : extents_(extents), finder_(finder) {
    // Operands may be products of these.
    finder_.find(extents_);
  }

  void take(std::string_view form, const std::array<Numbers, 3>& operands, const Numbers& results) {
    if (std::ranges::all_of(operands, is_constant) || !std::ranges::all_of(operands, are_finite) ||
        !are_finite(results))
      return;
    std::array<std::string, 3> texts;
    for (size_t i = 0; i < texts.size(); ++i) {
      const std::optional<std::string> formula = formula_of(operands[i]);
      if (!formula)
        fail(Code::Unimplemented,
             "it computes with a number that follows from the sizes by no simple formula");
      texts[i] = as_operand(*formula);
    }
    const std::string exact = std::vformat(form, std::make_format_args(texts[0], texts[1], texts[2]));
    if (exact.size() > kLongestFormula) fail(Code::Unimplemented, "its arithmetic on sizes is too long");
    if (const std::optional<std::string> simple = formula_of(results)) {
      if (*simple != exact) premises.insert(cat(as_operand(exact), " == ", as_operand(*simple)));
    } else if (const std::optional<Dims> integers = as_integers(results)) {
      const std::string whole = cat("int(", exact, ')');
      premises.insert(cat(as_operand(exact), " == ", whole));
      finder_.add_term(whole, *integers);
      finder_.find(extents_);
    } else {
      reals_.emplace(results, exact);
      finder_.add_candidate(exact);
    }
  }

  std::set<std::string> premises;

 private:
  std::optional<std::string> formula_of(const Numbers& numbers) {
    if (const std::optional<Dims> integers = as_integers(numbers)) return finder_.find(*integers);
    if (is_constant(numbers)) return std::format("{}", numbers[0]);
    const auto found = reals_.find(numbers);
    return found == reals_.end() ? std::nullopt : std::optional(found->second);
  }

  const std::vector<Dims>& extents_;
  FormulaFinder& finder_;
  std::map<Numbers, std::string> reals_;
};

}  // namespace

std::set<std::string> follow_arithmetic(const std::vector<std::span<const SizeStep>>& steps,
                                        const std::vector<Dims>& extents, FormulaFinder& finder) {
  Follower follower(extents, finder);
  for (size_t position = 0; position < steps[0].size(); ++position) {
    std::array<Numbers, 3> operands;
    Numbers results;
    for (const std::span<const SizeStep> at_point : steps) {
      for (size_t i = 0; i < operands.size(); ++i) operands[i].push_back(at_point[position].operands[i]);
      results.push_back(at_point[position].result);
    }
    follower.take(steps[0][position].form, operands, results);
  }
  return std::move(follower.premises);
}

}  // namespace ferrule::emit
