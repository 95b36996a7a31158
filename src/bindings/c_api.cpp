#include "bindings/c_api.h"

#include <deque>
#include <optional>
#include <utility>

#include "base/error.h"

namespace ferrule::bindings {
namespace {

thread_local std::optional<Error> last_error;
thread_local std::string last_text;
thread_local std::deque<std::string> warnings;

}  // namespace

int32_t record_error() noexcept {
  last_error.reset();
  try {
    return static_cast<int32_t>(last_error.emplace(current_error()).code());
  } catch (...) {
    return static_cast<int32_t>(Code::ResourceExhausted);
  }
}

const char* keep_text(std::string text) {
  last_text = std::move(text);
  return last_text.c_str();
}

void queue_warning(const std::string& message) { warnings.push_back(message); }

}  // namespace ferrule::bindings

using ferrule::bindings::last_error;
using ferrule::bindings::warnings;

const char* ferrule_last_error() noexcept { return last_error ? last_error->what() : "out of memory"; }

const char* ferrule_take_warning() noexcept {
  if (warnings.empty()) return nullptr;
  const char* oldest = ferrule::bindings::keep_text(std::move(warnings.front()));
  warnings.pop_front();
  return oldest;
}
