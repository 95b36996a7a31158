// The examples of the StableHLO specification, from that project's interpreter tests.
#include <algorithm>
#include <cmath>
#include <functional>

#include "base/float_format.h"
#include "compiler/executable.h"
#include "eval/evaluate.h"
#include "ir/builder.h"
#include "stablehlo/files.h"
#include "stablehlo/read.h"

namespace ferrule {
namespace {

using eval::Tensors;

/// Its constants are arguments, so that nothing is folded away, and it returns the two sides of each check.
struct Example {
  ir::Module module;
  Tensors arguments;
  std::vector<ir::Op> checks;
};

Example prepare(std::string_view text) {
  Example example{stablehlo::read(text)};
  const ir::Region& source = example.module.main();
  ir::Region main;
  ir::Values renamed(source.value_count());
  ir::Values compared;
  for (const ir::Op& op : source.ops()) {
    if (op.opcode != ir::Opcode::Constant) continue;
    example.arguments.push_back(op.attributes.tensor("value"));
    renamed[op.result()] = main.add_parameter(source.type(op.result()));
  }
  for (const ir::Op& op : source.ops()) {
    ir::Op copy = op;
    for (ir::Value& operand : copy.operands) operand = renamed[operand];
    if (op.opcode == ir::Opcode::CustomCall) {
      compared.insert(compared.end(), copy.operands.begin(), copy.operands.end());
      example.checks.push_back(op);
    } else if (op.opcode != ir::Opcode::Constant) {
      const ir::Values results = main.append(std::move(copy), source.types(op.results)).results;
      for (size_t i = 0; i < results.size(); ++i) renamed[op.results[i]] = results[i];
    }
  }
  main.set_results(compared);
  example.module.functions[0].body = std::move(main);
  return example;
}

/// Consecutive floats have consecutive ranks.
int64_t float_rank(ElementType element, uint64_t bits) {
  const FloatFormat& format = float_format(element);
  const auto magnitude = static_cast<int64_t>(bits & format.magnitude_mask());
  return bits & format.sign_mask() ? -magnitude : magnitude;
}

bool passes(const ir::Op& check, ElementType element, uint64_t actual, uint64_t expected) {
  if (actual == expected || !is_float(element)) return actual == expected;
  const double a = decode(element, actual);
  const double b = decode(element, expected);
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) && std::isnan(b);
  const std::string& kind = check.attributes.text("target");
  const Attributes& config = check.attributes.nested("config");
  if (kind == "check.expect_close") {
    return std::abs(float_rank(element, actual) - float_rank(element, expected)) <=
           config.integer("max_ulp_difference");
  }
  constexpr double kUsualTolerance = 1e-4;
  const double tolerance = config.has("tolerance") ? config.real("tolerance") : kUsualTolerance;
  return kind == "check.expect_almost_eq" && std::abs(a - b) <= tolerance;
}

void expect_agreement(const ir::Op& check, const Tensor& actual, const Tensor& expected) {
  ASSERT_EQ(to_string(actual.type()), to_string(expected.type()));
  const ElementType part = part_type(actual.type().element);
  const Type parts{part, {actual.type().bytes() / byte_width(part)}};
  for (int64_t i = 0; i < parts.size(); ++i) {
    const uint64_t a = actual.viewed_as(parts).bits(i);
    const uint64_t b = expected.viewed_as(parts).bits(i);
    const auto show = [&](uint64_t bits) {
      return is_float(part) ? testing::PrintToString(decode(part, bits)) : cat(bits);
    };
    EXPECT_TRUE(passes(check, part, a, b))
        << ir::describe(check) << ": number " << i << " of " << to_string(actual.type()) << " is " << show(a)
        << ", and not " << show(b);
  }
}

bool is_left_out(const std::string& file, std::string_view text) {
  for (const char* name : {"api_input_arguments.mlir", "printing.mlir", "probe.mlir", "quantized_ops.mlir"}) {
    if (file == name) return true;
  }
  return text.find("interpreter.run_parallel") != std::string_view::npos;
}

void run_examples(const std::function<Tensors(Example&)>& run) {
  const auto files = stablehlo::read_archive("spec-tests.tar.xz", "tests/interpret");
  if (!files) GTEST_SKIP() << stablehlo::kNoArchive;
  size_t check_count = 0;
  for (const auto& [file, contents] : *files) {
    for (size_t begin = 0, end = 0; begin < contents.size(); begin = end + 1) {
      end = std::min(contents.find("\n// -----", begin), contents.size());
      const std::string_view text = std::string_view(contents).substr(begin, end - begin);
      if (is_left_out(file, text)) continue;
      SCOPED_TRACE(
          cat(file, ", from line ", 1 + std::count(contents.begin(), contents.begin() + begin, '\n')));
      try {
        Example example = prepare(text);
        const Tensors results = run(example);
        for (size_t i = 0; i < example.checks.size(); ++i, ++check_count) {
          expect_agreement(example.checks[i], results.at(2 * i), results.at(2 * i + 1));
        }
      } catch (const Error& error) {
        ADD_FAILURE() << error.what();
      }
    }
  }
  EXPECT_GE(check_count, 482);
}

TEST(SpecExamples, PassOnTheEvaluator) {
  run_examples([](Example& example) { return eval::evaluate(example.module, example.arguments); });
}

TEST(SpecExamples, PassAsCompiledCode) {
  const Options options = Options::from_environment();
  run_examples([&](Example& example) {
    return compiler::Executable(compiler::compile(std::move(example.module), options), options)
        .run(example.arguments);
  });
}

}  // namespace
}  // namespace ferrule
