#include "emit/emit.h"

#include <filesystem>
#include <fstream>

#include "client/library_maker.h"
#include "emit/assembly.h"
#include "emit/c_text.h"
#include "engine/stacks.h"
#include "formats/bytes.h"

namespace ferrule::emit {
namespace {

namespace fs = std::filesystem;

/// The folder may be the user's project, with a CMakeLists.txt of its own.
void require_replaceable(const fs::path& path) {
  std::ifstream file(path);
  std::string line;
  if (std::getline(file, line) && line.find(kMark) == std::string::npos)
    fail(Code::AlreadyExists, path.string(), " exists, and Ferrule did not write it; choose another folder");
}

void make_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail(Code::PermissionDenied, "cannot make the folder ", folder.string(), ": ", error.message());
}

}  // namespace

std::vector<Symbol> emit_c(engine::Backend& backend, size_t method, Signature signature,
                           std::span<const Tensor> state, const std::string& folder,
                           const EmitOptions& options) {
  const std::string& name = options.name;
  check_name(name);
  require(!folder.empty(), "the name of the folder is empty");
  const std::pair<std::string, std::string (*)(const Described&)> texts[] = {
      {name + ".h", write_header}, {"example.c", write_example}, {"CMakeLists.txt", write_cmake_lists}};
  for (const auto& [file, write] : texts) require_replaceable(fs::path(folder) / file);

  const client::LibraryMaker maker(options.target, options.cpu);
  for (std::string& constraint : backend.own_constraints())
    signature.constraints.push_back(std::move(constraint));
  const OpenArguments arguments(signature, options);
  Assembly assembly = engine::on_stack(kCompilerStackBytes, [&] {
    return assemble(cover_sizes(backend, method, arguments), backend, state, maker.panel_width());
  });
  embedded::Interface& interface = assembly.interface;
  interface.constraints = signature.constraints;
  interface.weights = assembly.weights.finish();
  std::string record;
  RecordWriter{record}(interface);
  const std::string archive = maker.make(name, record, assembly.programs);

  make_folder(folder);
  const auto write_file = [&](const std::string& file, std::string_view bytes) {
    formats::write_file(fs::path(folder) / file, {&bytes, 1});
  };
  write_file(name + ".weights", assembly.weights.bytes());
  write_file(cat("lib", name, ".a"), archive);
  const Described described{name, to_string(arguments.signature()), cat(maker.triple(), ", ", maker.cpu()),
                            interface};
  for (const auto& [file, write] : texts) write_file(file, write(described));

  std::vector<Symbol> sizes;
  for (const embedded::SizeRange& size : interface.sizes) sizes.push_back({size.name, size.least, size.most});
  return sizes;
}

}  // namespace ferrule::emit
