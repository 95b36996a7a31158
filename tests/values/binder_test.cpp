#include "values/binder.h"

#include <cmath>

#include "support.h"
#include "values/signatures.h"

namespace ferrule::values {
namespace {

using enum ElementType;

Spec vector_of(const char* size) { return Spec::tensor(F32, {{-1, size}}); }
Spec typed(const char* type) { return {ValueType::parse(type)}; }
Value floats(int64_t count) { return zeros(F32, {count}); }

std::string refusal(const Signature& signature, const std::vector<Value>& arguments,
                    const Keywords& keywords = {}) {
  const std::string error = error_of([&] { Binder(signature).bind(arguments, keywords); });
  return error.starts_with("INVALID_ARGUMENT: ") ? error.substr(18) : error;
}

Dims sizes(const Signature& signature, const std::vector<Value>& arguments) {
  return Binder(signature).bind(arguments, {}).sizes;
}

/// What the back end gets for one parameter.
Value leaf(const Spec& spec, const Value& argument) {
  return *Binder({"f", {{"x", spec}}}).bind({&argument, 1}, {}).leaves.at(0);
}

Signature nested() {
  const Spec ids = Spec::tensor(I64, {{-1, "b"}, {16}});
  return {"main",
          {{"inputs", Spec::dict({"ids", "mask"}, {Spec::list({ids, ids, ids}), Spec::fixed({})})}},
          vector_of("b"),
          {{"b", 1, 64}}};
}

Value nested_with(const Value& last, const Value& mask = {}) {
  return Value::dict(
      {{"mask", mask},
       {"ids", Value::list({zeros(I64, {3, 16}), zeros(I64, {3, 16}), last}, ValueType::Any)}});
}

TEST(Binder, NamesThePathOfAWrongArgument) {
  EXPECT_EQ(sizes(nested(), {nested_with(zeros(I64, {3, 16}))}), Dims{3});
  EXPECT_EQ(refusal(nested(), {nested_with(zeros(F32, {3, 16}))}),
            R"(inputs["ids"][2]: expected int64[b,16], got float32[3,16])");
  EXPECT_EQ(refusal(nested(), {nested_with(zeros(I64, {3}))}),
            R"(inputs["ids"][2]: expected int64[b,16], got int64[3])");
  EXPECT_EQ(refusal(nested(), {nested_with("a")}), R"(inputs["ids"][2]: expected int64[b,16], got str)");
  EXPECT_EQ(refusal(nested(), {nested_with(zeros(I64, {4, 16}))}),
            R"(inputs["ids"][2]: expected int64[b,16], got int64[4,16]; b = 3 in inputs["ids"][0])");
  EXPECT_EQ(refusal(nested(), {nested_with(zeros(I64, {3, 16}), floats(2))}),
            R"(inputs["mask"]: expected None, got float32[2]; the value was fixed at export)");
}

TEST(Binder, ChecksStructure) {
  const Signature signature{"f", {{"x", Spec::dict({"a"}, {Spec::tuple({typed("int")})})}}};
  EXPECT_EQ(refusal(signature, {Value::dict({{"a", Value::list({1})}})}), "no error");
  EXPECT_EQ(refusal(signature, {Value::dict()}), R"(x["a"]: expected (int,), got no such key)");
  EXPECT_EQ(refusal(signature, {Value::dict({{"a", Value::tuple({1, 2})}})}),
            R"(x["a"]: expected (int,), got (1, 2))");
  EXPECT_EQ(refusal(signature, {Value::dict({{"a", Value::tuple({1})}, {"b", 2}})}),
            R"(x["b"]: expected no such key, got int; the keys are ["a"])");
  EXPECT_EQ(refusal(signature, {3}), R"(x: expected {"a": (int,)}, got int)");
}

TEST(Binder, BindsKeywordsAndDefaults) {
  const Signature signature{
      "f", {{"a", typed("int")}, {"b", typed("float"), 0.5}, {"c", Spec::fixed(2), {}, true}}, typed("None")};
  EXPECT_EQ(to_string(signature), "f(a: int, b: float = 0.5, *, c: 2) -> None");
  const Keywords keywords{{"a", 7}};
  const Binder binder(signature);
  const BoundArguments bound = binder.bind({}, keywords);
  ASSERT_EQ(bound.leaves.size(), 2);
  EXPECT_EQ(*bound.leaves[0], Value(7));
  EXPECT_EQ(*bound.leaves[1], Value(0.5));
  EXPECT_EQ(refusal(signature, {}), "a: expected int, got no argument");
  EXPECT_EQ(refusal(signature, {1}, {{"a", 1}}), "a: expected one argument, got two");
  EXPECT_EQ(refusal(signature, {1}, {{"b", 1}, {"b", 1}}), "b: expected one argument, got two");
  EXPECT_EQ(refusal(signature, {1}, {{"c", 3}}), "c: expected 2, got 3; the value was fixed at export");
  EXPECT_TRUE(refusal(signature, {1}, {{"d", 3}}).starts_with("d: no such parameter in f("));
  EXPECT_TRUE(refusal(signature, {1, 2, 2, 4}).starts_with("too many arguments: expected at most 3, got 4"));
}

TEST(Binder, SolvesSymbolsInAnyOrder) {
  const Signature signature{"f",
                            {{"x", vector_of("a*b + floordiv(a, 2)")}, {"y", vector_of("2*a + 1")}},
                            {},
                            {{"a", 1, 9}, {"b", 1}, {"unused"}},
                            {"a >= b"}};
  EXPECT_EQ(sizes(signature, {floats(14), floats(9)}), (Dims{4, 3, -1}));
  EXPECT_EQ(refusal(signature, {floats(14), floats(8)}),
            "y: expected float32[2*a + 1], got float32[8]; a is an integer");
  EXPECT_EQ(refusal(signature, {floats(14), floats(21)}),
            "y: expected float32[2*a + 1], got float32[21]; 1 <= a <= 9");
  EXPECT_TRUE(refusal(signature, {floats(2), floats(9)}).ends_with("; b >= 1"));
  EXPECT_NE(refusal(signature, {floats(22), floats(9)}).find("; a >= b, but a = 4 in x, b = 5 in x"),
            std::string::npos);
  EXPECT_EQ(refusal({"f", {{"x", vector_of("a*b")}}, {}, {{"a"}, {"b"}}}, {floats(4)}),
            "x: the arguments do not determine the symbols of float32[a*b]");
}

TEST(Binder, RefusesWhereAConstraintHasNoValue) {
  const Signature signature{"f", {{"x", vector_of("a")}}, {}, {{"a"}}, {"6 % a == 0"}};
  EXPECT_EQ(sizes(signature, {floats(3)}), Dims{3});
  EXPECT_TRUE(refusal(signature, {floats(0)}).ends_with("6 % a == 0, but a = 0 in x"));
}

TEST(Binder, TakesSymbolsFromInts) {
  const Signature signature{
      "f", {{"n", {.type = ValueType::Int, .expression = "s"}}, {"x", vector_of("s")}}, {}, {{"s"}}};
  EXPECT_EQ(sizes(signature, {0, floats(0)}), Dims{0});
  EXPECT_EQ(refusal(signature, {2, floats(3)}), "x: expected float32[s], got float32[3]; s = 2 in n");
}

TEST(Binder, IsLenientWhereNothingIsLost) {
  EXPECT_EQ(leaf(typed("float"), 2), Value(2.0));
  EXPECT_EQ(leaf(typed("Optional[float]"), zeros(I32, {})), Value(0.0));
  EXPECT_ERROR_WITH(leaf(typed("int"), zeros(F32, {})), "x: expected int, got float32[]");
  EXPECT_EQ(leaf(typed("Tuple[int, float]"), Value::list({1, 2})), Value::tuple({1, 2.0}));
  for (const char* type : {"List[str]", "Optional[List[str]]"})
    EXPECT_EQ(leaf(typed(type), Value::list()).type(), ValueType::parse("List[str]"));
  EXPECT_EQ(leaf(typed("Dict[str, List[float]]"), Value::dict({{"a", Value::list()}}))["a"].type(),
            ValueType::parse("List[float]"));
  EXPECT_EQ(leaf(typed("Dict[int, int]"), Value::dict()).type(), ValueType::parse("Dict[int, int]"));
  EXPECT_EQ(leaf(Spec::tensor({F32, {}}), 2).as_tensor().elements<float>()[0], 2.0F);

  EXPECT_ERROR_WITH(leaf(typed("int"), 2.0), "x: expected int, got float");
  EXPECT_ERROR_WITH(leaf(typed("int"), true), "x: expected int, got bool");
  EXPECT_ERROR_WITH(leaf(typed("List[str]"), Value::list({}, ValueType::Int)),
                    "x: expected List[str], got List[int]");
  EXPECT_ERROR_WITH(leaf(typed("Dict[str, List[int]]"), Value::dict({{"a", Value::list({1.5})}})),
                    "x[\"a\"][0]: expected int, got float");
  EXPECT_ERROR_WITH(leaf(Spec::tensor({U8, {}}), 256), "x: expected uint8[], got int 256");
  EXPECT_ERROR_WITH(leaf(Spec::tensor({U64, {}}), -1), "got int -1");
}

TEST(Binder, RefusesToExecuteWithoutData) {
  const Binder binder(nested());
  const std::vector<Value> arguments = binder.signature().placeholders({{"b", 5}});
  EXPECT_EQ(binder.bind(arguments, {}).sizes, Dims{5});
  EXPECT_ERROR_WITH(binder.require_data(binder.bind(arguments, {})),
                    R"(FAILED_PRECONDITION: inputs["ids"][0]: the placeholder int64[5,16])");
  EXPECT_ERROR_WITH(binder.signature().placeholders(), "no size is given for b");
  EXPECT_ERROR_WITH(binder.signature().placeholders({{"c", 1}}), "there is no symbol c");
}

TEST(SizeExpression, FollowsPython) {
  const auto value = [](const char* text) {
    return SizeExpression(text, [](std::string_view) { return 0; }).evaluate(Dims{-7});
  };
  EXPECT_EQ(value("floordiv(a, 2)"), -4);
  EXPECT_EQ(value("a % 3 + a // -2"), 5);
  EXPECT_EQ(value("- a^2 + 2**3 * max(1, a, 2) - 1 - 1"), -35);
  EXPECT_EQ(value("min(a, 0) <= -7"), 1);
  EXPECT_EQ(value("mod(1, a + 7)"), std::nullopt);
  EXPECT_EQ(value("a^40"), std::nullopt);
  EXPECT_EQ(value("math.ceil(a / 2) + math.floor(a / 2) * 10 + math.trunc(0.5*torch.sym_float(a)) * 100"),
            -343);
  EXPECT_EQ(value("round(2.5) + round(3.5) * 10 + round(a / 2) * 100"), -358);
  EXPECT_EQ(value("round(2.675, 2) == 2.67 and -7.5 % 2 == 0.5 and -7.5 // 2 == -4 and 2**-1 == 5e-1"), 1);
  EXPECT_EQ(value("(a & 12) + (a | 2) + (a xor 1) + abs(a)"), 2);
  EXPECT_EQ(value("a == -7 or 1 // (a + 7) > 0"), 1);
  EXPECT_EQ(value("a != -7 and 1 // (a + 7) > 0"), 0);
  EXPECT_EQ(value("(1 if not a < 0 else 2 if True else 3) * torch.sym_max(a, 5)"), 10);
  EXPECT_EQ(value("torch._sym_sqrt(-a) > 2.6 and math.log2(8) == 3 and a > -math.inf"), 1);
  EXPECT_EQ(value("9223372036854775807 - a > 2**63 and 2**100 % 7 == 2 and (-1)**1001 == -1"), 1);
  for (const char* text :
       {"a / 0 > 1", "math.sqrt(a) > 1", "a / 2", "2**200 > 1", "int(math.nan)", "0.5 & 1"})
    EXPECT_EQ(value(text), std::nullopt) << text;
  for (const char* text :
       {"ceil(a, 2)", "a if a", "", "a +", "(a", "2a", "f(a)", "a < 1 < 2", "99999999999999999999"})
    EXPECT_ERROR_WITH(value(text), "cannot read the size");
  EXPECT_ERROR_WITH(value(std::string(100000, '(').c_str()), "cannot read the size");
}

TEST(Signature, PrintsAndSurvivesJson) {
  Signature signature = nested();
  EXPECT_EQ(
      to_string(signature),
      R"(main(inputs: {"ids": [int64[b,16], int64[b,16], int64[b,16]], "mask": None}) -> float32[b] where 1 <= b <= 64)");
  Tensor scale = zeros(F32, {1});
  scale.elements<float>()[0] = -1.5F;
  const Value odd = Value::tuple(
      {scale, HUGE_VAL, 2.0, true, "s", Value::list({}, ValueType::Int), Value::dict({{1, {}}})});
  signature.parameters.push_back({"odd", {odd.type()}, odd, true});
  signature.constraints = {"b % 2 == 0"};
  EXPECT_EQ(signature_from_json(Json::parse(to_json(signature).dump())), signature);
}

}  // namespace
}  // namespace ferrule::values
