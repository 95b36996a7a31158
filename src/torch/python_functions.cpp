// Python's arithmetic, with which an exported program computes sizes.
#include <cmath>

#include "torch/operators.h"

namespace ferrule::bridge {
namespace {

bool is_whole(const IValue& value) { return value.isInt() || value.isBool(); }
int64_t whole(const IValue& value) { return value.isBool() ? value.toBool() : value.toInt(); }
double real(const IValue& value) { return is_whole(value) ? whole(value) : value.toDouble(); }

void check_range(bool overflows) { TORCH_CHECK(!overflows, "an integer does not fit int64"); }
void check_divisor(const IValue& value) { TORCH_CHECK(real(value) != 0, "division by zero"); }

IValue add(const IValue& a, const IValue& b) {
  if (!is_whole(a) || !is_whole(b)) return real(a) + real(b);
  int64_t result = 0;
  check_range(__builtin_add_overflow(whole(a), whole(b), &result));
  return result;
}

IValue multiply(const IValue& a, const IValue& b) {
  if (!is_whole(a) || !is_whole(b)) return real(a) * real(b);
  int64_t result = 0;
  check_range(__builtin_mul_overflow(whole(a), whole(b), &result));
  return result;
}

IValue negate(const IValue& a) { return multiply(a, -1); }
IValue subtract(const IValue& a, const IValue& b) { return add(a, negate(b)); }

IValue divide(const IValue& a, const IValue& b) {
  check_divisor(b);
  return real(a) / real(b);
}

IValue modulo(const IValue& a, const IValue& b) {
  check_divisor(b);
  const auto with_sign = [](auto rest, auto divisor) {
    return rest != 0 && (rest < 0) != (divisor < 0) ? rest + divisor : rest;
  };
  if (!is_whole(a) || !is_whole(b)) return with_sign(std::fmod(real(a), real(b)), real(b));
  return whole(b) == -1 ? 0 : with_sign(whole(a) % whole(b), whole(b));
}

IValue floor_divide(const IValue& a, const IValue& b) {
  const IValue exact = subtract(a, modulo(a, b));
  if (!exact.isInt()) return std::round(real(exact) / real(b));
  return whole(b) == -1 ? negate(exact) : IValue(whole(exact) / whole(b));
}

IValue power(const IValue& a, const IValue& b) {
  if (!is_whole(a) || !is_whole(b) || whole(b) < 0) return std::pow(real(a), real(b));
  if (whole(b) == 0) return 1;
  const IValue root = power(a, whole(b) / 2);
  return multiply(multiply(root, root), whole(b) % 2 ? a : IValue(1));
}

std::partial_ordering compare(const IValue& a, const IValue& b) {
  if (is_whole(a) && is_whole(b)) return whole(a) <=> whole(b);
  return real(a) <=> real(b);
}

/// One of the two, as a float if either is one.
IValue choose(bool first, const IValue& a, const IValue& b) {
  const IValue& chosen = first ? a : b;
  return is_whole(a) && is_whole(b) ? chosen : IValue(real(chosen));
}

IValue bits(int64_t result, const IValue& a, const IValue& b) {
  return a.isBool() && b.isBool() ? IValue(result != 0) : IValue(result);
}

IValue rounded(const IValue& a, double (*round)(double)) {
  if (is_whole(a)) return whole(a);
  const double result = round(real(a));
  check_range(!(std::abs(result) < 0x1p63));
  return static_cast<int64_t>(result);
}

IValue item(const IValue& container, const IValue& position) {
  const Stack items = items_of(container);
  return items.at(whole(position) + (whole(position) < 0 ? std::ssize(items) : 0));
}

using Argument = const IValue&;

constexpr std::pair<std::string_view, IValue (*)(Argument)> kUnary[] = {
    {"_operator.neg", negate},
    {"_operator.pos", [](Argument a) { return add(a, 0); }},
    {"_operator.abs", [](Argument a) { return real(a) < 0 ? negate(a) : add(a, 0); }},
    {"_operator.not_", [](Argument a) { return IValue(real(a) == 0); }},
    {"torch.sym_not", [](Argument a) { return IValue(real(a) == 0); }},
    {"torch.sym_float", [](Argument a) { return IValue(real(a)); }},
    {"torch.sym_int", [](Argument a) { return rounded(a, std::trunc); }},
    {"torch.sym_sqrt", [](Argument a) { return IValue(std::sqrt(real(a))); }},
    {"torch._sym_sqrt", [](Argument a) { return IValue(std::sqrt(real(a))); }},
    {"math.sqrt", [](Argument a) { return IValue(std::sqrt(real(a))); }},
    {"math.trunc", [](Argument a) { return rounded(a, std::trunc); }},
    {"math.floor", [](Argument a) { return rounded(a, std::floor); }},
    {"math.ceil", [](Argument a) { return rounded(a, std::ceil); }},
    {"builtins.round", [](Argument a) { return rounded(a, std::nearbyint); }},
    {"torch.sym_sum",
     [](Argument a) {
       IValue sum = 0;
       for (const IValue& term : items_of(a)) sum = add(sum, term);
       return sum;
     }},
};

constexpr std::pair<std::string_view, IValue (*)(Argument, Argument)> kBinary[] = {
    {"_operator.add", add},
    {"_operator.sub", subtract},
    {"_operator.mul", multiply},
    {"_operator.truediv", divide},
    {"_operator.floordiv", floor_divide},
    {"_operator.mod", modulo},
    {"_operator.pow", power},
    {"_operator.getitem", item},
    {"_operator.lshift", [](Argument a, Argument b) { return multiply(a, power(2, b)); }},
    {"_operator.rshift", [](Argument a, Argument b) { return floor_divide(a, power(2, b)); }},
    {"_operator.and_", [](Argument a, Argument b) { return bits(whole(a) & whole(b), a, b); }},
    {"_operator.or_", [](Argument a, Argument b) { return bits(whole(a) | whole(b), a, b); }},
    {"_operator.xor", [](Argument a, Argument b) { return bits(whole(a) ^ whole(b), a, b); }},
    {"_operator.eq", [](Argument a, Argument b) { return IValue(compare(a, b) == 0); }},
    {"_operator.ne", [](Argument a, Argument b) { return IValue(compare(a, b) != 0); }},
    {"_operator.lt", [](Argument a, Argument b) { return IValue(compare(a, b) < 0); }},
    {"_operator.le", [](Argument a, Argument b) { return IValue(compare(a, b) <= 0); }},
    {"_operator.gt", [](Argument a, Argument b) { return IValue(compare(a, b) > 0); }},
    {"_operator.ge", [](Argument a, Argument b) { return IValue(compare(a, b) >= 0); }},
    {"torch.sym_max", [](Argument a, Argument b) { return choose(compare(a, b) >= 0, a, b); }},
    {"torch.sym_min", [](Argument a, Argument b) { return choose(compare(a, b) <= 0, a, b); }},
    {"math.pow", [](Argument a, Argument b) { return IValue(std::pow(real(a), real(b))); }},
};

}  // namespace

Operation find_python_function(std::string_view name, size_t operand_count) {
  for (const auto& [known, function] : kUnary) {
    if (known == name && operand_count == 1)
      return [function](Stack& stack) { stack = {function(stack[0])}; };
  }
  for (const auto& [known, function] : kBinary) {
    if (known == name && operand_count == 2)
      return [function](Stack& stack) { stack = {function(stack[0], stack[1])}; };
  }
  if (name == "torch.sym_ite" && operand_count == 3)
    return [](Stack& stack) { stack = {stack[whole(stack[0]) ? 1 : 2]}; };
  return nullptr;
}

}  // namespace ferrule::bridge
