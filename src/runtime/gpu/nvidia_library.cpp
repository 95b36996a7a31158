#include "runtime/gpu/nvidia_library.h"

#include <dlfcn.h>

#include "base/error.h"

namespace ferrule::runtime::gpu {

NvidiaLibrary::NvidiaLibrary(const std::vector<std::string>& files, const std::vector<std::string>& folders,
                             const char* purpose, const char* advice) {
  const auto open = [&](const std::string& folder, int flags) {
    for (const std::string& file : files) {
      file_ = folder + file;
      handle_ = dlopen(file_.c_str(), RTLD_NOW | RTLD_LOCAL | flags);
      if (handle_) return true;
    }
    return false;
  };
  if (open("", RTLD_NOLOAD)) return;
  for (const std::string& folder : folders) {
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
