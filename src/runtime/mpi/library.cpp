#include "runtime/mpi/library.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "runtime/mpi/redirect.h"

namespace ferrule::runtime::mpi {
namespace {

constexpr const char* kName = "libmpi.so.12";
constexpr int kLongestErrorText = 512;
constexpr int kMostTries = 1000;

/// MPICH passes the error of every call through this function. It ends all the processes, without asking any
/// error handler, for an error that is marked as fatal, as that of a broken connection is.
constexpr const char* kReporter = "MPIR_Err_return_comm";
int (*mpich_reporter)(void* communicator, const char* function, int code) = nullptr;
thread_local bool returns_errors = false;

int report(void* communicator, const char* function, int code) {
  return returns_errors ? code : mpich_reporter(communicator, function, code);
}

std::vector<std::string> candidates() {
  if (const char* chosen = std::getenv("FERRULE_MPI_LIBRARY"); chosen && *chosen) return {chosen};
  // A process can have only one MPI, so the host's comes first.
  if (dlopen(kName, RTLD_NOW | RTLD_NOLOAD)) return {kName};
  std::vector<std::string> paths;
  const char* variable = std::getenv("PATH");
  for (std::string_view rest = variable ? variable : ""; !rest.empty() && paths.empty();) {
    const std::string_view folder = rest.substr(0, rest.find(':'));
    rest.remove_prefix(std::min(rest.size(), folder.size() + 1));
    if (access(cat(folder, "/mpiexec").c_str(), X_OK) == 0) paths.push_back(cat(folder, "/../lib/", kName));
  }
  // The second is Debian's name.
  paths.insert(paths.end(), {kName, "libmpich.so.12"});
  return paths;
}

Library bind(void* handle, const std::string& path) {
  const auto find = [&](const char* name) {
    void* symbol = dlsym(handle, name);
    if (!symbol) fail(Code::FailedPrecondition, path, " is not MPICH 4 or later: it lacks ", name);
    return symbol;
  };
  // Other implementations have the same functions, with other handles.
  find("MPIR_Dup_fn");
  Library library;
#define X(name, ...) library.name = reinterpret_cast<decltype(library.name)>(find("MPI_" #name));
  FERRULE_MPI_FUNCTIONS(X)
#undef X
  void* reporter = find(kReporter);
  mpich_reporter = reinterpret_cast<decltype(mpich_reporter)>(reporter);
  returns_errors = true;
  redirect_calls(reporter, kReporter, reinterpret_cast<void*>(report));
  return library;
}

}  // namespace

Library Library::load() {
  std::string reasons;
  for (const std::string& path : candidates()) {
    if (void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return bind(handle, path);
    reasons += cat("; ", dlerror());
  }
  fail(Code::FailedPrecondition,
       "several processes need MPICH. Install it, or set FERRULE_MPI_LIBRARY to its ", kName, reasons);
}

void Library::check(int code) const {
  if (code == 0) return;
  char text[kLongestErrorText] = "";
  int size = 0;
  Error_string(code, text, &size);
  fail(Code::Unavailable, "MPI reports: ", std::string_view(text, size));
}

void Library::prepare_sending() {
  int level = 0;
  int index = 0;
  int count = 0;
  check(T_init_thread(kThreadMultiple, &level));
  if (T_cvar_get_index("MPIR_CVAR_CH4_OFI_MAX_EAGAIN_RETRY", &index) == 0)
    check(T_cvar_handle_alloc(index, nullptr, &tries_, &count));
}

bool Library::try_send(const void* data, Count bytes, int receiver, int tag, Handle communicator,
                       Handle* request) const {
  // The variable is the whole process's, and other calls are not prepared to try again.
  int usual = 0;
  if (tries_) {
    T_cvar_read(tries_, &usual);
    T_cvar_write(tries_, &kMostTries);
  }
  const int code = Isend_c(data, bytes, kByte, receiver, tag, communicator, request);
  if (tries_) T_cvar_write(tries_, &usual);
  if (int kind = 0; code != 0 && Error_class(code, &kind) == 0 && kind == kTryAgain) return false;
  check(code);
  return true;
}

}  // namespace ferrule::runtime::mpi
