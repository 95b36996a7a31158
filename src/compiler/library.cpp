#include "compiler/library.h"

#include <dlfcn.h>

#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "base/calls/family.h"
#include "base/calls/joint.h"
#include "codegen/archive.h"
#include "codegen/glue.h"
#include "codegen/symbols.h"
#include "compiler/compile.h"
#include "compiler/library_memory.h"
#include "exec/stored.h"
#include "runtime/cpu/gemm_kernels.h"

namespace ferrule::compiler {
namespace {

using runtime::cpu::Isa;

bool is_arm(const Target& target) { return target.triple.starts_with("aarch64"); }

Isa isa_of(const Target& target) {
  return target.vector_bytes == 64 ? Isa::Avx512 : target.vector_bytes == 32 ? Isa::Avx2 : Isa::Portable;
}

/// It lies beside the plugin.
std::string read_runtime(const Target& target) {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&read_runtime), &self);
  const std::filesystem::path path =
      std::filesystem::weakly_canonical(self.dli_fname)
          .replace_filename(cat("ferrule-embedded-", is_arm(target) ? "aarch64" : "x86_64", ".a"));
  const std::ifstream file(path, std::ios::binary);
  if (!file)
    fail(Code::FailedPrecondition, "this installation cannot write C libraries, as it lacks ", path.string());
  return (std::ostringstream() << file.rdbuf()).str();
}

/// For each family, its factory if the programs use it.
std::vector<std::string> factories_of(const std::vector<exec::Program>& programs) {
  std::vector<std::string> factories(std::size(kFactorySymbols));
  std::set<std::string> refused;
  const auto add = [&](const CallSpec& call) {
    if (const std::optional<size_t> family = family_of(call)) {
      factories[*family] = kFactorySymbols[*family];
    } else {
      refused.insert(call.description);
    }
  };
  for (const exec::Program& program : programs) {
    for (const exec::NativeCode* code : {&program.code, &program.preparation.code}) {
      for (const CallSpec& call : code->calls) {
        add(call);
        if (call.target != JointSpec::kTarget) continue;
        for (const CallSpec& part : JointSpec::calls_of(call)) add(part);
      }
    }
  }
  if (refused.empty()) return factories;
  std::string lines;
  for (const std::string& description : refused) lines += cat("\n  ", description);
  fail(Code::Unimplemented, "a C library cannot hold callbacks, foreign functions or collectives:", lines);
}

std::string describe_library(const std::string& name, const embedded::Interface& interface,
                             const std::vector<exec::Program>& programs, const Target& target) {
  std::string records;
  RecordWriter{records}(name, interface, programs);
  embedded::Summary summary{.isa = static_cast<int64_t>(isa_of(target)), .record_bytes = std::ssize(records)};
  estimate_memory(interface, programs, summary);
  return std::string(reinterpret_cast<const char*>(&summary), sizeof summary) + records;
}

}  // namespace

int64_t panel_width(const Target& target) {
  using namespace runtime::cpu;
  // NEON has as many registers as AVX-512.
  const int vectors =
      is_arm(target) || isa_of(target) == Isa::Avx512 ? kPanelVectors<Avx512> : kPanelVectors<Avx2>;
  return vectors * target.vector_bytes / int64_t{sizeof(float)};
}

std::string make_library(const std::string& name, const embedded::Interface& interface,
                         std::span<const std::string_view> programs, const Target& target) {
  using namespace embedded;
  const std::string runtime = read_runtime(target);
  codegen::Glue glue{.caller = cat(kApiPrefix, "call"),
                     .callee = cat(kApiPrefix, "call_list"),
                     .takes_sizes = std::ranges::any_of(interface.sizes, &SizeRange::varies),
                     .arguments = static_cast<int>(interface.arguments.size()),
                     .results = static_cast<int>(interface.results.size())};
  std::vector<std::string>& entries = glue.tables[kEntriesSymbol];
  std::vector<codegen::ScopedObject> objects;
  std::vector<exec::Program> compiled;
  for (const std::string_view text : programs) {
    exec::Program& program = compiled.emplace_back(compile_for(target, text, Options::from_environment()));
    for (exec::NativeCode* code : {&program.code, &program.preparation.code}) {
      const std::string scope = cat("code", entries.size(), '.');
      entries.push_back(code->objects.empty() ? "" : scope + codegen::part_symbol(0));
      for (std::string& object : std::exchange(code->objects, {}))
        objects.push_back({std::move(object), scope});
      code->step_names.clear();
    }
  }
  glue.tables[kFactoriesSymbol] = factories_of(compiled);
  glue.bytes[kDescriptionSymbol] = describe_library(name, interface, compiled, target);

  std::map<std::string, std::string> exports{{glue.caller, name + "_call"}};
  for (const char* function : kApiFunctions) exports[cat(kApiPrefix, function)] = cat(name, '_', function);
  std::string archive;
  run_compiler([&] {
    objects.push_back({codegen::compile_glue(glue, target)});
    archive = codegen::link_archive(objects, runtime, exports, name + '.');
  });
  return archive;
}

}  // namespace ferrule::compiler
