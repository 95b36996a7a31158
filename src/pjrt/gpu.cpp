#include "pjrt/gpu.h"

#include <charconv>

#include "pjrt/compile_options.h"
#include "pjrt/entry.h"
#include "runtime/gpu/gpu.h"

namespace ferrule::pjrt {
namespace {

std::string_view text_option(Span<NamedValue> options, std::string_view name) {
  for (const NamedValue& value : options) {
    if (view(value.name) != name) continue;
    if (value.type != NamedValue::Type::String) fail(Code::InvalidArgument, name, " must be a string");
    return {value.string, value.size};
  }
  return {};
}

/// Leaves out empty parts.
std::vector<std::string> split(std::string_view text, std::string_view separators) {
  std::vector<std::string> parts;
  for (size_t begin = text.find_first_not_of(separators); begin != std::string_view::npos;) {
    const size_t end = text.find_first_of(separators, begin);
    parts.emplace_back(text.substr(begin, end - begin));
    begin = text.find_first_not_of(separators, end);
  }
  return parts;
}

}  // namespace

std::vector<std::shared_ptr<runtime::gpu::Gpu>> choose_gpus(Span<NamedValue> options) {
  const std::string_view device = text_option(options, "device");
  if (device.empty() || device == "cpu") return {};
  const size_t colon = device.find(':');
  const std::string_view kind = device.substr(0, colon);
  const std::string_view number = colon == std::string_view::npos ? "0" : device.substr(colon + 1);
  size_t index = 0;
  const auto [end, error] = std::from_chars(number.data(), number.data() + number.size(), index);
  if ((kind != "gpu" && kind != "cuda") || error != std::errc() || end != number.data() + number.size())
    fail(Code::InvalidArgument, "unknown device '", device, "'; expected 'cpu', 'gpu', or such as 'gpu:1'");
  auto gpus = runtime::gpu::find_gpus(split(text_option(options, "library_path"), ":"));
  if (colon == std::string_view::npos) return gpus;
  if (index >= gpus.size())
    fail(Code::FailedPrecondition, "there is no device '", device,
         "'; the last GPU is 'gpu:", gpus.size() - 1, '\'');
  return {gpus[index]};
}

void attach_gpu(Device& device, std::shared_ptr<runtime::gpu::Gpu> gpu) {
  DeviceDescription& description = device.description;
  description.name = cat("FerruleGpuDevice(id=", description.id, ')');
  description.debug_name = cat("ferrule_gpu:", description.id);
  description.kind = gpu->name();
  device.gpu = std::move(gpu);
}

partition::PartitionOptions parse_partition_options(std::string_view message) {
  Json::Object given;
  for (auto& [name, value] : list_overrides(message)) {
    if (name.starts_with("xla_") || name.starts_with("ferrule_")) continue;
    if (name.starts_with("fallback_") && value.is_text()) value = Json::array_of(split(value.text(), ", "));
    given.emplace_back(std::move(name), std::move(value));
  }
  return partition::partition_options_from_json(given);
}

}  // namespace ferrule::pjrt
