#include "mock_cuda/stream.h"

#include <xmmintrin.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>

namespace mock {
namespace {

constexpr int kInvalidValue = 1;
constexpr unsigned kIeeeFloatMode = 0x1f80;

/// Never destroyed, as Ferrule makes calls while the process exits.
auto& mutex = *new std::mutex;
auto& counts = *new std::map<std::string, int>;

/// From such as "int cuInit(unsigned int)".
std::string name_in(std::string_view signature) {
  signature = signature.substr(0, signature.find('('));
  return std::string(signature.substr(signature.rfind(' ') + 1));
}

}  // namespace

void Stream::enqueue(Work work) {
  if (capture) return capture->push_back(std::move(work));
  queue.push_back(std::move(work));
  ++given;
}

void Stream::run_until(size_t position) {
  while (given - queue.size() < position) {
    const Work work = std::move(queue.front());
    queue.pop_front();
    work();
  }
}

int setting(const char* name, int absent) {
  const char* text = std::getenv(name);
  return text ? std::stoi(text) : absent;
}

int capability() { return setting("MOCK_CUDA_CAPABILITY", 90); }

std::vector<int>& current_devices() {
  // Never destroyed, as above.
  thread_local auto* devices = new std::vector<int>;
  return *devices;
}

void require(bool holds, const char* condition) {
  if (!holds) throw Fault(std::string("it needs ") + condition);
}

Stream& checked(Stream* stream) {
  REQUIRE(stream && stream->device == current_devices().back());
  return *stream;
}

int serve(const Work& body, std::source_location caller) {
  const std::lock_guard lock(mutex);
  const std::string name = name_in(caller.function_name());
  ++counts[name];
  const unsigned mode = _mm_getcsr();
  _mm_setcsr(kIeeeFloatMode);
  int status = 0;
  try {
    REQUIRE(!current_devices().empty());
    body();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "MISUSE in %s: %s\n", name.c_str(), error.what());
    ++counts["misuse"];
    status = kInvalidValue;
  }
  _mm_setcsr(mode);
  return status;
}

}  // namespace mock

/// How often a function has been called, or for "misuse", how many calls have failed.
MOCK_EXPORT int mock_count(const char* function) {
  const std::lock_guard lock(mock::mutex);
  return mock::counts[function];
}
