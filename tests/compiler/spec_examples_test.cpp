// The examples of the StableHLO specification, from that project's interpreter tests.
#include <algorithm>
#include <cmath>
#include <condition_variable>
#include <deque>
#include <functional>

#include "base/float_format.h"
#include "compiler/compile.h"
#include "compiler/ranks.h"
#include "eval/evaluate.h"
#include "ir/builder.h"
#include "stablehlo/files.h"
#include "stablehlo/read.h"
#include "stablehlo/text/read_text.h"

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
    example.arguments.push_back(op.attributes[attr::value]);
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
  const std::string& kind = check.attributes[attr::target];
  const Attributes& config = check.attributes[attr::config];
  if (kind == "check.expect_close") {
    return std::abs(float_rank(element, actual) - float_rank(element, expected)) <=
           config[Key<int64_t>("max_ulp_difference")];
  }
  constexpr double kUsualTolerance = 1e-4;
  const Key<double> given("tolerance");
  const double tolerance = config.has(given) ? config[given] : kUsualTolerance;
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
      return is_float(part) ? ::testing::PrintToString(decode(part, bits)) : cat(bits);
    };
    EXPECT_TRUE(passes(check, part, a, b))
        << ir::describe(check) << ": number " << i << " of " << to_string(actual.type()) << " is " << show(a)
        << ", and not " << show(b);
  }
}

constexpr std::string_view kRunParallel = "\"interpreter.run_parallel\"";

/// Offers `run` each example for one device, or each for several. Returns false without the archive.
bool for_each_example(bool is_parallel, const std::function<void(std::string_view text)>& run) {
  const auto files = stablehlo::read_archive("spec-tests.tar.xz", "tests/interpret");
  if (!files) return false;
  for (const auto& [file, contents] : *files) {
    // These test the interpreter itself.
    if (file == "api_input_arguments.mlir" || file == "printing.mlir" || file == "probe.mlir") continue;
    for (size_t begin = 0, end = 0; begin < contents.size(); begin = end + 1) {
      end = std::min(contents.find("\n// -----", begin), contents.size());
      const std::string_view text = std::string_view(contents).substr(begin, end - begin);
      if ((text.find(kRunParallel) != std::string_view::npos) != is_parallel) continue;
      SCOPED_TRACE(
          cat(file, ", from line ", 1 + std::count(contents.begin(), contents.begin() + begin, '\n')));
      try {
        run(text);
      } catch (const Error& error) {
        ADD_FAILURE() << error.what();
      }
    }
  }
  return true;
}

void run_examples(const std::function<Tensors(Example&)>& run) {
  size_t check_count = 0;
  const bool has_archive = for_each_example(false, [&](std::string_view text) {
    Example example = prepare(text);
    const Tensors results = run(example);
    for (size_t i = 0; i < example.checks.size(); ++i, ++check_count) {
      expect_agreement(example.checks[i], results.at(2 * i), results.at(2 * i + 1));
    }
  });
  if (!has_archive) GTEST_SKIP() << stablehlo::kNoArchive;
  EXPECT_GE(check_count, 487);
}

/// Hands what any device sends to whichever receives on that channel, as the interpreter does.
class Mailboxes : public runtime::HostChannels {
 public:
  void send(int64_t channel, std::span<const std::byte> data) override {
    const std::lock_guard lock(mutex_);
    queues_[channel].emplace_back(data.begin(), data.end());
    delivered_.notify_all();
  }

  void receive(int64_t channel, std::span<std::byte> data) override {
    std::unique_lock lock(mutex_);
    delivered_.wait(lock, [&] { return !queues_[channel].empty(); });
    ensure(queues_[channel].front().size() == data.size(), "a message has the size of its receiver");
    std::ranges::copy(queues_[channel].front(), data.begin());
    queues_[channel].pop_front();
  }

