// Reads a graph that FERRULE_DUMP wrote, runs passes on it, and prints the result: `./dev replay`.
#include <fstream>
#include <iostream>
#include <span>
#include <sstream>

#include "base/stack.h"
#include "codegen/targets.h"
#include "ir/text.h"
#include "passes/passes.h"
#include "passes/pipeline.h"

namespace ferrule {
namespace {

/// The first stage of a dump is a module, and the others are regions.
ir::Module read_graph(const char* path) {
  const std::ifstream file(path);
  require(file.is_open(), "cannot read ", path);
  std::stringstream stream;
  stream << file.rdbuf();
  const std::string text = stream.str();
  return text.starts_with('(') ? ir::Module{.functions = {{"main", ir::parse_region(text)}}}
                               : ir::parse_module(text);
}

void replay(std::span<char*> arguments) {
  Options options = Options::from_environment();
  options.verifies = true;
  const bool is_eager = !arguments.empty() && arguments[0] == std::string_view("--eager");
  arguments = arguments.subspan(is_eager);
  require(!arguments.empty(),
          "usage: replay [--eager] FILE [PASS...]\nWithout a pass, the whole pipeline runs. The passes are ",
          passes::pass_names());
  const ir::Module module = read_graph(arguments[0]);
  if (is_eager || module.is_eager) options.numerics = kEagerNumerics;
  const Target target = codegen::host_target(options);
  Dump dump(options, "replay");
  ir::Region region = passes::inline_calls(module);
  if (arguments.size() == 1) region = passes::lower(std::move(region), target, options, dump);
  for (const char* name : arguments.subspan(1))
    region = passes::run_pass(name, std::move(region), target, options, dump);
  std::cout << ir::print(region) << '\n';
}

}  // namespace
}  // namespace ferrule

int main(int argc, char** argv) try {
  ferrule::with_stack(ferrule::kCompilerStackBytes, [&] { ferrule::replay({argv + 1, argv + argc}); });
  return 0;
} catch (...) {
  std::cerr << ferrule::current_error().what() << '\n';
  return 1;
}
