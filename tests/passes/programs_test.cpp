// Runs the programs in tests/passes/programs. Each starts with a line `// case NAME: OP=COUNT ...`, which
// gives how many ops of some kinds its optimised form has. A line `// passes: NAME ...` runs those passes in
// place of the pipeline, and a function `expected` is what they must give, but for the names of values.
#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "check.h"
#include "ir/text.h"
#include "passes/pipeline.h"
#include "passes/query.h"

namespace ferrule::passes {
namespace {

struct Program {
  std::string name;
  std::string counts;
  std::string passes;
  std::string text;
};

void PrintTo(const Program& program, std::ostream* out) { *out << program.name; }

std::vector<Program> read_programs() {
  constexpr std::string_view kStart = "// case ";
  constexpr std::string_view kPasses = "// passes:";
  std::vector<Program> programs;
  for (const auto& file : std::filesystem::directory_iterator("tests/passes/programs")) {
    std::ifstream lines(file.path());
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with(kStart)) {
        const size_t colon = line.find(':');
        programs.push_back({line.substr(kStart.size(), colon - kStart.size()), line.substr(colon + 1)});
      }
      if (line.starts_with(kPasses)) programs.back().passes = line.substr(kPasses.size());
      programs.back().text += line + '\n';
    }
  }
  std::ranges::sort(programs, {}, &Program::name);
  return programs;
}

ir::Region run_passes(const ir::Module& module, const std::string& names) {
  Options options = optimised();
  if (module.is_eager) options.numerics = kEagerNumerics;
  if (names.empty()) return lower(module, options);
  ir::Region region = module.main();
  Dump dump;
  std::istringstream list(names);
  for (std::string name; list >> name;)
    region = run_pass(name, std::move(region), kTestTarget, options, dump);
  return region;
}

class Programs : public testing::TestWithParam<Program> {};

TEST_P(Programs, KeepTheirMeaningAndTakeTheExpectedForm) {
  const ir::Module module = ir::parse_module(GetParam().text);
  const ir::Region lowered = run_passes(module, GetParam().passes);
  if (module.functions.back().name == "expected")
    EXPECT_EQ(ir::print(lowered), ir::print(module.functions.back().body));
  std::istringstream counts(GetParam().counts);
  for (std::string count; counts >> count;) {
    const std::string name = count.substr(0, count.find('='));
    ASSERT_TRUE(name == "ops" || ir::find_opcode(name)) << name;
    EXPECT_EQ(cat(name, '=', count_ops(lowered, name)), count) << ir::print(lowered);
  }
  const auto is_external = [](const ir::Op& op) { return class_of(op.opcode) == ir::OpClass::External; };
  if (any_op(lowered, is_external)) {
    lower(module, unoptimised());
  } else if (GetParam().passes.empty()) {
    expect_same_results(module);
  } else {
    expect_same_results(module, lowered);
  }
}

INSTANTIATE_TEST_SUITE_P(Passes, Programs, testing::ValuesIn(read_programs()),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace ferrule::passes
