// Errors about buffers without data, which are mistakes in the calling code and so can show where it is.
#include <cxxabi.h>
#include <dlfcn.h>
#include <execinfo.h>

#include <cstdio>
#include <cstdlib>

#include "client/state.h"

namespace ferrule {
namespace {

std::atomic<bool>& traces_wanted() {
  static std::atomic<bool> wanted = [] {
    const char* setting = std::getenv("FERRULE_STACK_TRACES");
    return setting && std::string_view(setting) == "1";
  }();
  return wanted;
}

/// The file and offset are what addr2line takes; the function is named where it is exported.
std::string describe_frame(void* address) {
  Dl_info info{};
  if (!dladdr(address, &info)) return "unknown";
  char offset[32];
  std::snprintf(offset, sizeof offset, "+0x%tx",
                static_cast<char*>(address) - static_cast<char*>(info.dli_fbase));
  if (!info.dli_sname) return cat(info.dli_fname, offset);
  const std::unique_ptr<char, decltype(&std::free)> name(
      abi::__cxa_demangle(info.dli_sname, nullptr, nullptr, nullptr), std::free);
  return cat(info.dli_fname, offset, ' ', name ? name.get() : info.dli_sname);
}

}  // namespace

void show_stack_traces(bool show) { traces_wanted() = show; }

void client::fail_without_data(const std::string& message) {
  std::string trace;
  if (traces_wanted()) {
    void* frames[64];
    const int count = backtrace(frames, std::size(frames));
    trace = "\nStack trace:";
    for (int i = 1; i < count; ++i) trace += cat("\n  #", i - 1, ' ', describe_frame(frames[i]));
  }
  fail(Code::FailedPrecondition, message, trace);
}

}  // namespace ferrule
