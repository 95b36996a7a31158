#include "stablehlo/write.h"

#include <algorithm>
#include <filesystem>

#include "client/plugins.h"
#include "compiler/random/program.h"
#include "eval/evaluate.h"
#include "ir/builder.h"
#include "ir/text.h"
#include "stablehlo/files.h"
#include "stablehlo/read.h"

namespace ferrule::testing {
namespace {

using stablehlo::read;
using stablehlo::write;

std::vector<Tensor> run(const Client& client, const ir::Module& module, const std::vector<Tensor>& inputs) {
  std::vector<Buffer> buffers;
  for (const Tensor& input : inputs) buffers.push_back(client.upload(input));
  std::vector<const Buffer*> arguments;
  for (const Buffer& buffer : buffers) arguments.push_back(&buffer);
  return client.compile(write(module)).run(arguments);
}

/// The evaluator takes quadratic time over the window that stands for a scan.
bool has_long_scan(const ir::Region& region) {
  return std::ranges::any_of(region.ops(), [&](const ir::Op& op) {
    return (op.opcode == ir::Opcode::Scan && region.type(op.result()).size() > 500) ||
           std::ranges::any_of(op.regions, has_long_scan);
  });
}

TEST(Write, RandomProgramsKeepTheirMeaning) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const auto [module, arguments] = random_example(seed);
    if (has_long_scan(module.main())) continue;
    const ir::Module again = read(write(module));
    EXPECT_EQ(difference(eval::evaluate(again, arguments), eval::evaluate(module, arguments)), "") << seed;
    EXPECT_EQ(again.donations.size(), module.donations.size());
  }
}

TEST(Write, TheEvaluatorsCasesKeepTheirBits) {
  for (const auto& entry : std::filesystem::directory_iterator("tests/eval/cases")) {
    const ir::Module cases = ir::parse_module(stablehlo::read_file(entry.path()));
    for (size_t i = 0; i < cases.functions.size(); ++i) {
      if (!cases.functions[i].body.parameters().empty()) continue;
      ir::Module module = cases;
      std::swap(module.functions[i], module.functions[0]);
      EXPECT_TRUE(eval::evaluate(read(write(module)), {}) == eval::evaluate(module, {}))
          << cases.functions[i].name;
    }
  }
}

/// Constants of each length that is spelt in its own way, with random bits.
ir::Module constants(ElementType element) {
  ir::Region region;
  ir::Values results;
  uint64_t state = 1;
  for (const Dims& dims : {Dims{}, Dims{0, 2}, Dims{2, 8}, Dims{3, 50}}) {
    Tensor tensor(Type{element, dims});
    Tensor parts = tensor.viewed_as({part_type(element), {product(dims) * (is_complex(element) ? 2 : 1)}});
    for (int64_t i = 0; i < parts.type().size(); ++i) {
      state = state * 6364136223846793005 + 1442695040888963407;
      parts.set_bits(i, state ^ state >> 32);
    }
    results.push_back(ir::Builder(region).constant(tensor));
  }
  region.set_results(results);
  return {.functions = {{"constants", region}}};
}

TEST(Write, ConstantsOfEveryTypeAreExact) {
  for (const ElementInfo& info : kElementTypes) {
    if (info.kind == Kind::Token) continue;
    const ir::Module module = constants(info.type);
    EXPECT_TRUE(eval::evaluate(read(write(module)), {}) == eval::evaluate(module, {})) << info.name;
  }
}

TEST(Write, KeepsLocationsAndWhatIsKnownOfParameters) {
  ir::Region region;
  ir::Builder builder(region);
  const Type type{ElementType::F32, {2}};
  const ir::Values x{region.add_parameter(type), region.add_parameter(type), region.add_parameter(type)};
  builder.set_location(std::make_shared<std::string>("my \"models\"/naïve.py:12:8"));
  region.set_results({builder.apply(ir::Opcode::Fma, x)});
  const ir::Module again = read(write(
      {.name = "a b", .functions = {{"f", region}}, .donations = {{0, 0}, {1}}, .stable_parameters = {2}}));
  EXPECT_EQ(again.name, "a b");
  EXPECT_EQ(*again.main().ops().at(0).location, "my \"models\"/naïve.py:12:8");
  ASSERT_EQ(again.donations.size(), 2);
  EXPECT_EQ(again.donations[0].result, 0);
  EXPECT_EQ(again.donations[1].result, -1);
  EXPECT_EQ(again.stable_parameters, std::vector{2});
}

