// NVIDIA's libraries are loaded when they are first needed, and declared here from the facts of their ABI, so
// that building needs none of them.
#pragma once

#include <string>
#include <vector>

namespace ferrule::runtime::gpu {

/// Stays loaded for the life of the process.
class NvidiaLibrary {
 public:
  /// Takes the first of `files` that the process has loaded, or else that is in a folder that was given, in
  /// NVIDIA's pip packages beside Ferrule's own, or where the loader looks. Throws FailedPrecondition with
  /// `purpose` and `advice` where there is none.
  NvidiaLibrary(const std::vector<std::string>& files, const char* purpose, const char* advice);

  /// Adds folders, for the rest of the process.
  static void search_also(const std::vector<std::string>& folders);

  /// Throws FailedPrecondition where the library is too old to have it.
  void* find(const char* name) const;

  /// All of NVIDIA's functions return a status, with 0 for success.
  template <typename... Parameters>
  struct Function {
    Function(const NvidiaLibrary& library, const char* name)
        : name(name), call(reinterpret_cast<int (*)(Parameters...)>(library.find(name))) {}

    const char* name;
    int (*call)(Parameters...);
  };

 private:
  void* handle_ = nullptr;
  std::string file_;
};

}  // namespace ferrule::runtime::gpu
