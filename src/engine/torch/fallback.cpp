#include "engine/torch/fallback.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>

#include "base/error.h"

namespace ferrule::engine {
namespace {

namespace fs = std::filesystem;

constexpr const char* kBridge = "libferrule_torch.so";
constexpr const char* kLibtorch = "libtorch_cpu.so";
/// The bridge holds this text, followed by the version of PyTorch that it was built for.
constexpr std::string_view kMark = "built for PyTorch version ";

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

fs::path file_holding(const void* address) {
  Dl_info info{};
  return dladdr(address, &info) && info.dli_fname ? info.dli_fname : "";
}

fs::path find_bridge() {
  if (const std::string named = variable("FERRULE_TORCH_LIBRARY"); !named.empty()) return fs::absolute(named);
  std::error_code ignored;
  for (const fs::path& home : {file_holding(&kMark), fs::read_symlink("/proc/self/exe", ignored)}) {
    for (const char* folder : {".", "../lib"}) {
      const fs::path path = fs::canonical(home.parent_path() / folder / kBridge, ignored);
      if (home.has_parent_path() && !path.empty()) return path;
    }
  }
  fail(Code::FailedPrecondition, "this model needs PyTorch, and so ", kBridge,
       ", which is not beside Ferrule's library; set FERRULE_TORCH_LIBRARY to its path");
}

/// Reads the file, because loading it beside another libtorch could already crash.
std::string version_wanted_by(const fs::path& bridge) {
  std::ifstream file(bridge, std::ios::binary);
  for (std::string text; std::getline(file, text, '\0');) {
    const size_t start = text.find(kMark);
    if (start != std::string::npos && text.size() > start + kMark.size())
      return text.substr(start + kMark.size());
  }
  fail(Code::FailedPrecondition, "cannot read ", bridge.string(), " as ", kBridge,
       "; check FERRULE_TORCH_LIBRARY");
}

void* open_libtorch(const fs::path& bridge, const std::string& wanted) {
  if (void* held = dlopen(kLibtorch, RTLD_LAZY | RTLD_NOLOAD)) return held;
  std::vector<fs::path> candidates = {kLibtorch, bridge.parent_path() / "../../torch/lib" / kLibtorch};
  if (const fs::path named = variable("FERRULE_LIBTORCH"); !named.empty()) {
    std::error_code ignored;
    candidates = {named};
    if (fs::is_directory(named, ignored)) candidates = {named / kLibtorch, named / "lib" / kLibtorch};
  }
  std::string cause;
  for (const fs::path& path : candidates) {
    if (void* library = dlopen(path.c_str(), RTLD_LAZY)) return library;
    if (cause.empty()) cause = dlerror();
  }
  fail(Code::FailedPrecondition, "this model needs libtorch ", wanted, ", which cannot be loaded (", cause,
       "); set FERRULE_LIBTORCH to the folder that holds ", kLibtorch);
}

void check_version(void* libtorch, const std::string& wanted) {
  void* symbol = dlsym(libtorch, "aoti_torch_abi_version");
  std::string found = "an older one";
  if (symbol) {
    const uint64_t version = reinterpret_cast<uint64_t (*)()>(symbol)();
    found = cat(version >> 56, '.', version >> 48 & 0xff, '.', version >> 40 & 0xff);
    if (found == wanted) return;
    found += cat(" at ", file_holding(symbol).string());
  }
  fail(Code::FailedPrecondition, kBridge, " was built for PyTorch ", wanted, ", but found ", found,
       ". TorchScript, and files whose operators fall back, need exactly that version: install it, or build "
       "Ferrule against yours. torch.compile and fully compiled exports work with any recent version");
}

const Fallback& open_bridge() {
  const fs::path path = find_bridge();
  const std::string wanted = version_wanted_by(path);
  check_version(open_libtorch(path, wanted), wanted);
  void* bridge = dlopen(path.c_str(), RTLD_NOW);
  void* entry = bridge ? dlsym(bridge, "ferrule_fallback") : nullptr;
  if (!entry) fail(Code::FailedPrecondition, "cannot load ", kBridge, ": ", dlerror());
  return *reinterpret_cast<const Fallback* (*)()>(entry)();
}

}  // namespace

const Fallback& load_fallback() {
  // After a failure the next call tries again.
  static const Fallback& fallback = open_bridge();
  return fallback;
}

}  // namespace ferrule::engine
