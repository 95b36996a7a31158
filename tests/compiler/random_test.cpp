// Compares compiled code with the reference evaluator on random programs.
//
//   FERRULE_SEEDS=1000:5000   the seeds to try, from the first up to the second
//   FERRULE_SHRINK=1          makes each failing program as small as it can. Every run then has its own
//   process,
//                             so that crashes shrink too; pick this file's tests alone with --gtest_filter.
//
// A program that found a fault belongs in programs/, where a function `arguments` may give its input.
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "compiler/compile.h"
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

/// An array with one end against a page that may not be touched, and a filler byte beyond the other.
class FencedBuffer {
 public:
  FencedBuffer(const Type& type, bool guards_end)
      : type_(type), page_(sysconf(_SC_PAGESIZE)), open_bytes_((type.bytes() / page_ + 2) * page_) {
    void* pages = mmap(nullptr, open_bytes_ + 2 * page_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ensure(pages != MAP_FAILED, "pages are mapped");
    open_ = static_cast<std::byte*>(pages) + page_;
    mprotect(open_, open_bytes_, PROT_READ | PROT_WRITE);
    std::memset(open_, kFiller, open_bytes_);
    data_ = guards_end ? open_ + open_bytes_ - type.bytes() : open_;
    fence_ = guards_end ? data_ - page_ : data_ + type.bytes();
  }
  FencedBuffer(const FencedBuffer&) = delete;
  ~FencedBuffer() { munmap(open_ - page_, open_bytes_ + 2 * page_); }

  std::byte* data() const { return data_; }
  Tensor tensor() const { return {type_, data_}; }
  bool is_intact() const {
    return *fence_ == std::byte{kFiller} && std::memcmp(fence_, fence_ + 1, page_ - 1) == 0;
  }

 private:
  static constexpr int kFiller = 0xa5;

  Type type_;
  int64_t page_, open_bytes_;
  std::byte *open_, *data_, *fence_;
};

std::string fault_in_run(const exec::Executable& executable, const Example& example,
                         const std::vector<Tensor>& expected, bool guards_ends) {
  const exec::Program& compiled = executable.program();
  const size_t count = example.arguments.size();
  std::deque<FencedBuffer> buffers;
  std::vector<void*> addresses;
  for (const Tensor& argument : example.arguments) {
    addresses.push_back(buffers.emplace_back(argument.type(), guards_ends).data());
    std::memcpy(addresses.back(), argument.data(), argument.type().bytes());
  }
  for (size_t i = 0; i < compiled.results.size(); ++i) {
    const int alias = compiled.code.result_aliases[i];
    addresses.push_back(
        (alias < 0 ? buffers.emplace_back(compiled.results[i], guards_ends) : buffers[alias]).data());
  }
  executable.run(addresses);

  if (!std::ranges::all_of(buffers, &FencedBuffer::is_intact)) return "there is a write outside a buffer";
  for (size_t i = 0; i < count; ++i) {
    const bool donated = std::ranges::count(example.module.donations, i, &ir::Donation::parameter) > 0;
    if (!donated && buffers[i].tensor() != example.arguments[i]) return cat("argument ", i, " changed");
  }
  std::vector<Tensor> results;
  for (const Type& type : compiled.results) results.emplace_back(type, addresses[count + results.size()]);
  return difference(results, expected);
}

/// Empty where compiled code does what it should. Otherwise what went wrong.
std::string fault(const Example& example, const std::vector<Tensor>& expected, const Options& options) try {
  ir::Module module = example.module;
  for (int i = 0; i < example.arguments.size(); ++i) {
    if (hash_of(example.arguments[i]) % 4 == 0) module.stable_parameters.push_back(i);
  }
  const auto executable = compiler::load(compiler::compile(std::move(module), options), options);
  const std::string message = fault_in_run(*executable, example, expected, true);
  return message.empty() ? fault_in_run(*executable, example, expected, false) : message;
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

TEST(RandomPrograms, ReadBackAsTheyArePrinted) {
  for (int64_t seed : seeds(150)) {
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
  for (int64_t seed : seeds(150)) {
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

TEST(ProgramsInFiles, PassWithEverySetting) {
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
