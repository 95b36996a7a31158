#include "values/size_expression.h"

#include <algorithm>
#include <bit>
#include <cctype>
#include <charconv>
#include <cmath>

#include "base/error.h"

namespace ferrule::values {

// clang-format off
enum class SizeExpression::Operator : uint8_t {
  IntLiteral, FloatLiteral, Symbol,
  // (a if b else c), and (the function kRealFunctions[c] of a).
  Choose, RealFunction,
  // These make an int of a float.
  Floor, Ceil, Trunc, Round,
  Add, Subtract, Multiply, Divide, FloorDivide, Modulo, Power, RoundDigits, BitAnd, BitOr, BitXor,
  Equal, Unequal, AtMost, AtLeast, Less, Greater,
};
// clang-format on

namespace {

using Operator = SizeExpression::Operator;
using enum Operator;
using Wide = __int128_t;

// NOLINTBEGIN(bugprone-macro-parentheses)
#define REAL(name) {#name, [](double x) -> double { return std::name(x); }}
// NOLINTEND(bugprone-macro-parentheses)
constexpr std::pair<std::string_view, double (*)(double)> kRealFunctions[] = {
    {"float", [](double x) { return x; }},
    REAL(sqrt),
    REAL(exp),
    REAL(log),
    REAL(log2),
    REAL(sin),
    REAL(cos),
    REAL(tan),
    REAL(sinh),
    REAL(cosh),
    REAL(tanh),
    REAL(asin),
    REAL(acos),
    REAL(atan),
    REAL(asinh)};
#undef REAL

/// An int or a float of Python's, or the exception that it would raise.
struct Number {
  enum Kind : uint8_t { Raised, Int, Float } kind;
  Wide integer;
  double real;

  static Number of(Wide value) { return {Int, value, 0}; }
  static Number of_real(double value) { return {Float, 0, value}; }
  double as_real() const { return kind == Float ? real : static_cast<double>(integer); }
};

template <typename T>
Number compare(Operator op, T a, T b) {
  if (op == Equal || op == Unequal) return Number::of((a == b) == (op == Equal));
  if (op == AtMost || op == AtLeast) return Number::of(op == AtMost ? a <= b : a >= b);
  return Number::of(op == Less ? a < b : a > b);
}

Number to_int(double whole) {
  return std::abs(whole) < 0x1p126 ? Number::of(static_cast<Wide>(whole)) : Number{};
}

Number on_floats(Operator op, double a, double b) {
  if (op >= Equal) return compare(op, a, b);
  if (op == Floor || op == Ceil) return to_int(op == Floor ? std::floor(a) : std::ceil(a));
  if (op == Trunc || op == Round) return to_int(op == Trunc ? std::trunc(a) : a - std::remainder(a, 1.0));
  if (op == Add || op == Subtract) return Number::of_real(op == Add ? a + b : a - b);
  if (op == Multiply) return Number::of_real(a * b);
  if (op == Power) return std::isfinite(std::pow(a, b)) ? Number::of_real(std::pow(a, b)) : Number{};
  if (op == RoundDigits && b >= 0 && b < 30) {
    char text[360];
    const char* end =
        std::to_chars(text, std::end(text), a, std::chars_format::fixed, static_cast<int>(b)).ptr;
    std::from_chars(text, end, a);
    return Number::of_real(a);
  }
  if (op > Power || b == 0) return {};
  if (op == Divide) return Number::of_real(a / b);
  double rest = std::fmod(a, b);
  if (rest != 0 && (rest < 0) != (b < 0)) rest += b;
  return Number::of_real(op == Modulo ? rest : std::round((a - rest) / b));
}

Number on_ints(Operator op, Wide a, Wide b) {
  if (op >= Equal) return compare(op, a, b);
  if (op <= Round || (op == RoundDigits && b >= 0)) return Number::of(a);
  if (op >= BitAnd) return Number::of(op == BitAnd ? a & b : op == BitOr ? a | b : a ^ b);
  Wide result = 1;
  bool overflows = false;
  if (op == Add) {
    overflows = __builtin_add_overflow(a, b, &result);
  } else if (op == Subtract) {
    overflows = __builtin_sub_overflow(a, b, &result);
  } else if (op == Multiply) {
    overflows = __builtin_mul_overflow(a, b, &result);
  } else if (op == Power && b >= 0) {
    // The powers of 0, 1 and -1 repeat, and by then all others have overflowed.
    for (b = std::min(b, 128 + b % 2); !overflows && b > 0; --b)
      overflows = __builtin_mul_overflow(result, a, &result);
  } else if (op == FloorDivide || op == Modulo) {
    if (b == 0 || (b == -1 && __builtin_sub_overflow(0, a, &result))) return {};
    const bool was_rounded_up = a % b != 0 && (a < 0) != (b < 0);
    result = op == Modulo ? a % b + (was_rounded_up ? b : 0) : a / b - (was_rounded_up ? 1 : 0);
  } else {
    return on_floats(op, static_cast<double>(a), static_cast<double>(b));
  }
  return overflows ? Number{} : Number::of(result);
}

}  // namespace

/// Each rule returns the position of the term that holds its value.
class SizeExpression::Parser {
 public:
  Parser(std::string_view text, const std::function<size_t(std::string_view)>& number_of,
         SizeExpression& result)
      : text_(text), rest_(text), number_of_(number_of), result_(result) {
    skip(0);
    conditional();
    if (!rest_.empty()) refuse();
  }

