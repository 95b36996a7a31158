#include "client/plugin.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "base/fork.h"

namespace ferrule::client {
namespace {

/// From this version on, the ABI only grows.
constexpr int kOldestMinorVersion = 29;

std::string default_path() {
  if (const char* named = std::getenv("FERRULE_PJRT_LIBRARY"); named && *named) return named;
  Dl_info info;
  link_map* self = nullptr;
  dladdr1(reinterpret_cast<void*>(&default_path), &info, reinterpret_cast<void**>(&self), RTLD_DL_LINKMAP);
  const bool in_program = !self || !*self->l_name;
  const std::unique_ptr<char, decltype(&std::free)> resolved(
      realpath(in_program ? "/proc/self/exe" : self->l_name, nullptr), std::free);
  const std::string file = resolved ? resolved.get() : "";
  const std::string folder = file.substr(0, file.rfind('/') + 1);
  std::string beside = folder + "libferrule_pjrt.so";
  return in_program && access(beside.c_str(), F_OK) != 0 ? folder + "../lib/libferrule_pjrt.so" : beside;
}

const pjrt::Api& open_library(const std::string& path) {
  // Never closed: plugins leave threads and exit handlers behind.
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) fail(Code::NotFound, "cannot load the PJRT plugin ", path, ": ", dlerror());
  const auto entry = reinterpret_cast<decltype(&GetPjrtApi)>(dlsym(library, "GetPjrtApi"));
  if (!entry) fail(Code::InvalidArgument, path, " is not a PJRT plugin: it has no function GetPjrtApi");
  const pjrt::Api* api = entry();
  if (!api || api->struct_size < sizeof(pjrt::Sized) + sizeof(pjrt::Version)) {
    fail(Code::InvalidArgument, path, " is not a PJRT plugin: GetPjrtApi gives no table with a version");
  }
  if (api->version.major != pjrt::kMajorVersion || api->version.minor < kOldestMinorVersion) {
    fail(Code::FailedPrecondition, "the plugin ", path, " implements PJRT ", api->version.major, '.',
         api->version.minor, "; expected ", pjrt::kMajorVersion, '.', kOldestMinorVersion, " or a later ",
         pjrt::kMajorVersion, ".x");
  }
  return *api;
}

}  // namespace

Plugin::Plugin(std::string path, const pjrt::Api& api) : path_(std::move(path)) {
  std::memcpy(static_cast<void*>(&api_), &api, std::min(api.struct_size & -sizeof(void*), sizeof api_));
  if (!api_.error_destroy || !api_.error_message || !api_.error_code) {
    fail(Code::InvalidArgument, path_, " is not a PJRT plugin: it lacks the functions that describe errors");
  }
  Args<pjrt::Sized> args;
  call(&pjrt::Api::plugin_initialise, args);
}

const Plugin& Plugin::load(const std::string& path) {
  // Leaked, so that handles may outlive static destructors.
  static auto& mutex = *new TurnMutex;
  static auto& loaded = *new std::map<const pjrt::Api*, Plugin>;
  const std::string file = path.empty() ? default_path() : path;
  const std::lock_guard lock(mutex);
  const pjrt::Api& api = open_library(file);
  if (const auto found = loaded.find(&api); found != loaded.end()) return found->second;
  return loaded.emplace(&api, Plugin(file, api)).first->second;
}

std::optional<Error> Plugin::take(pjrt::Status* status) const {
  const auto destroy = [this](pjrt::Status* owned) {
    Args<pjrt::Release<pjrt::Status>> args;
    args.owned = owned;
    api_.error_destroy(&args);
  };
  const std::unique_ptr<pjrt::Status, decltype(destroy)> owner(status, destroy);
  if (!status) return std::nullopt;

  Args<pjrt::Get<const pjrt::Status, int>> code;
  code.self = status;
  if (pjrt::Status* nested = api_.error_code(&code)) {
    destroy(nested);
    code.result = static_cast<int>(Code::Unknown);
  }
  if (code.result == 0) return std::nullopt;
  const bool known = code.result > 0 && code.result <= static_cast<int>(Code::Unauthenticated);
  Args<pjrt::Get<const pjrt::Status, pjrt::Text>> message;
  message.self = status;
  api_.error_message(&message);
  return Error(known ? static_cast<Code>(code.result) : Code::Unknown, to_string(message.result));
}

Error Plugin::missing(const void* slot) const {
  const char* function = "";
#define X(name, ...) \
  if (slot == &api_.name) function = #name;
  FERRULE_PJRT_FUNCTIONS(X)
#undef X
  return {Code::Unimplemented, cat("the plugin ", path_, ", which implements PJRT ", version().major, '.',
                                   version().minor, ", lacks the function ", function)};
}

void Plugin::log_failure(const char* what) noexcept {
  try {
    throw;
  } catch (const Error& error) {
    std::fprintf(stderr, "ferrule: releasing %s failed: %s: %s\n", what, to_string(error.code()),
                 error.what());
  } catch (...) {
    std::fprintf(stderr, "ferrule: releasing %s failed\n", what);
  }
}

}  // namespace ferrule::client
