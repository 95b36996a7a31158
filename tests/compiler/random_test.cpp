// Compares compiled code with the reference evaluator on random programs.
//
//   FERRULE_SEEDS=1000:5000   the seeds to try, from the first up to the second
//   FERRULE_SHRINK=1          makes each failing program as small as it can. Every run then has a process of
//   its
//                             own, so that crashes shrink too; pick this file's tests alone with
//                             --gtest_filter.
//
// A program that found a fault belongs in programs/, where a function `arguments` may give its input.
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "compiler/executable.h"
#include "compiler/random/scope.h"
#include "eval/evaluate.h"
#include "ir/text.h"
#include "ir/verify.h"

namespace ferrule::testing {
namespace {

struct Setting {
  /// As it would be given in the environment.
  std::string name;
  Options options;
};

/// The defaults, and then each way of departing from them that this processor can run.
std::vector<Setting> all_settings() {
  std::vector<Setting> settings{{"default options", Options::from_environment()}};
  const auto add = [&](const std::string& name) -> Options& {
    return settings.emplace_back(name, settings[0].options).options;
  };
#define X(id, name) add("FERRULE_DISABLE=" name).disable(Optimisation::id);
  FERRULE_OPTIMISATIONS(X)
#undef X
  add("FERRULE_DISABLE=all").disabled = ~0U;
  add("FERRULE_CPU=portable").cpu = "portable";
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2")) add("FERRULE_CPU=avx2").cpu = "avx2";
#endif
  return settings;
}

/// An array between two runs of a filler byte, aligned no better than its elements.
class FencedBuffer {
 public:
  explicit FencedBuffer(const Type& type)
      : type_(type), fence_(256 + byte_width(type.element)), bytes_(type.bytes() + 2 * fence_, kFiller) {}

  std::byte* data() { return bytes_.data() + fence_; }
  Tensor tensor() { return {type_, data()}; }
  bool fences_intact() const {
    return std::count(bytes_.begin(), bytes_.begin() + fence_, kFiller) == fence_ &&
           std::count(bytes_.end() - fence_, bytes_.end(), kFiller) == fence_;
  }

 private:
  static constexpr std::byte kFiller{0xa5};

  Type type_;
  int64_t fence_;
  std::vector<std::byte> bytes_;
};

/// Empty where compiled code does what it should. Otherwise what went wrong.
std::string fault(const Example& example, const std::vector<Tensor>& expected, const Options& options) try {
  const compiler::Executable executable(compiler::compile(example.module, options), options);
  const compiler::Compiled& compiled = executable.compiled();
  const size_t count = example.arguments.size();
  std::vector<FencedBuffer> buffers(compiled.parameters.begin(), compiled.parameters.end());
  for (const Type& type : compiled.results) buffers.emplace_back(type);
  std::vector<void*> addresses;
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (i < count)
      std::memcpy(buffers[i].data(), example.arguments[i].data(), compiled.parameters[i].bytes());
    const int alias = i < count ? -1 : compiled.program.result_aliases[i - count];
    addresses.push_back(buffers[alias < 0 ? i : alias].data());
  }
  executable.run(addresses);