 private:
  using Spelling = std::pair<std::string_view, Operator>;
  static constexpr int kDeepest = 100;

  static bool is_letter(unsigned char c) { return std::isalnum(c) || c == '_' || c == '.' || c >= 0x80; }

  [[noreturn]] void refuse() const {
    fail(Code::InvalidArgument, "cannot read the size \"", text_.substr(0, 200), "\" at column ",
         text_.size() - rest_.size() + 1);
  }
  void skip(size_t count) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(' ', count), rest_.size()));
  }
  bool take(std::string_view word) {
    if (!rest_.starts_with(word) ||
        (is_letter(word[0]) && rest_.size() > word.size() && is_letter(rest_[word.size()])))
      return false;
    skip(word.size());
    return true;
  }
  void expect(std::string_view word) {
    if (!take(word)) refuse();
  }
  const Spelling* take(std::span<const Spelling> choices) {
    const auto found =
        std::ranges::find_if(choices, [&](const Spelling& choice) { return take(choice.first); });
    return found == choices.end() ? nullptr : &*found;
  }
  /// A unary operator has its operand twice.
  size_t add(Operator op, uint64_t a, std::optional<uint64_t> b = {}, uint64_t c = 0) {
    result_.terms_.push_back({op, a, b.value_or(a), c});
    return result_.terms_.size() - 1;
  }
  size_t negated(size_t value) {
    return add(Multiply, add(Subtract, add(IntLiteral, 0), add(IntLiteral, 1)), value);
  }
  size_t is_false(size_t value) { return add(Equal, add(IntLiteral, 0), value); }
  size_t nested(size_t (Parser::*rule)()) {
    if (++depth_ > kDeepest) refuse();
    const size_t value = (this->*rule)();
    --depth_;
    return value;
  }

  size_t conditional() {
    size_t value = conjunction();
    while (take("or")) value = add(Choose, value, value, conjunction());
    if (!take("if")) return value;
    const size_t condition = nested(&Parser::conditional);
    expect("else");
    return add(Choose, value, condition, nested(&Parser::conditional));
  }
  size_t conjunction() {
    size_t value = comparison();
    while (take("and")) value = add(Choose, comparison(), value, value);
    return value;
  }
  size_t comparison() {
    static constexpr Spelling kComparisons[] = {{"==", Equal},   {"!=", Unequal}, {"<=", AtMost},
                                                {">=", AtLeast}, {"<", Less},     {">", Greater}};
    if (take("not")) return is_false(nested(&Parser::comparison));
    const size_t left = arithmetic(0);
    const Spelling* found = take(kComparisons);
    return found ? add(found->second, left, arithmetic(0)) : left;
  }
  size_t arithmetic(size_t level) {
    static constexpr Spelling kOperators[] = {{"|", BitOr},        {"xor", BitXor}, {"&", BitAnd},
                                              {"+", Add},          {"-", Subtract}, {"*", Multiply},
                                              {"//", FloorDivide}, {"/", Divide},   {"%", Modulo}};
    // Where each level of precedence begins among them, the loosest first.
    static constexpr size_t kLevels[] = {0, 1, 2, 3, 5, std::size(kOperators)};
    if (level + 1 == std::size(kLevels)) return nested(&Parser::factor);
    size_t left = arithmetic(level + 1);
    while (const Spelling* found = take({kOperators + kLevels[level], kOperators + kLevels[level + 1]}))
      left = add(found->second, left, arithmetic(level + 1));
    return left;
  }
  size_t factor() {
    if (take("-")) return negated(nested(&Parser::factor));
    const size_t base = atom();
    return take("^") || take("**") ? add(Power, base, nested(&Parser::factor)) : base;
  }
  size_t atom() {
    if (take("(")) {
      const size_t value = conditional();
      expect(")");
      return value;
    }
    const std::string_view word(rest_.begin(), std::ranges::find_if_not(rest_, is_letter));
    if (word.empty()) refuse();
    if (word[0] >= '0' && word[0] <= '9')
      return word.find_first_of(".e") == std::string_view::npos ? literal<uint64_t>(IntLiteral)
                                                                : literal<double>(FloatLiteral);
    skip(word.size());
    if (take("(")) return call(word);
    if (word == "True" || word == "False") return add(IntLiteral, word == "True");
    if (word == "math.inf" || word == "math.nan")
      return add(FloatLiteral, std::bit_cast<uint64_t>(word == "math.inf" ? HUGE_VAL : std::nan("")));
    return add(Symbol, result_.symbols_.emplace_back(number_of_(word)));
  }
  template <typename T>
  size_t literal(Operator op) {
    T value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc()) refuse();
    skip(end - rest_.data());
    return add(op, std::bit_cast<uint64_t>(value));
  }
  size_t call(std::string_view name) {
    static constexpr Spelling kUnary[] = {{"floor", Floor}, {"ceil", Ceil},
                                          {"trunc", Trunc}, {"int", Trunc},
                                          {"round", Round}, {"cast_symbool_to_symint_guardless", Trunc}};
    static constexpr Spelling kBinary[] = {
        {"floordiv", FloorDivide}, {"mod", Modulo}, {"round", RoundDigits}};
    for (const std::string_view module : {"math.", "torch.sym_", "torch._sym_"}) {
      if (name.starts_with(module)) name.remove_prefix(module.size());
    }
    std::vector<size_t> operands;
    do {
      operands.push_back(conditional());
    } while (take(","));
    expect(")");
    size_t a = operands[0];
    if ((name == "min" || name == "max") && operands.size() > 1) {
      for (const size_t b : std::span(operands).subspan(1))
        a = add(Choose, b, add(name == "min" ? Less : Greater, b, a), a);
      return a;
    }
    if (name == "ite" && operands.size() == 3) return add(Choose, operands[1], a, operands[2]);
    const auto* binary = std::ranges::find(kBinary, name, &Spelling::first);
    if (binary != std::end(kBinary) && operands.size() == 2) return add(binary->second, a, operands[1]);
    if (operands.size() != 1) refuse();
    if (name == "not") return is_false(a);
    if (name == "abs") return add(Choose, negated(a), add(Less, a, add(IntLiteral, 0)), a);
    if (const auto* unary = std::ranges::find(kUnary, name, &Spelling::first); unary != std::end(kUnary))
      return add(unary->second, a);
    const auto* real =
        std::ranges::find(kRealFunctions, name, [](const auto& function) { return function.first; });
    if (real == std::end(kRealFunctions)) refuse();
    return add(RealFunction, a, a, real - kRealFunctions);
  }

  std::string_view text_;
  std::string_view rest_;
  const std::function<size_t(std::string_view)>& number_of_;
  SizeExpression& result_;
  int depth_ = 0;
};