 private:
  std::mutex mutex_;
  std::condition_variable delivered_;
  std::map<int64_t, std::deque<std::vector<std::byte>>> queues_;
};

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result(text);
  return result.replace(result.find(from), from.size(), to);
}

/// Does what the one `run_parallel` of an example asks for.
Tensors run_parallel(std::string_view text, const Tensors& operands) {
  const stablehlo::syntax::Program program = stablehlo::read_text(text);
  const stablehlo::syntax::Op* call = nullptr;
  for (const stablehlo::syntax::Op& function : program.module.regions[0].ops) {
    for (const stablehlo::syntax::Op& op : function.regions[0].ops) call = op.find("programs") ? &op : call;
  }
  const auto entered_at = [&](std::string_view name) {
    return replaced(replaced(text, "@main(", "@driver("), cat('@', name, '('), "@main(");
  };
  Mailboxes mailboxes;
  if (const stablehlo::syntax::Attribute* feeds = call->find("infeed")) {
    for (const auto& [unnamed, feed] : feeds->entries) {
      const Tensor data = eval::evaluate(stablehlo::read(entered_at(feed->text)), {})[0];
      mailboxes.send(0, std::span(data.data(), data.type().bytes()));
    }
  }

  const auto& replicas = call->find("programs")->entries;
  const ir::Grid grid{std::ssize(replicas), std::ssize(replicas[0].value->entries)};
  const Options options = Options::from_environment();
  std::map<std::string_view, std::shared_ptr<const exec::Executable>> executables;
  std::vector<testing::Rank> ranks;
  auto next = operands.begin();
  for (const auto& replica : replicas) {
    for (const auto& [unnamed, name] : replica.value->entries) {
      std::shared_ptr<const exec::Executable>& executable = executables[name->text];
      if (!executable)
        executable = compiler::load(compiler::compile(entered_at(name->text), options, {grid}), options);
      const auto first = std::exchange(next, next + std::ssize(executable->program().parameters));
      ranks.push_back({executable.get(), {first, next}});
    }
  }
  Tensors results;
  for (const Tensors& own : testing::run_ranks(ranks, &mailboxes))
    results.insert(results.end(), own.begin(), own.end());
  return results;
}

TEST(SpecExamples, PassOnSeveralDevices) {
  size_t example_count = 0;
  const bool has_archive = for_each_example(true, [&](std::string_view text) {
    const ir::Module driver =
        stablehlo::read(replaced(replaced(text, kRunParallel, "\"stablehlo.custom_call\""), "programs",
                                 "call_target_name = \"run\", programs"));
    const ir::Region& main = driver.main();
    Tensors values(main.value_count());
    for (const ir::Op& op : main.ops()) {
      Tensors operands;
      for (const ir::Value operand : op.operands) operands.push_back(values[operand]);
      Tensors results;
      if (op.opcode == ir::Opcode::AfterAll) {
        results = {Tensor(main.type(op.result()))};
      } else if (op.opcode != ir::Opcode::CustomCall) {
        results = eval::evaluate(op, operands, main.types(op.results));
      } else if (op.attributes[attr::target] == "run") {
        results = run_parallel(text, operands);
      } else {
        expect_agreement(op, operands.at(0), operands.at(1));
      }
      for (size_t i = 0; i < op.results.size(); ++i) values[op.results[i]] = results.at(i);
    }
    ++example_count;
  });
  if (!has_archive) GTEST_SKIP() << stablehlo::kNoArchive;
  EXPECT_GE(example_count, 37);
}

TEST(SpecExamples, PassOnTheEvaluator) {
  run_examples([](Example& example) { return eval::evaluate(example.module, example.arguments); });
}

TEST(SpecExamples, PassAsCompiledCode) {
  const Options options = Options::from_environment();
  run_examples([&](Example& example) {
    return compiler::load(compiler::compile(std::move(example.module), options), options)
        ->run(example.arguments);
  });
}

}  // namespace
}  // namespace ferrule
