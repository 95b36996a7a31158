// The GPU back end, on the simulator. FERRULE_SEEDS chooses the random programs, as for the processor.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "base/calls/matmul.h"
#include "compiler/gpu/compile.h"
#include "compiler/random/scope.h"
#include "eval/evaluate.h"
#include "ir/text.h"
#include "kernel/libm.h"
#include "kernel/rare_math.h"
#include "runtime/gpu/libraries.h"

namespace ferrule::testing {
namespace {

using partition::PartitionOptions;

constexpr int64_t kMemory = 64 << 20;

std::vector<Tensor> run(const exec::GpuExecutable& executable, const Example& example) {
  runtime::gpu::Gpu& gpu = executable.gpu();
  std::vector<std::shared_ptr<runtime::Storage>> memory;
  std::vector<void*> addresses;
  const auto allocate = [&](const Type& type) {
    return memory.emplace_back(gpu.allocate(type.bytes()))->data();
  };
  for (const Tensor& argument : example.arguments)
    gpu.upload(addresses.emplace_back(allocate(argument.type())), argument.data(), argument.type().bytes());
  std::vector<Tensor> results;
  for (const Type& type : example.module.main().types(example.module.main().results())) {
    const int alias = executable.plan().plan.result_aliases[results.size()];
    addresses.push_back(alias < 0 ? allocate(type) : addresses[alias]);
    results.emplace_back(type);
  }
  executable.run(addresses, *executable.make_arena());
  for (size_t i = 0; i < results.size(); ++i)
    gpu.download(results[i].data(), addresses[example.arguments.size() + i], results[i].type().bytes());
  return results;
}

std::string fault(const Example& example, const Options& options, const PartitionOptions& placement,
                  bool backwards) try {
  const auto made = compiler::gpu::compile_for(runtime::gpu::make_simulator(kMemory, backwards),
                                               example.module, options, placement);
  return difference(run(*made.executable, example), eval::evaluate(example.module, example.arguments));
} catch (const Error& error) {
  return error.what();
}

/// A sorting network of this size has over a hundred steps, each of which the simulator runs for every
/// element.
bool has_large_sort(const Example& example) {
  const ir::Region& main = example.module.main();
  return std::ranges::any_of(main.ops(), [&](const ir::Op& op) {
    return op.opcode == ir::Opcode::Sort && main.type(op.operands[0]).size() > 1 << 14;
  });
}

TEST(Gpu, RunsRandomProgramsAsTheEvaluatorDoes) {
  for (const int64_t seed : seeds(80)) {
    const Example example = random_example(seed);
    if (has_large_sort(example)) continue;
    Options options = Options::from_environment();
    // Every third program is driven from the host.
    if (seed % 3 == 0) options.disable(Optimisation::InlineKernels);
    EXPECT_EQ(fault(example, options, {}, seed % 2 != 0), "") << "FERRULE_SEEDS=" << seed;
  }
}

TEST(Gpu, GivesTheSameWithAnyOpsOnTheProcessor) {
  for (const int64_t seed : seeds(30)) {
    std::mt19937 random(seed);
    PartitionOptions placement{.min_block_size = 1 + random() % 3};
    for (const ir::OpInfo& op : ir::kOps) {
      if (random() % 8 == 0) placement.fallback_ops.emplace_back(op.name);
    }
    EXPECT_EQ(fault(random_example(seed), Options::from_environment(), placement, false), "")
        << "FERRULE_SEEDS=" << seed;
  }
}

// cuBLASLt cannot transpose a result, and wants columns at least their length apart even if there is only
// one.
TEST(Gpu, ProductsWithAnAxisOfOneElementSuitTheLibrary) {
  for (const auto [m, n] : {std::pair<int64_t, int64_t>(1, 5), {5, 1}, {1, 1}}) {
    const auto strides = [](int64_t rows, int64_t columns) {
      return Dims{rows > 1 ? columns : 0, columns > 1};
    };
    const MatmulSpec matmul{
        .m = m, .n = n, .k = 3, .operands = {{{0, strides(m, 3)}, {0, strides(3, n)}, {0, strides(m, n)}}}};
    const CallSpec spec{std::string(MatmulSpec::kTarget),
                        {{ElementType::F32, {m, 3}}, {ElementType::F32, {3, n}}},
                        {{ElementType::F32, {m, n}}},
                        matmul.config()};
    const runtime::gpu::Products products = runtime::gpu::describe_products(spec, {m, n, 3});
    EXPECT_FALSE(products.matrices[2].is_transposed);
    for (const auto& matrix : products.matrices) EXPECT_GE(matrix.column_distance, matrix.rows);
  }
}

TEST(Gpu, RareFunctionsAreCloseToTheCLibrary) {
  std::mt19937_64 random(0);
  const auto units_apart = [](double a, double b) {
    return std::abs(std::bit_cast<int64_t>(a) - std::bit_cast<int64_t>(b));
  };
  const auto compute = [](kernel::LibmFunction function, double x, double y = 0) {
    return kernel::rare::compute(static_cast<int>(function), x, y);
  };
  // No double is nearer to a multiple of pi / 2. The C library is itself 8 units off here.
  EXPECT_EQ(compute(kernel::LibmFunction::Cos, 0x1.6ac5b262ca1ffp+849), -0x1.14ae72e6ba22fp-61);
  for (int round = 0; round < 100'000; ++round) {
    const double x = std::bit_cast<double>(random());
    const double y = std::bit_cast<double>(random());
    if (!std::isfinite(x) || std::isnan(y)) continue;
    ASSERT_EQ(units_apart(compute(kernel::LibmFunction::Fmod, x, y), std::fmod(x, y)), 0) << x << ' ' << y;
    if (std::abs(x) < 1) continue;
    ASSERT_LE(units_apart(compute(kernel::LibmFunction::Sin, x), std::sin(x)), 1) << x;
    ASSERT_LE(units_apart(compute(kernel::LibmFunction::Cos, x), std::cos(x)), 1) << x;
    ASSERT_LE(units_apart(compute(kernel::LibmFunction::Tan, x), std::tan(x)), 3) << x;
  }
}

}  // namespace
}  // namespace ferrule::testing
