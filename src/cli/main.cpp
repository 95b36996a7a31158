// The options of the `ferrule` command. This is the only file that includes CLI11.
#include <CLI/CLI.hpp>
#include <cstdio>

#include "cli/commands.h"

namespace ferrule::cli {
namespace {

constexpr const char* kInputHelp =
    "An input is a .npy, .npz or .json file, a JSON value, or a type without data such as 'float32[3,16]'. "
    "NAME=INPUT gives it to a parameter by name.";
constexpr const char* kExitHelp =
    "Exit status: 0 success, 1 the model failed, 2 bad usage, 3 the model cannot be loaded, 4 a bad input, "
    "5 no usable plugin, device or libtorch, 6 the output cannot be written.";

/// One value for each use. CLI11 would otherwise take the words after it too.
CLI::Option* add_list(CLI::App& app, const char* name, std::vector<std::string>& values, const char* help) {
  return app.add_option(name, values, help)->allow_extra_args(false);
}

CLI::App& add_command(CLI::App& app, CommandLine& request, CommandLine::Command command, const char* name,
                      const char* help) {
  CLI::App& added = *app.add_subcommand(name, help);
  added.parse_complete_callback([&request, command] { request.command = command; });
  for (CLI::App* place : {&app, &added}) {
    if (place->get_option_no_throw("--json")) continue;
    place->add_flag("--json", request.as_json, "Answer in JSON");
    place->add_option("--plugin", request.options.plugin, "The PJRT plugin to use instead of Ferrule's own")
        ->type_name("PATH");
    place->add_option("--device", request.options.device, "cpu, gpu, or such as gpu:1")->type_name("NAME");
  }
  return added;
}

void add_model_options(CLI::App& app, CommandLine& request) {
  app.footer(std::string(kInputHelp) + "\n\n" + kExitHelp);
  app.add_option("MODEL", request.model, "A jax.export, .pt2, TorchScript, StableHLO or .ferrule file")
      ->required();
  add_list(app, "INPUT", request.inputs, "The arguments")->expected(0, CLI::detail::expected_max_vector_size);
  app.add_option("-m,--method", request.method, "The method to use instead of the main one")
      ->type_name("NAME");
  app.add_flag("--trusted", request.options.trusted, "Let the file run code of its own while it loads");
  app.add_option("--max-bytes", request.options.max_bytes, "Refuse files that unpack to more")
      ->check(CLI::PositiveNumber.description(""))
      ->capture_default_str();

  PartitionOptions& partition = request.options.partition;
  constexpr const char* kGroup = "PYTORCH MODELS";
  add_list(app, "--fallback-ops", partition.fallback_ops,
           "Operators to leave to PyTorch, such as aten::lgamma")
      ->delimiter(',')
      ->group(kGroup);
  add_list(app, "--fallback-modules", partition.fallback_modules,
           "Paths or classes of modules to leave to PyTorch")
      ->delimiter(',')
      ->group(kGroup);
  app.add_option("--min-block-size", partition.min_block_size,
                 "The fewest operators worth compiling together")
      ->group(kGroup);
  app.add_flag("--require-full-compilation", partition.require_full_compilation,
               "Fail if an operator falls back")
      ->group(kGroup);
}

void add_sizes(CLI::App& app, CommandLine& request) {
  add_list(app, "--size", request.sizes, "The size of a symbol that no input gives")
      ->delimiter(',')
      ->type_name("NAME=N");
}

/// Returns those that need `--emit c`.
std::vector<CLI::Option*> add_library_options(CLI::App& app, CommandLine& request) {
  app.add_option("--emit", request.emit, "What to write")
      ->check(CLI::IsMember({"package", "c"}))
      ->capture_default_str();
  EmitOptions& library = request.library;
  std::vector<CLI::Option*> options{
      app.add_option("--name", library.name, "It names the files and the functions")
          ->type_name("NAME")
          ->capture_default_str(),
      add_list(app, "--max-size", request.max_sizes, "The bound of a size that varies")
          ->delimiter(',')
          ->type_name("NAME=N"),
      app.add_option("--target", library.target, "x86_64-linux-gnu, the default, or aarch64-linux-gnu")
          ->type_name("TRIPLE"),
      app.add_option("--cpu", library.cpu, "Such as x86-64, x86-64-v4 or native; by default x86-64-v3")
          ->type_name("NAME")};
  for (CLI::Option* option : options) option->group("C LIBRARIES");
  return options;
}

void add_commands(CLI::App& app, CommandLine& request) {
  using enum CommandLine::Command;
  CLI::App& run = add_command(app, request, Run, "run", "Call a model");
  add_model_options(run, request);
  run.add_option("-o,--output", request.output, "Write the result as .npz, .npy or .json")->type_name("FILE");

  CLI::App& compile =
      add_command(app, request, Compile, "compile", "Write a model as a .ferrule package, or as a C library");
  add_model_options(compile, request);
  add_sizes(compile, request);
  compile.add_option("-o,--output", request.output, "The package, or the library's folder")
      ->type_name("PATH");
  compile.add_flag("--dry-run", request.options.partition.dry_run, "Only print what would be compiled");
  const std::vector<CLI::Option*> of_libraries = add_library_options(compile, request);
  compile.final_callback([&request, of_libraries] {
    const bool is_dry = request.options.partition.dry_run;
    if (request.output.empty() && !is_dry) throw CLI::RequiredError("--output");
    if (request.emit == "c" && is_dry) throw CLI::ExcludesError("--emit c", "--dry-run");
    for (const CLI::Option* option : of_libraries) {
      if (*option && request.emit != "c") throw CLI::RequiresError(option->get_name(), "--emit c");
    }
  });

  CLI::App& inspect = add_command(app, request, Inspect, "inspect", "Describe a model without running it");
  add_model_options(inspect, request);
  add_sizes(inspect, request);
  inspect.add_flag("--stablehlo", request.shows_stablehlo, "Print the program that the plugin would compile");
  inspect.add_option("--svg", request.svg, "Draw where the operators run")->type_name("FILE");

  CLI::App& bench =
      add_command(app, request, Bench, "bench", "Time a model, making up inputs that are not given");
  add_model_options(bench, request);
  add_sizes(bench, request);
  bench
      .add_option("-n,--iterations", request.iterations,
                  "Calls to time; otherwise as many as fit in a second")
      ->check(CLI::PositiveNumber.description(""));
  bench.add_option("--warmup", request.warmup, "Calls to make before timing")
      ->check(CLI::NonNegativeNumber.description(""))
      ->capture_default_str();

  add_command(app, request, Info, "info", "Describe this installation and its plugin");
}

/// CLI11 has a syntax of its own for words in brackets and braces, which here are JSON. So it sees them
/// behind a null character, which no real word holds.
void parse(CLI::App& app, int count, char** words, CommandLine& request) {
  std::vector<std::string> last_first;
  for (int i = count - 1; i > 0; --i) {
    std::string& word = last_first.emplace_back(words[i]);
    if (word.starts_with('[') || word.starts_with('{') || word.empty()) word.insert(0, 1, '\0');
  }
  app.parse(last_first);
  for (std::string& input : request.inputs) std::erase(input, '\0');
  for (std::string* text :
       {&request.model, &request.method, &request.output, &request.svg, &request.options.plugin})
    std::erase(*text, '\0');
}

Exit parse_and_execute(int count, char** words) {
  CommandLine request;
  CLI::App app("Runs JAX and PyTorch models without Python.", "ferrule");
  app.set_version_flag("--version", std::string("ferrule ") + version());
  app.require_subcommand(0, 1);
  app.footer(kExitHelp);
  add_commands(app, request);
  try {
    parse(app, count, words, request);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? Exit::Success : Exit::Usage;
  }
  if (!app.get_subcommands().empty()) return execute(request);
  std::fputs(app.help().c_str(), stderr);
  return Exit::Usage;
}

}  // namespace
}  // namespace ferrule::cli

int main(int count, char** words) {
  try {
    return static_cast<int>(ferrule::cli::parse_and_execute(count, words));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "ferrule: %s\n", error.what());
    return static_cast<int>(ferrule::cli::Exit::Failure);
  }
}
