// The expressions of a signature: sizes such as "2*b + 1", and constraints such as "math.ceil(a / 3) % 2 ==
// 1".
//
// They are Python's, and mean what they do there, but for `^`, which is a power as JAX prints it, and `xor`.
// docs/package.md lists the operators and functions.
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
  /// `number_of` gives a symbol's position among the sizes. Throws InvalidArgument on bad syntax.
  SizeExpression(std::string_view text, const std::function<size_t(std::string_view)>& number_of);

  /// A truth is worth 1 or 0. Nothing where a symbol is unsolved, Python would raise, an integer on the way
  /// outgrows 128 bits, or the result is no int64.
  std::optional<int64_t> evaluate(std::span<const int64_t> sizes) const;
  /// The same for a result that may be a float.
  std::optional<double> evaluate_real(std::span<const int64_t> sizes) const;
  /// Whether it has a value, and that is not zero.
  bool holds(std::span<const int64_t> sizes) const { return evaluate(sizes).value_or(0) != 0; }
  /// Each once.
  const std::vector<size_t>& symbols() const { return symbols_; }
  bool is_symbol() const { return terms_.size() == 1 && !symbols_.empty(); }

  enum class Operator : uint8_t;

 private:
  class Parser;
  /// Its operands are earlier terms, except that a literal has its bits, and a symbol its number, in `a`.
  struct Subexpression {
    Operator op;
    uint64_t a;
    uint64_t b;
    uint64_t c;
  };

  auto compute(std::span<const int64_t> sizes) const;

  std::vector<Subexpression> terms_;
  std::vector<size_t> symbols_;
};

}  // namespace ferrule::values
