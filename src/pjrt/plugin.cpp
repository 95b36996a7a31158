// The plugin's function table.
#include "compiler/version.h"
#include "pjrt/entry.h"
#include "stablehlo/read.h"

namespace ferrule::pjrt {
namespace {

constexpr int64_t kOldestStablehlo[] = {0, 9, 0};

NamedValue version_attribute(std::string_view name, const int64_t (&version)[3]) {
  NamedValue value{{sizeof value}, text(name), NamedValue::Type::Integers};
  value.integers = version;
  value.size = std::size(version);
  return value;
}

Status* unimplemented(const char* function) noexcept {
  try {
    return make_status(
        Error(Code::Unimplemented, cat("Ferrule does not implement the PJRT function ", function)));
  } catch (...) {
    return make_status(current_error());
  }
}

Api make_api() {
  Api api{{sizeof api, extensions()}, {{sizeof(Version)}, kMajorVersion, kMinorVersion}};
#define X(name, ...) api.name = [](__VA_ARGS__*) noexcept { return unimplemented(#name); };
  FERRULE_PJRT_FUNCTIONS(X)
#undef X
  define(api.plugin_initialise, [](auto&) {});
  define(api.plugin_attributes, [](auto& args) {
    // Hosts write the lower of their own version and the current one.
    static const NamedValue attributes[] = {
        version_attribute("stablehlo_current_version", stablehlo::kVersion),
        version_attribute("stablehlo_minimum_version", kOldestStablehlo),
        text_value("ferrule_version", compiler::version())};
    args.result = {attributes, std::size(attributes)};
  });
  define_error_functions(api);
  define_event_functions(api);
  define_client_functions(api);
  define_buffer_functions(api);
  define_executable_functions(api);
  define_execute_functions(api);
  define_stream_functions(api);
  return api;
}

}  // namespace
}  // namespace ferrule::pjrt

const ferrule::pjrt::Api* GetPjrtApi() {
  static const ferrule::pjrt::Api api = ferrule::pjrt::make_api();
  return &api;
}
