#include <algorithm>
#include <charconv>

#include "aten/exported.h"

namespace ferrule::aten {
namespace {

using enum SizeExpression::Kind;

constexpr int kDeepest = 100;

struct Function {
  std::string_view name;
  SizeExpression::Kind kind;
};

constexpr Function kFunctions[] = {{"Add", Add},
                                   {"Mul", Multiply},
                                   {"FloorDiv", FloorDivide},
                                   {"CleanDiv", FloorDivide},
                                   {"Mod", Modulo},
                                   {"PythonMod", Modulo},
                                   {"Max", Max},
                                   {"Min", Min},
                                   {"Pow", Power},
                                   {"PowByNatural", Power}};

/// expression = integer | 'text' | name | name=expression | name(expression, ...)
class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text), rest_(text) {}

  SizeExpression parse_all() {
    SizeExpression expression = parse(0);
    if (!rest_.empty()) refuse();
    return expression;
  }

 private:
  [[noreturn]] void refuse() const {
    fail(Code::InvalidArgument, "cannot read the size expression \"", text_.substr(0, 200),
         "\" at character ", text_.size() - rest_.size());
  }

  bool take(char expected) {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    if (!rest_.starts_with(expected)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  std::string_view take_prefix(size_t length) {
    const std::string_view prefix = rest_.substr(0, length);
    rest_.remove_prefix(prefix.size());
    return prefix;
  }

  SizeExpression parse(int depth) {
    if (depth > kDeepest) refuse();
    if (take('\'')) {
      SizeExpression symbol{.kind = Symbol, .symbol = std::string(take_prefix(rest_.find('\'')))};
      if (!take('\'')) refuse();
      return symbol;
    }
    const std::string_view word = take_prefix(rest_.find_first_of("(),= "));
    if (word.empty()) refuse();
    if (take('=')) {
      parse(depth + 1);
      return {Other};
    }
    if (!take('(')) {
      SizeExpression number;
      const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number.constant);
      return error == std::errc() && end == word.data() + word.size()
                 ? number
                 : SizeExpression{.kind = Other, .symbol = std::string(word)};
    }
    SizeExpression call{.kind = Other, .symbol = std::string(word)};
    do {
      call.operands.push_back(parse(depth + 1));
    } while (take(','));
    if (!take(')')) refuse();
    if (word == "Symbol" || word == "Integer" || word == "Identity") return std::move(call.operands[0]);
    const auto* function = std::ranges::find(kFunctions, word, &Function::name);
    if (function == std::end(kFunctions)) return call;
    return {.kind = function->kind, .operands = std::move(call.operands)};
  }

  std::string_view text_;
  std::string_view rest_;
};

std::optional<int64_t> combine(SizeExpression::Kind kind, int64_t a, int64_t b) {
  int64_t result = 1;
  switch (kind) {
    case Add: return __builtin_add_overflow(a, b, &result) ? std::nullopt : std::optional(result);
    case Multiply: return __builtin_mul_overflow(a, b, &result) ? std::nullopt : std::optional(result);
    case Max: return std::max(a, b);
    case Min: return std::min(a, b);
    case FloorDivide:
    case Modulo: {
      if (b == 0 || (b == -1 && a == INT64_MIN)) return std::nullopt;
      const bool rounds_down = a % b != 0 && (a < 0) != (b < 0);
      return kind == Modulo ? a % b + (rounds_down ? b : 0) : a / b - rounds_down;
    }
    case Power:
      if (b < 0 || b > 64) return std::nullopt;
      for (; b > 0; --b) {
        if (__builtin_mul_overflow(result, a, &result)) return std::nullopt;
      }
      return result;
    case Constant:
    case Symbol:
    case Other: break;
  }
  return std::nullopt;
}

std::string join_operands(const SizeExpression& expression, std::string_view separator, bool binds_tightly) {
  std::string text;
  for (const SizeExpression& operand : expression.operands) {
    const bool is_compound =
        !operand.operands.empty() && operand.kind != Max && operand.kind != Min && operand.kind != Modulo;
    const std::string part = binds_tightly && is_compound ? cat('(', operand, ')') : to_string(operand);
    if (text.empty()) {
      text = part;
    } else {
      text += expression.kind == Add && part.starts_with('-') ? " - " + part.substr(1) : cat(separator, part);
    }
  }
  return text;
}

}  // namespace

std::optional<int64_t> SizeExpression::evaluate(
    const std::function<std::optional<int64_t>(const std::string&)>& value_of) const {
  if (kind == Constant) return constant;
  if (kind == Symbol) return value_of(symbol);
  if (kind == Other || operands.empty()) return std::nullopt;
  std::optional<int64_t> result = operands[0].evaluate(value_of);
  for (size_t i = 1; result && i < operands.size(); ++i) {
    const std::optional<int64_t> next = operands[i].evaluate(value_of);
    result = next ? combine(kind, *result, *next) : std::nullopt;
  }
  return result;
}

SizeExpression parse_size_expression(std::string_view text) { return Parser(text).parse_all(); }

std::string to_string(const SizeExpression& expression) {
  switch (expression.kind) {
    case Constant: return cat(expression.constant);
    case Symbol: return expression.symbol;
    case Add: return join_operands(expression, " + ", false);
    case Multiply: return join_operands(expression, "*", true);
    case FloorDivide: return join_operands(expression, "//", true);
    case Power: return join_operands(expression, "**", true);
    case Modulo: return cat("Mod(", join_operands(expression, ", ", false), ')');
    case Max: return cat("Max(", join_operands(expression, ", ", false), ')');
    case Min: return cat("Min(", join_operands(expression, ", ", false), ')');
    case Other: break;
  }
  return expression.operands.empty()
             ? expression.symbol
             : cat(expression.symbol, '(', join_operands(expression, ", ", false), ')');
}

}  // namespace ferrule::aten
