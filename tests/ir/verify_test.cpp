#include "ir/verify.h"

#include <gtest/gtest.h>

#include <fstream>

#include "ir/builder.h"
#include "ir/text.h"

namespace ferrule::ir {
namespace {

void expect_refusal(const std::function<void()>& action, const std::string& part) {
  try {
    action();
    ADD_FAILURE() << "accepted, but expected: " << part;
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find(part), std::string::npos) << error.what() << "\nlacks: " << part;
  }
}

/// Each function but the last calls the next `calls` times.
std::string chain_of_calls(int length, int calls) {
  std::string text;
  for (int i = 0; i < length; ++i) {
    text += cat("func f", i, "() {");
    for (int k = 0; k < calls && i + 1 < length; ++k) text += cat(" call() {callee = \"f", i + 1, "\"}");
    text += " return }\n";
  }
  return text;
}

TEST(Verify, RefusesOpsThatBreakTheirRule) {
  std::ifstream file("tests/ir/refused.txt");
  ASSERT_TRUE(file);
  for (std::string op, message; std::getline(file, op);) {
    if (op.empty() || op[0] == '#') continue;
    std::getline(file >> std::ws, message);
    expect_refusal(
        [&] {
          parse_region(
              cat("(s: f32[], v: f32[4], m: f32[2,3], i: i32[], k: i32[4], t: token[]) {", op, " return }"));
        },
        message);
  }
}

TEST(Verify, RefusesValuesThatAreNotDefinedYet) {
  for (Value operand : {-1, 0, 7}) {
    Region region;
    region.append({Opcode::Negate, {operand}}, {Type{}});
    expect_refusal([&] { verify(region); }, "an operand is not defined before it");
  }
  Region region;
  region.set_results({0});
  expect_refusal([&] { verify(region); }, "returns a value that it does not define");
}

TEST(Verify, ChecksCallsAndDonations) {
  const auto refuse = [](const std::string& text, const char* part) {
    expect_refusal([&] { parse_module(text); }, part);
  };
  refuse(R"(func f() { call() {callee = "g"} return } func g() { call() {callee = "f"} return })",
         "is recursive");
  refuse(R"(func f() { call() {callee = "g"} return } func g(x: i1[]) { return })",
         "operands of 'g' to be [i1[]]");
  refuse("func f() { return } func f() { return }", "two functions are named 'f'");
  const std::string main = " func f(x: f32[2], y: f32[3]) { return x }";
  refuse("donate 2" + main, "there are only 2");
  refuse("donate 0 donate 0" + main, "donated twice");
  refuse("donate 1 to 0" + main, "another size");
}

TEST(Verify, BoundsNestingAndInlinedSize) {
  EXPECT_NO_THROW(parse_module(chain_of_calls(kMaxNesting, 1)));
  expect_refusal([] { parse_module(chain_of_calls(kMaxNesting + 1, 1)); }, "nested more than");
  expect_refusal([] { parse_module(chain_of_calls(80, 2)); }, "once its calls are inlined");
}

TEST(Builder, WorksOutResultTypes) {
  Region region;
  Builder builder(region);
  const Value x = region.add_parameter({ElementType::F32, {4, 6}});
  const Value zero = builder.full({ElementType::F32, {}}, 0);
  const auto type = [&](Value value) { return to_string(builder.type(value)); };
  EXPECT_EQ(type(builder.apply(Opcode::Complex, {zero, x})), "complex<f32>[4,6]");
  EXPECT_EQ(type(builder.bitcast(x, ElementType::U8)), "ui8[4,6,4]");
  EXPECT_EQ(type(builder.pad(x, zero, {1, -2}, {0, 0}, {2, 0})), "f32[11,4]");
  EXPECT_EQ(type(builder.window(x, {2, 3}, {2, 1}, {1, 2})), "f32[2,2,2,3]");
  EXPECT_EQ(type(builder.dot(x, x, {}, {}, {0}, {0})), "f32[6,6]");
  EXPECT_EQ(type(builder.reduce(Opcode::Add, x, zero, {0})), "f32[6]");
  const Region twice = parse_region("(a: f32[]) { two = f32[]{2} b = multiply(a, two) return b }");
  const auto body = [&](Builder& inner, const Values& parameters) {
    return inner.map_region(twice, {parameters[1]});
  };
  EXPECT_EQ(type(builder.counted_loop(3, {x}, {zero}, body)[0]), "f32[4,6]");
  EXPECT_EQ(builder.broadcast(x, {4, 6}, {0, 1}), x);
  EXPECT_NO_THROW(verify(region));
}

}  // namespace
}  // namespace ferrule::ir