TEST(Write, KeepsCustomCallsAndHostTransfers) {
  const ir::Module module =
      read(R"(func.func @main(%x: tensor<2x3xf32>, %t: !stablehlo.token) -> tensor<2x3xf32> {
    %y:2 = stablehlo.custom_call @f(%x) {api_version = 4 : i32, backend_config = {n = 3 : i8, s = "a"},
      operand_layouts = [dense<[0, 1]> : tensor<2xindex>], has_side_effect = true,
      result_layouts = [dense<> : tensor<0xindex>, dense<[0, 1]> : tensor<2xindex>],
      output_operand_aliases = [#stablehlo.output_operand_alias<output_tuple_indices = [1], operand_index = 0,
        operand_tuple_indices = []>]} : (tensor<2x3xf32>) -> (tensor<i32>, tensor<2x3xf32>)
    %u = "stablehlo.send"(%y#0, %t) {channel_handle = #stablehlo.channel_handle<handle = 5, type = 2>,
      is_host_transfer = true} : (tensor<i32>, !stablehlo.token) -> !stablehlo.token
    return %y#1 : tensor<2x3xf32> })");
  EXPECT_EQ(ir::print(read(write(module))), ir::print(module));
}

class Written : public WithEachPlugin {};
FERRULE_TEST_WITH_EACH_PLUGIN(Written);

TEST_P(Written, RandomProgramsRun) {
  const Client client(options());
  const char* more = std::getenv("FERRULE_WRITER_SEEDS");
  for (int seed = 0; seed < (more ? std::strtol(more, nullptr, 10) : 10); ++seed) {
    const auto [module, arguments] = random_example(seed);
    try {
      EXPECT_EQ(difference(run(client, module, arguments), eval::evaluate(module, arguments)), "") << seed;
    } catch (const Error& error) {
      ADD_FAILURE() << seed << ": " << error.what();
    }
  }
}

TEST_P(Written, OpsThatStablehloLacksRun) {
  const ir::Module module{.functions = {{"main", ir::parse_region(R"(() {
    x = f32[2,4]{1, 2, 4, 8, 64, 32, 0.5, 16}
    zero = f32[]{0}
    logs: f32[2,4] = log2(x)
    powers: f32[2,4] = exp2(logs)
    sums: f32[2,4] = fma(x, x, powers)
    large: f32[2,4] = add(powers, sums)
    ones: f32[] = erf(zero)
    best: f32[2,2], where: i32[2,2] = top_k(x)
    windows: f32[1,2,2,2] = window(x) {strides = [1, 1], dilations = [1, 2]}
    running: f32[2,4] = scan(x, zero) {dimension = 1, reverse = 1} (a: f32[], b: f32[]) {
      c: f32[] = add(a, b)
      return c }
    return logs, large, ones, best, where, windows, running })")}}};
  EXPECT_EQ(difference(run(Client(options()), module, {}), eval::evaluate(module, {})), "");
}

TEST_P(Written, ConstantsArriveExactly) {
  using enum ElementType;
  const Client client(options());
  for (ElementType element : {Bool, I4, U8, I64, BF16, F32, F64, C64}) {
    const ir::Module module = constants(element);
    EXPECT_EQ(difference(run(client, module, {}), eval::evaluate(module, {})), "") << to_string(element);
  }
}

/// Taken literally, the window that stands for it would need 10^12 additions.
TEST_P(Written, ALongScanIsRecognised) {
  const ir::Module module{.functions = {{"main", ir::parse_region(R"((x: i32[1000000]) {
    zero = i32[]{0}
    running: i32[1000000] = scan(x, zero) {dimension = 0, reverse = 1} (a: i32[], b: i32[]) {
      c: i32[] = add(a, b)
      return c }
    return running })")}}};
  Tensor ones(Type{ElementType::I32, {1000000}});
  std::ranges::fill(ones.elements<int32_t>(), 1);
  const Tensor running = run(Client(options()), module, {ones}).at(0);
  EXPECT_EQ(running.integer(0), 1000000);
  EXPECT_EQ(running.integer(999999), 1);
}

}  // namespace
}  // namespace ferrule::testing
