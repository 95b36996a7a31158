// The StableHLO project's own tests. tests/compiler/spec_examples_test.cpp runs those that have results.
#include <set>

#include "stablehlo/bytecode/read_bytecode.h"
#include "stablehlo/files.h"
#include "stablehlo/import/import.h"
#include "stablehlo/quantised.h"
#include "stablehlo/reading.h"
#include "stablehlo/text/read_text.h"

namespace ferrule::stablehlo {
namespace {

/// Every function of these files is a case of its own, and none is called `main`.
void import_each_function(const std::string& file, syntax::Program& program) {
  // The first four have a state that is no generator's, and the last calls a function that is not there.
  const std::set<std::string_view> ill_formed{"attr_rng_algorithm_default", "attr_rng_algorithm_philox",
                                              "attr_rng_algorithm_three_fry", "op_rng_bit_generator",
                                              "op_custom_call"};
  std::vector<syntax::Op>& functions = program.module.regions[0].ops;
  size_t imported = 0;
  for (syntax::Op& function : functions) {
    const std::string_view name = function.find("sym_name")->text;
    std::swap(function, functions[0]);
    try {
      import_program(program);
      ++imported;
    } catch (const Error& error) {
      // The files name no devices, and their collectives no common number of them.
      const bool lacks_devices = std::string_view(error.what()).ends_with("1 replicas of 1 partitions");
      EXPECT_EQ(error.code(),
                ill_formed.contains(name) || lacks_devices ? Code::InvalidArgument : Code::Unimplemented)
          << file << ", " << name << ": " << error.what();
    }
  }
  // The others are collective or dynamic.
  EXPECT_GT(imported, functions.size() * 3 / 4) << file;
}

TEST(Archives, BytecodeOfEveryVersionIsRead) {
  const auto files = read_archive("spec-tests.tar.xz", "tests/vhlo");
  if (!files) GTEST_SKIP() << kNoArchive;
  ASSERT_GE(files->size(), 34);
  EXPECT_TRUE(refused(files->at("invalid_vhlo_future.mlir.bc"), Code::Unimplemented, "StableHLO 2.0.0"));
  for (const auto& [name, bytes] : *files) {
    if (name.starts_with("invalid_")) continue;
    syntax::Program program = read_bytecode(bytes);
    expand_quantised(program);
    import_each_function(name, program);
  }
}

TEST(Archives, DynamicProgramsAreParsedAndThenRefused) {
  const auto files = read_archive("spec-tests.tar.xz", "testdata/dynamic");
  if (!files) GTEST_SKIP() << kNoArchive;
  ASSERT_FALSE(files->empty());
  for (const auto& [name, text] : *files) {
    EXPECT_NO_THROW(read_text(text)) << name;
    EXPECT_TRUE(refused(text, Code::Unimplemented, "dynamic shapes")) << name;
  }
}

TEST(Archives, TestProgramsAreReadAsTextButForChlo) {
  const auto files = read_archive("testdata.tar.xz", "");
  if (!files) GTEST_SKIP() << kNoArchive;
  ASSERT_FALSE(files->empty());
  for (const auto& [name, text] : *files) {
    try {
      if (name.ends_with(".mlir")) read(text);
    } catch (const Error& error) {
      EXPECT_TRUE(error.code() == Code::Unimplemented && std::string_view(error.what()).starts_with("chlo."))
          << name << ": " << error.what();
    }
  }
}

}  // namespace
}  // namespace ferrule::stablehlo