SizeExpression::SizeExpression(std::string_view text,
                               const std::function<size_t(std::string_view)>& number_of) {
  const Parser parser(text, number_of, *this);
  std::ranges::sort(symbols_);
  symbols_.erase(std::ranges::unique(symbols_).begin(), symbols_.end());
}

auto SizeExpression::compute(std::span<const int64_t> sizes) const {
  // Calls evaluate short expressions, and should not allocate for them.
  Number few[32];
  std::vector<Number> many(terms_.size() > std::size(few) ? terms_.size() : 0);
  Number* values = many.empty() ? few : many.data();
  const auto value_of = [&](Operator op, uint64_t a, uint64_t b, uint64_t c) -> Number {
    if (op == IntLiteral) return Number::of(a);
    if (op == FloatLiteral) return Number::of_real(std::bit_cast<double>(a));
    if (op == Symbol) return sizes[a] == kUnsolved ? Number{} : Number::of(sizes[a]);
    // What the side that is not chosen would raise does not matter.
    if (op == Choose && values[b].kind != Number::Raised) return values[values[b].as_real() != 0 ? a : c];
    if (values[a].kind == Number::Raised || values[b].kind == Number::Raised) return {};
    if (op == RealFunction) {
      const double result = kRealFunctions[c].second(values[a].as_real());
      return std::isfinite(result) ? Number::of_real(result) : Number{};
    }
    return values[a].kind == Number::Int && values[b].kind == Number::Int
               ? on_ints(op, values[a].integer, values[b].integer)
               : on_floats(op, values[a].as_real(), values[b].as_real());
  };
  Number last{};
  for (size_t i = 0; i < terms_.size(); ++i)
    last = values[i] = value_of(terms_[i].op, terms_[i].a, terms_[i].b, terms_[i].c);
  return last;
}

std::optional<double> SizeExpression::evaluate_real(std::span<const int64_t> sizes) const {
  const Number last = compute(sizes);
  return last.kind == Number::Raised ? std::nullopt : std::optional(last.as_real());
}

std::optional<int64_t> SizeExpression::evaluate(std::span<const int64_t> sizes) const {
  const Number last = compute(sizes);
  if (last.kind != Number::Int || last.integer != static_cast<int64_t>(last.integer)) return std::nullopt;
  return static_cast<int64_t>(last.integer);
}

}  // namespace ferrule::values