  for (size_t i = 0; i < buffers.size(); ++i) {
    if (!buffers[i].fences_intact()) return cat("there is a write outside buffer ", i);
    const bool donated = std::ranges::count(example.module.donations, i, &ir::Donation::parameter) > 0;
    if (i < count && !donated && buffers[i].tensor() != example.arguments[i])
      return cat("argument ", i, " changed");
  }
  std::vector<Tensor> results;
  for (size_t i = 0; i < compiled.results.size(); ++i)
    results.emplace_back(compiled.results[i], addresses[count + i]);
  return difference(results, expected);
} catch (const Error& error) {
  return error.what();
}

/// The same in a child process, so that a crash or a hang is one more fault.
std::string isolated_fault(const Example& example, const std::vector<Tensor>& expected,
                           const Options& options) {
  constexpr int kSecondsAllowed = 60;
  int ends[2];
  ensure(pipe(ends) == 0, "a pipe opens");
  const pid_t child = fork();
  ensure(child >= 0, "a process starts");
  if (child == 0) {
    alarm(kSecondsAllowed);
    const std::string message = fault(example, expected, options);
    _exit(write(ends[1], message.data(), message.size()) < 0);
  }
  close(ends[1]);
  std::string message;
  for (char c = 0; read(ends[0], &c, 1) == 1;) message += c;
  close(ends[0]);
  int status = 0;
  waitpid(child, &status, 0);
  return status == 0 ? message : cat("the process ended with status ", status);
}

/// In the form that programs/ takes. Large arguments are left out.
std::string to_text(Example example) {
  if (std::ranges::all_of(example.arguments,
                          [](const Tensor& argument) { return argument.type().size() <= 64; })) {
    ir::Region region;
    ir::Values values;
    for (const Tensor& argument : example.arguments) values.push_back(ir::Builder(region).constant(argument));
    region.set_results(values);
    example.module.functions.push_back({"arguments", region});
  }
  return ir::print(example.module);
}

Example from_file(const std::filesystem::path& path) {
  std::stringstream text;
  text << std::ifstream(path).rdbuf();
  Example example{ir::parse_module(text.str()), {}};
  const ir::Region& main = example.module.main();
  if (example.module.functions.back().name == "arguments") {
    example.arguments = eval::evaluate(example.module.functions.back().body, {});
  } else {
    Dice dice(0);
    for (ir::Value parameter : main.parameters())
      example.arguments.push_back(dice.tensor(main.type(parameter)));
  }
  return example;
}

Dims seeds() {
  const char* range = std::getenv("FERRULE_SEEDS");
  if (!range) return sequence(0, 150);
  char* rest = nullptr;
  const int64_t first = std::strtoll(range, &rest, 10);
  return sequence(first, *rest == ':' ? std::strtoll(rest + 1, nullptr, 10) : first + 1);
}

TEST(RandomPrograms, ReadBackAsTheyArePrinted) {
  for (int64_t seed : seeds()) {
    SCOPED_TRACE(cat("FERRULE_SEEDS=", seed));
    const Example example = random_example(seed);
    const std::string text = ir::print(example.module);
    const ir::Module parsed = ir::parse_module(text);
    EXPECT_EQ(ir::print(parsed), text);
    if (text.size() > 2000) continue;
    EXPECT_EQ(eval::evaluate(parsed, example.arguments), eval::evaluate(example.module, example.arguments));
  }
}

TEST(RandomPrograms, CompileToWhatTheEvaluatorComputes) {
  const std::vector<Setting> settings = all_settings();
  const bool shrinks = std::getenv("FERRULE_SHRINK") != nullptr;
  const auto check = shrinks ? isolated_fault : fault;
  for (int64_t seed : seeds()) {
    Example example = random_example(seed);
    ir::verify(example.module);
    const std::vector<Tensor> expected = eval::evaluate(example.module, example.arguments);
    for (const Setting& setting : {settings[0], settings[1 + seed % (settings.size() - 1)]}) {
      std::string message = check(example, expected, setting.options);
      if (message.empty()) continue;
      if (shrinks) {
        example = shrink(example, [&](const Example& smaller) {
          const std::string found =
              check(smaller, eval::evaluate(smaller.module, smaller.arguments), setting.options);
          if (!found.empty()) message = found;
          return !found.empty();
        });
      }
      ADD_FAILURE() << cat("FERRULE_SEEDS=", seed, " with ", setting.name, ": ", message, "\n",
                           to_text(example));
      break;
    }
  }
}

TEST(RandomPrograms, ThatOnceFailedPassWithEverySetting) {
  int count = 0;
  for (const auto& entry : std::filesystem::directory_iterator("tests/compiler/programs")) {
    const Example example = from_file(entry.path());
    const std::vector<Tensor> expected = eval::evaluate(example.module, example.arguments);
    for (const Setting& setting : all_settings()) {
      EXPECT_EQ(fault(example, expected, setting.options), "") << entry.path() << " with " << setting.name;
    }
    ++count;
  }
  EXPECT_GT(count, 0);
}

TEST(RandomPrograms, ShrinkToTheOpAtFault) {
  const auto has_gather = [](const Example& example) {
    ir::verify(example.module);
    return std::ranges::count(example.module.main().ops(), ir::Opcode::Gather, &ir::Op::opcode) > 0;
  };
  int64_t seed = 0;
  while (!has_gather(random_example(seed))) ++seed;
  EXPECT_EQ(shrink(random_example(seed), has_gather).module.main().results().size(), 1);
  EXPECT_LE(shrink(random_example(seed), has_gather).module.main().ops().size(), 3);
}

}  // namespace
}  // namespace ferrule::testing
