#include "eval/evaluate.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "eval/element.h"
#include "ir/builder.h"
#include "ir/text.h"

namespace ferrule::eval {
namespace {

std::string text_of(const Tensor& tensor) {
  ir::Region region;
  ir::Builder(region).constant(tensor);
  return ir::print(region);
}

/// Each function without parameters in cases/ returns pairs: a value, and the bits that it must have.
TEST(Evaluate, GivesTheExpectedValueInEveryCase) {
  int count = 0;
  for (const auto& entry : std::filesystem::directory_iterator("tests/eval/cases")) {
    std::stringstream text;
    text << std::ifstream(entry.path()).rdbuf();
    ir::Module module = ir::parse_module(text.str());
    for (ir::Function& function : module.functions) {
      if (!function.body.parameters().empty()) continue;
      std::swap(function, module.functions[0]);
      const Tensors results = evaluate(module, {});
      for (size_t i = 0; i < results.size(); i += 2, ++count) {
        EXPECT_EQ(text_of(results[i]), text_of(results.at(i + 1)))
            << module.functions[0].name << ", pair " << i / 2;
      }
    }
  }
  EXPECT_GT(count, 0);
}

TEST(Evaluate, SamplesTheDistributionOfRng) {
  const Tensors samples = evaluate(ir::parse_region(R"(() {
    a = f64[]{2}  b = f64[]{3}
    uniform: f64[10000] = rng(a, b) {distribution = UNIFORM}
    normal: f64[10000] = rng(a, b) {distribution = NORMAL}
    return uniform, normal })"),
                                   {});
  const auto moment = [](const Tensor& sample, double centre, int power) {
    double sum = 0;
    for (int i = 0; i < 10000; ++i)
      sum += std::pow(load_real(ElementType::F64, sample.data() + 8 * i) - centre, power);
    return sum / 10000;
  };
  EXPECT_NEAR(moment(samples[0], 0, 1), 2.5, 0.01);
  EXPECT_NEAR(moment(samples[0], 2.5, 2), 1.0 / 12, 0.003);
  EXPECT_NEAR(moment(samples[1], 0, 1), 2, 0.1);
  EXPECT_NEAR(moment(samples[1], 2, 2), 9, 0.4);
}

TEST(Evaluate, RefusesWrongArgumentsAndExternalOps) {
  EXPECT_THROW(evaluate(ir::parse_region("(x: f32[2]) { return x }"), {Tensor(Type{})}), Error);
  EXPECT_THROW(evaluate(ir::parse_region("() { custom_call() {target = F} return }"), {}), Error);
}

}  // namespace
}  // namespace ferrule::eval
