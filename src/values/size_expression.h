// The integer expressions and constraints of a signature.
//
// Expressions in a signature are made of integers, symbols, + - * // % ^ **, parentheses, floordiv(a, b),
// mod(a, b), min(a, ...) and max(a, ...). A constraint joins two with == != <= >= < or >.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace ferrule::values {

/// The size of a symbol that has none yet.
inline constexpr int64_t kUnsolved = INT64_MIN;

class SizeExpression {
 public:
  /// `number_of` gives a symbol's position among the sizes. A comparison is worth 1 or 0. Throws
  /// InvalidArgument on bad syntax.
  SizeExpression(std::string_view text, const std::function<size_t(std::string_view)>& number_of);

  /// Nothing where a symbol is unsolved, or the arithmetic overflows or divides by zero.
  std::optional<int64_t> evaluate(std::span<const int64_t> sizes) const;
  /// Each once.
  const std::vector<size_t>& symbols() const { return symbols_; }
  bool is_symbol() const { return steps_.size() == 1 && !symbols_.empty(); }

 private:
  class Parser;
  enum class Operation : uint8_t;
  /// Its operands are earlier steps, except that those of a constant or symbol are its value or number.
  struct Step {
    Operation operation;
    int64_t left;
    int64_t right;
  };

  static std::optional<int64_t> apply(Operation operation, int64_t a, int64_t b);

  std::vector<Step> steps_;
  std::vector<size_t> symbols_;
};

}  // namespace ferrule::values
