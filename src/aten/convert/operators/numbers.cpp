// Python's arithmetic on numbers, as symbolic shapes and TorchScript use it. What is common stays a run-time
// computation; the rest reads its operands.
#include <algorithm>
#include <cmath>

#include "aten/convert/functions.h"

namespace ferrule::aten::converters {
namespace {

bool any_float(const Call& c) { return c[0].element() == F64 || c[1].element() == F64; }

template <size_t length>
struct Form {
  constexpr Form(const char (&form)[length]) { std::ranges::copy(form, text); }

  char text[length] = {};
};

/// Converts the call, and enters it among the ledger's steps if its numbers are known.
template <Form form, auto convert>
Item step(const Call& c) {
  Item result = convert(c);
  const auto is_known = [](const Item& item) {
    return item.kind() == Item::Kind::Number && item.has_value();
  };
  Ledger& ledger = c.scope.ledger();
  if (!ledger.keeps_arithmetic || !is_known(result) || !std::ranges::all_of(c.arguments, is_known))
    return result;
  SizeStep noted{form.text, {}, result.peek().real()};
  for (size_t i = 0; i < c.arguments.size(); ++i) noted.operands.at(i) = c.arguments[i].peek().real();
  return result.as_step(ledger.size_steps, noted, c.arguments);
}

/// `fold` computes the result from constants, and `build` from arrays.
Item evaluate(const Call& c, ElementType element, Item (*fold)(const Item&, const Item&),
              Array (*build)(Array, Array)) {
  const Item& a = c[0];
  const Item& b = c.arguments.size() > 1 ? c[1] : a;
  require(a.is_number() && b.is_number(), "expected numbers");
  const bool are_constants = a.is_constant() && b.is_constant();
  if (are_constants && !c.scope.ledger().keeps_arithmetic) return fold(a, b);
  const Array left = a.array(c.scope, element);
  const Array result = build(left, b.array(c.scope, element));
  if (are_constants) return fold(a, b).as_argument(result, Item::kSizes);
  if (!a.has_value() || !b.has_value()) return Item::computed(result);
  return fold(a.peek(), b.peek()).as_function_of(result, {a, b});
}

ElementType common_type(const Call& c) { return any_float(c) ? F64 : I64; }

bool are_integers(const Item& a, const Item& b) { return a.element() != F64 && b.element() != F64; }

Item narrowed(__int128 value) {
  require(value >= INT64_MIN && value <= INT64_MAX, "an integer overflows 64 bits");
  return static_cast<int64_t>(value);
}

Item integer_of(double value) {
  require(std::abs(value) < 0x1p63, "a float does not fit an integer");
  return static_cast<int64_t>(value);
}

/// For functions that serve integers, floats and arrays alike.
template <auto function>
Item arithmetic(const Call& c) {
  return evaluate(
      c, common_type(c),
      [](const Item& a, const Item& b) {
        return are_integers(a, b) ? narrowed(function(__int128{a.integer()}, __int128{b.integer()}))
                                  : Item(function(a.real(), b.real()));
      },
      [](Array a, Array b) { return function(a, b); });
}

constexpr auto kAdd = [](auto a, auto b) { return a + b; };
constexpr auto kSubtract = [](auto a, auto b) { return a - b; };
constexpr auto kMultiply = [](auto a, auto b) { return a * b; };

Item add(const Call& c) {
  if (!c[0].is_list()) return arithmetic<kAdd>(c);
  Items items = c[0].list();
  items.insert(items.end(), c[1].list().begin(), c[1].list().end());
  return items;
}

Item add_all(const Call& c) {
  Item total = 0;
  for (const Item& term : c[0].list()) total = step<"{0} + {1}", add>({c.scope, {}, {total, term}});
  return total;
}

Array nonzero(Array divisor) {
  divisor.scope().check(ne(divisor, 0), "ZeroDivisionError");
  return divisor;
}

double nonzero(const Item& divisor) {
  require(divisor.real() != 0, "it divides by zero");
  return divisor.real();
}

Item true_divide(const Call& c) {
  return evaluate(
      c, F64, [](const Item& a, const Item& b) -> Item { return a.real() / nonzero(b); },
      [](Array a, Array b) { return a / nonzero(b); });
}

Item floored_remainder(const Item& a, const Item& b) {
  nonzero(b);
  require(are_integers(a, b), "it is only supported for integers");
  const __int128 divisor = b.integer();
  return narrowed((a.integer() % divisor + divisor) % divisor);
}

Item floored_quotient(const Item& a, const Item& b) {
  const int64_t remainder = floored_remainder(a, b).integer();
  return narrowed((__int128{a.integer()} - remainder) / b.integer());
}

template <auto fold, auto build>
Item of_integers(const Call& c) {
  require(!any_float(c), "it is only supported for integers");
  return evaluate(c, I64, fold, build);
}

template <bool keeps_integers>
Item raise(const Call& c) {
  const double result = std::pow(c[0].real(), c[1].real());
  require(std::isfinite(result), "the power is not a finite real number");
  if (!keeps_integers || any_float(c) || c[1].integer() < 0) return result;
  require(std::abs(result) < 0x1p53, "the power is too large");
  return integer_of(std::round(result));
}

template <bool is_maximum>
Item extremum(const Call& c) {
  return evaluate(
      c, common_type(c),
      [](const Item& a, const Item& b) -> Item {
        if (are_integers(a, b)) return (a.integer() < b.integer()) == is_maximum ? b.integer() : a.integer();
        return (is_maximum ? b.real() > a.real() : b.real() < a.real()) ? b.real() : a.real();
      },
      [](Array a, Array b) { return where(is_maximum ? b > a : b < a, b, a); });
}

template <auto function>
Item comparison(const Call& c) {
  return evaluate(
      c, common_type(c),
      [](const Item& a, const Item& b) -> Item {
        return are_integers(a, b) ? function(a.integer(), b.integer()) : function(a.real(), b.real());
      },
      [](Array a, Array b) { return function(a, b); });
}

constexpr auto kLess = [](auto a, auto b) { return a < b; };
constexpr auto kLessOrEqual = [](auto a, auto b) { return a <= b; };
constexpr auto kGreater = [](auto a, auto b) { return a > b; };
constexpr auto kGreaterOrEqual = [](auto a, auto b) { return a >= b; };

bool are_equal(const Item& a, const Item& b) {
  if (a.is_text()) return a.text() == b.text();
  if (!a.is_list()) return are_integers(a, b) ? a.integer() == b.integer() : a.real() == b.real();
  return std::ranges::equal(a.list(), b.list(), are_equal);
}

template <bool is_equal>
Item equality(const Call& c) {
  if (!c[0].is_number()) return are_equal(c[0], c[1]) == is_equal;
  return evaluate(
      c, common_type(c), [](const Item& a, const Item& b) -> Item { return are_equal(a, b) == is_equal; },
      [](Array a, Array b) { return is_equal ? eq(a, b) : ne(a, b); });
}

template <auto function>
Item bitwise(const Call& c) {
  require(!any_float(c), "expected integers");
  return evaluate(
      c, promote(c[0].element(), c[1].element()),
      [](const Item& a, const Item& b) {
        const int64_t bits = function(a.integer(), b.integer());
        return a.element() == Bool && b.element() == Bool ? Item(bits != 0) : Item(bits);
      },
      [](Array a, Array b) { return function(a, b); });
}

constexpr auto kAnd = [](auto a, auto b) { return a & b; };
constexpr auto kOr = [](auto a, auto b) { return a | b; };

Item negate(const Call& c) {
  return evaluate(
      c, c[0].element() == F64 ? F64 : I64,
      [](const Item& a, const Item&) {
        return a.element() == F64 ? Item(-a.real()) : narrowed(-__int128{a.integer()});
      },
      [](Array a, Array) { return -a; });
}

Item logical_not(const Call& c) {
  return evaluate(
      c, Bool, [](const Item& a, const Item&) -> Item { return !a.flag(); },
      [](Array a, Array) { return ~a; });
}

/// Python's `bool`, `int` or `float`, of a number or a tensor of one element.
template <ElementType element>
Item convert_to(const Call& c) {
  const Item number = c[0].unboxed();
  if (element == I64 && number.element() == F64 && !number.is_constant())
    c.scope.check(abs(number.array(c.scope)) < 0x1p63, "a float does not fit an integer");
  return evaluate(
      {c.scope, {}, Items(1, number)}, element,
      [](const Item& a, const Item&) -> Item {
        if (element == I64) return a.element() == F64 ? integer_of(a.real()) : a.integer();
        return element == Bool ? Item(a.flag()) : Item(a.real());
      },
      [](Array a, Array) { return a; });
}

/// A tensor that TorchScript passes in the place of a number.
Item implicit(const Call& c) {
  require(c.self().rank() == 0, "the tensor has dimensions");
  return c[0].unboxed();
}

template <auto function>
Item rounded(const Call& c) {
  return c[0].element() == F64 ? integer_of(function(c[0].real())) : c[0];
}

Item square_root(const Call& c) {
  require(c[0].real() >= 0, "the number is negative");
  return std::sqrt(c[0].real());
}

Item range_length(const Call& c) {
  nonzero(c[2]);
  const __int128 step = c[2].integer();
  return narrowed(
      std::max<__int128>((c[1].integer() + step - c[0].integer() - (step > 0 ? 1 : -1)) / step, 0));
}

Item choose(const Call& c) { return c[c[0].flag() ? 1 : 2]; }

Item derive_index(const Call& c) {
  return arithmetic<kAdd>({c.scope, {}, {arithmetic<kMultiply>({c.scope, {}, {c[0], c[2]}}), c[1]}});
}

constexpr unsigned kScalar = kFree | kRunTimeNumbers;

// TorchScript has an overload for each pair of types.
#define FERRULE_OVERLOADS(name) name " " name ".int " name ".float " name ".int_float " name ".float_int"

constexpr Row kRows[] = {
    {"_operator.add add.t " FERRULE_OVERLOADS("add"), "...", kScalar, step<"{0} + {1}", add>},
    {"torch.sym_sum sum.int", "...", kScalar, add_all},
    {"_operator.sub " FERRULE_OVERLOADS("sub"), "...", kScalar, step<"{0} - {1}", arithmetic<kSubtract>>},
    {"_operator.mul " FERRULE_OVERLOADS("mul"), "...", kScalar, step<"{0} * {1}", arithmetic<kMultiply>>},
    {"_operator.truediv div div.int div.float", "...", kScalar, step<"{0} / {1}", true_divide>},
    {"_operator.floordiv floordiv.int", "...", kScalar,
     step<"{0} // {1}", of_integers<floored_quotient, floor_divide>>},
    {"_operator.mod remainder.int", "...", kScalar,
     step<"{0} % {1}", of_integers<floored_remainder, floor_remainder>>},
    {"_operator.pow pow.int_to_int", "...", kFree, step<"{0} ** {1}", raise<true>>},
    {"math.pow pow.int pow.float pow.int_float pow.float_int", "...", kFree,
     step<"{0} ** {1}", raise<false>>},
    {"_operator.neg neg.int neg.float neg.Scalar", "...", kScalar, step<"-{0}", negate>},
    {"torch.sym_max " FERRULE_OVERLOADS("prim::max"), "...", kScalar, step<"max({0}, {1})", extremum<true>>},
    {"torch.sym_min " FERRULE_OVERLOADS("prim::min"), "...", kScalar, step<"min({0}, {1})", extremum<false>>},
    {"_operator.eq eq.bool eq.str eq.device eq.int_list " FERRULE_OVERLOADS("eq"), "...", kScalar,
     step<"{0} == {1}", equality<true>>},
    {"_operator.ne ne.bool ne.str ne.device ne.int_list " FERRULE_OVERLOADS("ne"), "...", kScalar,
     step<"{0} != {1}", equality<false>>},
    {"_operator.lt " FERRULE_OVERLOADS("lt"), "...", kScalar, step<"{0} < {1}", comparison<kLess>>},
    {"_operator.le " FERRULE_OVERLOADS("le"), "...", kScalar, step<"{0} <= {1}", comparison<kLessOrEqual>>},
    {"_operator.gt " FERRULE_OVERLOADS("gt"), "...", kScalar, step<"{0} > {1}", comparison<kGreater>>},
    {"_operator.ge " FERRULE_OVERLOADS("ge"), "...", kScalar,
     step<"{0} >= {1}", comparison<kGreaterOrEqual>>},
    {"_operator.and_ __and__.bool __and__.int", "...", kScalar, step<"{0} & {1}", bitwise<kAnd>>},
    {"_operator.or_ __or__.bool __or__.int", "...", kScalar, step<"{0} | {1}", bitwise<kOr>>},
    {"_operator.not_ torch.sym_not __not__", "...", kScalar, step<"not {0}", logical_not>},
    {"torch.sym_ite", "...", kFree, step<"{1} if {0} else {2}", choose>},
    {"Bool.int Bool.float", "...", kScalar, step<"{0} != 0", convert_to<Bool>>},
    {"torch.sym_int math.trunc Int.bool Int.float Int.Scalar", "...", kScalar,
     step<"trunc({0})", convert_to<I64>>},
    {"torch.sym_float Float.bool Float.int Float.Scalar", "...", kScalar, convert_to<F64>},
    {"math.floor floor.int floor.float", "...", kFree,
     step<"floor({0})", rounded<[](double x) { return std::floor(x); }>>},
    {"math.ceil ceil.int ceil.float", "...", kFree,
     step<"ceil({0})", rounded<[](double x) { return std::ceil(x); }>>},
    {"math.sqrt torch.sym_sqrt torch._sym_sqrt sqrt.int sqrt.float", "...", kFree,
     step<"sqrt({0})", square_root>},
    {"__range_length", "lo hi step", kFree, step<"max(-(({0} - {1}) // {2}), 0)", range_length>},
    {"__derive_index", "index start step", kScalar, step<"{0} * {2} + {1}", derive_index>},

    {"Bool.Tensor is_nonzero", "...", 0, convert_to<Bool>},
    {"Int.Tensor", "...", 0, convert_to<I64>},
    {"Float.Tensor", "...", 0, convert_to<F64>},
    {"item _local_scalar_dense", "self", 0, [](const Call& c) { return c[0].unboxed(); }},
    {"ScalarImplicit", "a", 0, implicit},
    {"FloatImplicit", "a", 0,
     [](const Call& c) { return convert_to<F64>({c.scope, {}, Items(1, implicit(c))}); }},
    {"IntImplicit", "a", kIntegral | kNumeric, implicit},
    {"prim::NumToTensor.Scalar prim::NumToTensor.bool", "a", kRunTimeNumbers,
     [](const Call& c) { return c[0].boxed(c.scope); }},
};

#undef FERRULE_OVERLOADS

}  // namespace

ConverterRows number_rows() { return kRows; }

}  // namespace ferrule::aten::converters
