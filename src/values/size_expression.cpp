#include "values/size_expression.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/error.h"

namespace ferrule::values {

enum class SizeExpression::Operation : uint8_t {
  Constant,
  Symbol,
  Add,
  Subtract,
  Multiply,
  Power,
  FloorDivide,
  Modulo,
  Min,
  Max,
  Equal,
  Unequal,
  AtMost,
  AtLeast,
  Less,
  Greater,
};

/// Each rule returns the position of the step that holds its value.
class SizeExpression::Parser {
 public:
  Parser(std::string_view text, const std::function<size_t(std::string_view)>& number_of,
         SizeExpression& result)
      : text_(text), rest_(text), number_of_(number_of), result_(result) {}

  void comparison() {
    static constexpr Spelling kComparisons[] = {{"==", Equal},   {"!=", Unequal}, {"<=", AtMost},
                                                {">=", AtLeast}, {"<", Less},     {">", Greater}};
    const int64_t left = sum();
    if (const std::optional<Operation> operation = take(kComparisons)) add(*operation, left, sum());
    skip_spaces();
    if (!rest_.empty()) refuse();
  }

 private:
  using enum Operation;
  using Spelling = std::pair<std::string_view, Operation>;
  static constexpr int kDeepest = 100;

  [[noreturn]] void refuse() const {
    fail(Code::InvalidArgument, "cannot read the size \"", text_.substr(0, 200), "\" at column ",
         text_.size() - rest_.size() + 1);
  }
  void skip_spaces() {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
  }
  bool take(std::string_view word) {
    skip_spaces();
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }
  std::optional<Operation> take(std::span<const Spelling> choices) {
    for (const auto& [word, operation] : choices) {
      if (take(word)) return operation;
    }
    return std::nullopt;
  }
  int64_t add(Operation operation, int64_t left, int64_t right = 0) {
    result_.steps_.push_back({operation, left, right});
    return std::ssize(result_.steps_) - 1;
  }

  int64_t sum() {
    static constexpr Spelling kSums[] = {{"+", Add}, {"-", Subtract}};
    int64_t left = product();
    while (const std::optional<Operation> operation = take(kSums)) left = add(*operation, left, product());
    return left;
  }
  int64_t product() {
    static constexpr Spelling kProducts[] = {{"*", Multiply}, {"//", FloorDivide}, {"%", Modulo}};
    int64_t left = factor();
    while (const std::optional<Operation> operation = take(kProducts)) left = add(*operation, left, factor());
    return left;
  }
  int64_t factor() {
    if (++depth_ > kDeepest) refuse();
    const bool is_negated = take("-");
    int64_t value = is_negated ? factor() : atom();
    if (is_negated) value = add(Subtract, add(Constant, 0), value);
    if (take("^") || take("**")) value = add(Power, value, factor());
    --depth_;
    return value;
  }
  int64_t atom() {
    if (take("(")) return closed(sum());
    const auto is_letter = [](unsigned char c) { return std::isalnum(c) || c == '_' || c >= 0x80; };
    const std::string_view word(rest_.begin(), std::ranges::find_if_not(rest_, is_letter));
    if (word.empty()) refuse();
    rest_.remove_prefix(word.size());
    if (word[0] >= '0' && word[0] <= '9') {
      int64_t value = 0;
      const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
      if (error != std::errc() || end != word.data() + word.size()) refuse();
      return add(Constant, value);
    }
    if (take("(")) return call(word);
    return add(Symbol, static_cast<int64_t>(result_.symbols_.emplace_back(number_of_(word))));
  }
  int64_t call(std::string_view name) {
    static constexpr Spelling kFunctions[] = {
        {"floordiv", FloorDivide}, {"mod", Modulo}, {"min", Min}, {"max", Max}};
    const auto* function = std::ranges::find(kFunctions, name, &Spelling::first);
    if (function == std::end(kFunctions)) refuse();
    int64_t left = sum();
    while (take(",")) left = add(function->second, left, sum());
    return closed(left);
  }
  int64_t closed(int64_t value) {
    if (!take(")")) refuse();
    return value;
  }

  std::string_view text_;
  std::string_view rest_;
  const std::function<size_t(std::string_view)>& number_of_;
  SizeExpression& result_;
  int depth_ = 0;
};

SizeExpression::SizeExpression(std::string_view text,
                               const std::function<size_t(std::string_view)>& number_of) {
  Parser(text, number_of, *this).comparison();
  std::ranges::sort(symbols_);
  symbols_.erase(std::ranges::unique(symbols_).begin(), symbols_.end());
}

std::optional<int64_t> SizeExpression::apply(Operation operation, int64_t a, int64_t b) {
  using enum Operation;
  int64_t result = 1;
  bool overflows = false;
  switch (operation) {
    case Constant:
    case Symbol: return a;
    case Add: overflows = __builtin_add_overflow(a, b, &result); break;
    case Subtract: overflows = __builtin_sub_overflow(a, b, &result); break;
    case Multiply: overflows = __builtin_mul_overflow(a, b, &result); break;
    case Power:
      overflows = b < 0 || b > 63;
      while (!overflows && b-- > 0) overflows = __builtin_mul_overflow(result, a, &result);
      break;
    case FloorDivide:
    case Modulo: {
      if (b == 0 || (b == -1 && a == INT64_MIN)) return std::nullopt;
      const bool was_rounded_up = a % b != 0 && (a < 0) != (b < 0);
      return operation == Modulo ? a % b + (was_rounded_up ? b : 0) : a / b - (was_rounded_up ? 1 : 0);
    }
    case Min: return std::min(a, b);
    case Max: return std::max(a, b);
    case Equal: return a == b;
    case Unequal: return a != b;
    case AtMost: return a <= b;
    case AtLeast: return a >= b;
    case Less: return a < b;
    case Greater: return a > b;
  }
  return overflows ? std::nullopt : std::optional(result);
}

std::optional<int64_t> SizeExpression::evaluate(std::span<const int64_t> sizes) const {
  // Calls evaluate short expressions, and should not allocate for them.
  int64_t few[32];
  std::vector<int64_t> many(steps_.size() > std::size(few) ? steps_.size() : 0);
  int64_t* values = many.empty() ? few : many.data();
  std::optional<int64_t> value;
  for (size_t i = 0; i < steps_.size(); ++i) {
    const auto [operation, left, right] = steps_[i];
    if (operation == Operation::Constant) {
      value = left;
    } else if (operation == Operation::Symbol) {
      value = sizes[left] == kUnsolved ? std::nullopt : std::optional(sizes[left]);
    } else {
      value = apply(operation, values[left], values[right]);
    }
    if (!value) break;
    values[i] = *value;
  }
  return value;
}

}  // namespace ferrule::values
