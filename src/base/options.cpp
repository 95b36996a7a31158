#include "base/options.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cctype>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "base/error.h"

namespace ferrule {
namespace {

constexpr std::string_view kOptimisationNames[] = {
#define X(id, name) name,
    FERRULE_OPTIMISATIONS(X)
#undef X
};

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

uint32_t bits_named(std::string_view name) {
  if (name.empty()) return 0;
  if (name == "all") return (1U << std::size(kOptimisationNames)) - 1;
  const auto* found = std::ranges::find(kOptimisationNames, name);
  if (found == std::end(kOptimisationNames)) {
    fail(Code::InvalidArgument, "FERRULE_DISABLE has the unknown name '", name, "'; use 'all' or some of ",
         kOptimisationNames);
  }
  return 1U << (found - std::begin(kOptimisationNames));
}

}  // namespace

Options Options::from_environment() {
  Options options{.dump_folder = setting("FERRULE_DUMP"),
                  .cpu = setting("FERRULE_CPU"),
                  .profile_file = setting("FERRULE_PROFILE"),
                  .verifies = !setting("FERRULE_VERIFY").empty() && setting("FERRULE_VERIFY") != "0"};
  std::string names = setting("FERRULE_DISABLE");
  std::erase(names, ' ');
  for (size_t begin = 0; begin < names.size();) {
    const size_t end = std::min(names.find(',', begin), names.size());
    options.disabled |= bits_named(std::string_view(names).substr(begin, end - begin));
    begin = end + 1;
  }
  return options;
}

Dump::Dump(const Options& options, std::string_view program_name) {
  if (options.dump_folder.empty()) return;
  static std::atomic<int> programs = 0;
  std::string name(program_name.substr(0, 80));
  std::ranges::replace_if(name, [](unsigned char c) { return !std::isalnum(c); }, '_');
  folder_ = cat(options.dump_folder, '/', getpid(), '-', programs++, '-', name);
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  if (error) fail(Code::InvalidArgument, "FERRULE_DUMP: cannot create ", folder_, ": ", error.message());
}

void Dump::stage(std::string_view name, const std::function<std::string()>& print) {
  if (!enabled()) return;
  const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - since_;
  const std::string stem = cat(count_ < 10 ? "0" : "", count_, '-', name);
  ++count_;
  char milliseconds[32];
  std::snprintf(milliseconds, sizeof milliseconds, "%10.3f ms  ", taken.count());
  std::ofstream(folder_ + "/timings.txt", std::ios::app) << milliseconds << stem << '\n';
  std::ofstream(cat(folder_, '/', stem, ".txt")) << print();
  since_ = std::chrono::steady_clock::now();
}

}  // namespace ferrule
