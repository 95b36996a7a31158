#include "compiler/serialise.h"

#include <gtest/gtest.h>

#include "codegen/targets.h"
#include "compiler/compile.h"
#include "named.h"
#include "runtime/event.h"

namespace ferrule::compiler {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kAddConstant = R"(
  func.func @main(%x: tensor<3xi32>) -> tensor<3xi32> {
    %c = stablehlo.constant dense<[10, 20, 30]> : tensor<3xi32>
    %y = stablehlo.add %x, %c : tensor<3xi32>
    return %y : tensor<3xi32>
  })";

Tensor integers(const std::vector<int32_t>& values) {
  return {{ElementType::I32, {std::ssize(values)}}, values.data()};
}

Error refusal(std::string_view bytes) {
  return runtime::outcome_of([&] { deserialise(bytes, {}); }).value_or(Error(Code::Unknown, "accepted"));
}

TEST(Serialise, AStoredProgramRuns) {
  Stored stored = deserialise(serialise(compile(kAddConstant, {}), "note"), {});
  EXPECT_EQ(stored.attachment, "note");
  EXPECT_EQ(load(std::move(stored.compiled), {})->run({integers({1, 2, 3})}),
            std::vector{integers({11, 22, 33})});
}

TEST(Serialise, KeepsEveryKindOfAttribute) {
  const Attributes config{named("a", int64_t{-3}),      named("b", 0.5),
                          named("c", "text"),           named("d", Dims{1, 2}),
                          named("e", integers({4, 5})), named("f", Attributes{named("g", int64_t{1})})};
  Compiled compiled;
  compiled.code.target = codegen::instruction_set(codegen::host_target({}));
  compiled.code.calls.push_back({.target = "t", .config = config, .constant_operands = {true, false}});
  const CallSpec spec = deserialise(serialise(compiled), {}).compiled.code.calls.at(0);
  EXPECT_EQ(spec.config, config);
  EXPECT_EQ(spec.constant_operands, (std::vector{true, false}));
}

TEST(Serialise, RefusesEveryCutAndEveryChangedByte) {
  const std::string bytes = serialise(compile(kAddConstant, {}));
  for (size_t i = 0; i < bytes.size(); ++i) {
    ASSERT_EQ(refusal(bytes.substr(0, i)).code(), Code::InvalidArgument) << "cut at " << i;
    std::string changed = bytes;
    changed[i] ^= static_cast<char>(1 << i % 8);
    ASSERT_EQ(refusal(changed).code(), Code::InvalidArgument) << "changed at " << i;
  }
}

TEST(Serialise, RefusesAnotherProcessor) {
  Compiled compiled;
  compiled.code.target = "pdp-11";
  const Error error = refusal(serialise(compiled));
  EXPECT_EQ(error.code(), Code::FailedPrecondition);
  EXPECT_NE(std::string_view(error.what()).find("for the processor 'pdp-11'"), std::string_view::npos);
}

// These bytes are fixed: any later Ferrule must still be able to name the version that it refuses.
TEST(Serialise, RefusesAnotherVersion) {
  // NOLINTBEGIN(bugprone-string-literal-with-embedded-nul): the view keeps them.
  const Error error = refusal(
      "FERRULEX"
      "\x29\x94\xcc\xbf\x81\x21\xba\x98"
      "\5\0\0\0\0\0\0\0"
      "0.0.1"
      "\6\0\0\0\0\0\0\0"
      "x86-64"sv);
  // NOLINTEND(bugprone-string-literal-with-embedded-nul)
  EXPECT_EQ(error.code(), Code::FailedPrecondition);
  EXPECT_NE(std::string_view(error.what()).find("made by Ferrule 0.0.1"), std::string_view::npos);
}

}  // namespace
}  // namespace ferrule::compiler
