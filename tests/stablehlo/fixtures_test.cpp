// Programs that JAX and jaxlib wrote, whole and damaged.
#include <algorithm>
#include <random>

#include "eval/evaluate.h"
#include "ir/text.h"
#include "named.h"
#include "stablehlo/bytecode/read_bytecode.h"
#include "stablehlo/files.h"
#include "stablehlo/reading.h"
#include "stablehlo/text/read_text.h"

namespace ferrule::stablehlo {
namespace {

using enum ElementType;

class Compute : public testing::TestWithParam<const char*> {};

INSTANTIATE_TEST_SUITE_P(Formats, Compute,
                         testing::Values("compute.mlir", "compute.generic.mlir", "compute.0.9.0.mlirbc",
                                         "compute.0.10.0.mlirbc", "compute.0.12.0.mlirbc",
                                         "compute.0.14.0.mlirbc", "compute.0.15.0.mlirbc",
                                         "compute.1.25.3.mlirbc"));

TEST_P(Compute, GivesTheResultsOfXla) {
  const eval::Tensors results = eval::evaluate(read(fixture(GetParam())), {});
  const size_t half = results.size() / 2;
  ASSERT_EQ(half, 17);
  for (size_t i = 0; i < half; ++i) EXPECT_TRUE(results[i] == results[half + i]) << "result " << i;
}

TEST_P(Compute, LocatesOpsAtTheInnermostLineOfTheUser) {
  const ir::Module module = read(fixture(GetParam()));
  const std::string script = fixture("make_fixtures.py");
  const auto line = 1 + std::count(script.begin(), script.begin() + script.find("x @ x.T"), '\n');
  const auto dot = std::ranges::find(module.main().ops(), ir::Opcode::Dot, &ir::Op::opcode);
  ASSERT_NE(dot, module.main().ops().end());
  EXPECT_EQ(ir::describe(*dot), cat("dot at make_fixtures.py:", line, ":8"));
}

TEST(Fixtures, CustomCallsKeepTheTypesOfTheirAttributes) {
  for (const char* name : {"boundary.mlir", "boundary.mlirbc"}) {
    const ir::Module module = read(fixture(name));
    ASSERT_EQ(opcodes(module.main()), "custom_call exp2 log2 fma erf top_k") << name;
    const Attributes config{named("scale", tensor(F32, {}, {1.5F})),
                            named("taps", tensor<int16_t>(I16, {2}, {7, 7})), named("mode", "fast"),
                            named("more", Attributes{named("on", tensor(Bool, {}, {true}))})};
    const Attributes layouts{named("0", Dims{0})};
    const Attributes expected{named("target", "handler"),      {attr::has_side_effect, true},
                              {attr::config, config},          {attr::operand_layouts, layouts},
                              {attr::result_layouts, layouts}, {attr::aliases, Dims{0}}};
    EXPECT_TRUE(module.main().ops()[0].attributes == expected) << ir::print(module);
    EXPECT_EQ(module.name, "jit_at_boundary");
    EXPECT_EQ(module.functions.size(), 1);
    ASSERT_EQ(module.donations.size(), 1);
    EXPECT_EQ(module.donations[0].result, 0);
  }
}

TEST(Fixtures, ShardingsVanishOnOneDevice) {
  for (const char* name : {"sharded.mlir", "sharded.mlirbc"}) {
    const ir::Module module = read(fixture(name));
    EXPECT_EQ(opcodes(module.main()), "convert") << name;
    EXPECT_EQ(module.main().results(), module.main().ops()[0].results);
    EXPECT_EQ(module.result_memory_kinds, std::vector<std::string>{"pinned_host"});
    ASSERT_EQ(module.donations.size(), 1);
    EXPECT_EQ(module.donations[0].result, -1);
  }
}

TEST(Fixtures, ResourcesHoldConstants) {
  for (const char* name : {"sharded.mlir", "sharded.mlirbc"}) {
    const std::string bytes = fixture(name);
    const syntax::Program program = is_bytecode(bytes) ? read_bytecode(bytes) : read_text(bytes);
    EXPECT_TRUE(program.module.find("test.weights")->numbers == tensor(I32, {2}, {7, -2})) << name;
  }
}

TEST(Fixtures, WhatIsNewerIsRefusedByName) {
  const auto with = [](std::string_view old_text, std::string_view new_text) {
    std::string bytes = fixture("boundary.mlirbc");
    return bytes.replace(bytes.find(old_text), old_text.size(), new_text);
  };
  EXPECT_TRUE(refused(with("fma_v1", "fma_v7"), Code::Unimplemented, "vhlo.fma_v7 at make_fixtures.py:"));
  EXPECT_TRUE(refused(with("StableHLO_v1", "StableHLO_v2"), Code::Unimplemented, "StableHLO 2.25.3"));
  EXPECT_TRUE(refused(with("R\x0d", "R\x0f"), Code::Unimplemented, "bytecode version 7"));
  EXPECT_NO_THROW(read(with("StableHLO_v1.25", "StableHLO_v1.99")));
}

TEST(Damage, TruncatedBytecodeIsInvalid) {
  for (const char* name : {"compute.0.9.0.mlirbc", "boundary.mlirbc", "sharded.mlirbc"}) {
    const std::string bytes = fixture(name);
    for (size_t size = 0; size < bytes.size(); ++size) {
      ASSERT_TRUE(refused(bytes.substr(0, size), Code::InvalidArgument, "")) << name << " cut to " << size;
    }
  }
}

TEST(Damage, TruncatedTextIsInvalid) {
  const std::string text = fixture("sharded.mlir");
  for (size_t size = 0; size <= text.rfind('}'); ++size) {
    // A name that is cut short may be that of an op unknown to Ferrule.
    const std::string cut = text.substr(0, size);
    ASSERT_TRUE(refused(cut, Code::InvalidArgument, "") || refused(cut, Code::Unimplemented, ""))
        << "cut to " << size;
  }
}

TEST(Damage, ChangedBytesGiveAProgramOrAnOrdinaryError) {
  std::mt19937 random(1);
  for (const char* name : {"compute.0.12.0.mlirbc", "compute.1.25.3.mlirbc", "boundary.mlirbc",
                           "sharded.mlirbc", "compute.mlir", "boundary.mlir", "sharded.mlir"}) {
    const std::string original = fixture(name);
    int invalid = 0;
    for (int trial = 0; trial < 400; ++trial) {
      std::string bytes = original;
      for (int flips = 1 + trial % 3; flips > 0; --flips) bytes[random() % bytes.size()] ^= 1 << random() % 8;
      try {
        read(bytes);
      } catch (const Error& error) {
        invalid += error.code() == Code::InvalidArgument;
        ASSERT_TRUE(error.code() == Code::InvalidArgument || error.code() == Code::Unimplemented ||
                    error.code() == Code::ResourceExhausted)
            << name << ", trial " << trial << ": " << error.what();
      }
    }
    EXPECT_GT(invalid, 100) << name;
  }
}

}  // namespace
}  // namespace ferrule::stablehlo
