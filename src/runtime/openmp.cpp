#include "runtime/openmp.h"

#include <dlfcn.h>

#include <utility>

namespace ferrule::runtime {
namespace {

/// GCC's entry points, which the runtimes of LLVM and Intel have too.
struct OpenMp {
  void (*parallel)(void (*function)(void*), void* data, unsigned threads, unsigned flags);
  int (*max_threads)();
  int (*thread_number)();
  int (*in_parallel)();
};

template <typename Function>
bool find(Function& function, const char* name) {
  function = reinterpret_cast<Function>(dlsym(RTLD_DEFAULT, name));
  return function != nullptr;
}

/// Null where the process had none when it was first wanted.
const OpenMp* openmp() {
  static OpenMp api;
  static const bool found =
      find(api.parallel, "GOMP_parallel") && find(api.max_threads, "omp_get_max_threads") &&
      find(api.thread_number, "omp_get_thread_num") && find(api.in_parallel, "omp_in_parallel");
  return found ? &api : nullptr;
}

thread_local bool uses_openmp = false;

}  // namespace

ScopedOpenMp::ScopedOpenMp(bool wanted) : previous_(std::exchange(uses_openmp, wanted && openmp())) {}

ScopedOpenMp::~ScopedOpenMp() { uses_openmp = previous_; }

int openmp_thread_count() {
  if (!uses_openmp) return 0;
  return openmp()->in_parallel() ? 1 : openmp()->max_threads();
}

void run_openmp_team(void (*member)(void* closure, int index), void* closure) {
  std::pair work{member, closure};
  openmp()->parallel(
      [](void* data) {
        const auto& [function, argument] = *static_cast<decltype(work)*>(data);

        function(argument, openmp()->thread_number());
      },
      &work, 0, 0);
}

}  // namespace ferrule::runtime
