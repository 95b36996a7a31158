#include "runtime/openmp.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include "base/fork.h"

namespace ferrule::runtime {
namespace {

/// GCC's entry points, which the runtimes of LLVM and Intel have too.
struct OpenMp {
  void (*parallel)(void (*function)(void*), void* data, unsigned threads, unsigned flags) = nullptr;
  int (*max_threads)() = nullptr;
  int (*thread_number)() = nullptr;
  int (*in_parallel)() = nullptr;
  bool survives_fork = false;
};

template <typename Function>
bool find(Function& function, void* library, const char* name) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  return function != nullptr;
}

/// The runtime that PyTorch's own calls reach: the global one, as in its wheels, or else the one that it
/// links.
OpenMp find_openmp() {
  void* const torch = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  void* const library = torch && !dlsym(RTLD_DEFAULT, "GOMP_parallel") ? torch : RTLD_DEFAULT;
  OpenMp api;
  if (!find(api.parallel, library, "GOMP_parallel") ||
      !find(api.max_threads, library, "omp_get_max_threads") ||
      !find(api.thread_number, library, "omp_get_thread_num") ||
      !find(api.in_parallel, library, "omp_in_parallel"))
    return {};
  api.survives_fork = dlsym(library, "__kmpc_fork_call") != nullptr;
  // OpenMP keeps the count for each thread, and only `at::get_num_threads` gives a new one PyTorch's setting.
  if (int (*count)() = nullptr; torch && find(count, torch, "_ZN2at15get_num_threadsEv"))
    api.max_threads = count;
  return api;
}

/// Without functions where the process had no runtime when one was first wanted.
const OpenMp& openmp() {
  static const OpenMp api = find_openmp();
  return api;
}

/// Packages bring runtimes of their own, under names such as libgomp-a34b3233.so.
std::vector<std::string> loaded_runtimes() {
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* all) {
        static_cast<decltype(paths)*>(all)->emplace_back(library->dlpi_name);
        return 0;
      },
      &paths);
  std::erase_if(paths, [](std::string_view path) {
    const std::string_view name = path.substr(path.rfind('/') + 1);
    return !name.starts_with("libgomp") && !name.starts_with("libomp") && !name.starts_with("libiomp");
  });
  return paths;
}

std::vector<cpu_set_t> places_of(const std::string& runtime) {
  void* const library = dlopen(runtime.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  int (*count_places)() = nullptr;
  int (*count_cores)(int place) = nullptr;
  void (*list_cores)(int place, int* cores) = nullptr;
  if (!library || !find(count_places, library, "omp_get_num_places") ||
      !find(count_cores, library, "omp_get_place_num_procs") ||
      !find(list_cores, library, "omp_get_place_proc_ids"))
    return {};
  std::vector<cpu_set_t> places(count_places());
  for (int place = 0; place < std::ssize(places); ++place) {
    std::vector<int> cores(count_cores(place));
    list_cores(place, cores.data());
    for (const int core : cores) CPU_SET(core, &places[place]);
  }
  return places;
}

thread_local bool uses_openmp = false;

}  // namespace

ScopedOpenMp::ScopedOpenMp(bool wanted)
    : previous_(std::exchange(uses_openmp, wanted && openmp().parallel)) {}

ScopedOpenMp::~ScopedOpenMp() { uses_openmp = previous_; }

int openmp_thread_count() {
  if (!uses_openmp) return 0;
  return openmp().in_parallel() ? 1 : openmp().max_threads();
}

bool can_run_openmp_team() { return openmp().survives_fork || fork_generation() == 0; }

void run_openmp_team(int threads, void (*member)(void* closure, int index), void* closure) {
  std::pair work{member, closure};
  openmp().parallel(
      [](void* data) {
        const auto& [function, argument] = *static_cast<decltype(work)*>(data);
        function(argument, openmp().thread_number());
      },
      &work, threads, 0);
}

cpu_set_t unbound_cores() {
  cpu_set_t cores{};
  sched_getaffinity(0, sizeof cores, &cores);
  // Asking starts a runtime that may never have been needed.
  constexpr const char* kSettings[] = {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"};
  if (std::ranges::none_of(kSettings, [](const char* name) { return std::getenv(name) != nullptr; }))
    return cores;
  cpu_set_t all = cores;
  for (const std::string& runtime : loaded_runtimes()) {
    std::vector<cpu_set_t> places = places_of(runtime);
    if (std::ranges::none_of(places, [&](cpu_set_t& place) { return CPU_EQUAL(&place, &cores); })) continue;
    for (cpu_set_t& place : places) CPU_OR(&all, &all, &place);
  }
  return all;
}

void release_from_openmp_binding(pthread_t thread) {
  const cpu_set_t cores = unbound_cores();
  pthread_setaffinity_np(thread, sizeof cores, &cores);
}

}  // namespace ferrule::runtime
