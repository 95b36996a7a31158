#include "runtime/gpu/nvidia_library.h"

#include <dlfcn.h>

#include <algorithm>
#include <mutex>

#include "base/error.h"

namespace ferrule::runtime::gpu {
namespace {

struct Given {
  std::mutex mutex;
  std::vector<std::string> folders;
};

Given& given() {
  static auto* const all = new Given;
  return *all;
}

std::vector<std::string> folders_to_search() {
  const std::lock_guard lock(given().mutex);
  std::vector<std::string> folders = given().folders;
  // From a wheel, this code is in site-packages/ferrule/lib.
  if (Dl_info own{}; dladdr(reinterpret_cast<void*>(&given), &own) != 0 && own.dli_fname) {
    const std::string_view path = own.dli_fname;
    for (const char* package : {"cu13", "cublas", "cudnn"})
      folders.push_back(cat(path.substr(0, path.rfind('/')), "/../../nvidia/", package, "/lib"));
  }
  return folders;
}

}  // namespace

void NvidiaLibrary::search_also(const std::vector<std::string>& folders) {
  const std::lock_guard lock(given().mutex);
  for (const std::string& folder : folders) {
    if (std::ranges::count(given().folders, folder) == 0) given().folders.push_back(folder);
  }
}

NvidiaLibrary::NvidiaLibrary(const std::vector<std::string>& files, const char* purpose, const char* advice) {
  const auto open = [&](const std::string& folder, int flags) {
    for (const std::string& file : files) {
      file_ = folder + file;
      handle_ = dlopen(file_.c_str(), RTLD_NOW | RTLD_LOCAL | flags);
      if (handle_) return true;
    }
    return false;
  };
  if (open("", RTLD_NOLOAD)) return;
  for (const std::string& folder : folders_to_search()) {
    if (open(folder + '/', 0)) return;
  }
  if (!open("", 0))
    fail(Code::FailedPrecondition, "Ferrule needs ", purpose, ", but cannot load ", dlerror(), "; ", advice);
}

void* NvidiaLibrary::find(const char* name) const {
  void* function = dlsym(handle_, name);
  if (!function) fail(Code::FailedPrecondition, file_, " is too old: it lacks ", name);
  return function;
}

}  // namespace ferrule::runtime::gpu
